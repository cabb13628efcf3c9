"""Small scenes, each of which is solved only if one thing in the trainer is right."""

import inspect
from collections.abc import Mapping
from typing import Any

from drillyard.envs.scenes import basics, goals, teams
from drillyard.envs.scenes.scene import Scene
from drillyard.errors import InputError, suggest

# Every scene that these modules define, by the name of its class in lower case.
SCENES: dict[str, type[Scene]] = {
    name.lower(): member
    for module in (basics, teams, goals)
    for name, member in vars(module).items()
    if isinstance(member, type) and issubclass(member, Scene) and member.__module__ == module.__name__
}


def make_scene(name: str, seed: int, options: Mapping[str, Any]) -> Scene:
    if name not in SCENES:
        raise InputError(f"There is no built-in scene '{name}'. {suggest(name, SCENES)}")
    known = list(inspect.signature(SCENES[name]).parameters)[1:]
    for option in options:
        if option not in known:
            raise InputError(f"The scene '{name}' has no option '{option}'. {suggest(option, known)}")
    return SCENES[name](seed, **options)
