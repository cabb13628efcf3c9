"""Small scenes, each of which is solved only if one thing in the trainer is right."""

import inspect
from collections.abc import Mapping
from typing import Any

from drillyard.envs.scenes import basics, benchmarks, goals, teams
from drillyard.envs.scenes.scene import Scene
from drillyard.errors import InputError, suggest

SCENES: dict[str, type[Scene]] = {
    "match": basics.Match,
    "scales": basics.Scales,
    "patience": basics.Patience,
    "churn": teams.Churn,
    "latecomer": teams.Latecomer,
    "remember": basics.Remember,
    "spot": basics.Spot,
    "crowd": basics.Crowd,
    "obey": basics.Obey,
    "sacrifice": teams.Sacrifice,
    "contest": teams.Contest,
    "corridor": goals.Corridor,
    "bits": goals.Bits,
    "maze": goals.Maze,
    "balance": benchmarks.Balance,
    "mimic": benchmarks.Mimic,
}


def make_scene(name: str, seed: int, options: Mapping[str, Any]) -> Scene:
    if name not in SCENES:
        raise InputError(f"There is no built-in scene '{name}'. {suggest(name, SCENES)}")
    known = list(inspect.signature(SCENES[name]).parameters)[1:]
    for option in options:
        if option not in known:
            raise InputError(f"The scene '{name}' has no option '{option}'. {suggest(option, known)}")
    return SCENES[name](seed, **options)
