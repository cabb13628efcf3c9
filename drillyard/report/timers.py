"""Reads `timers.json`, of either trainer, as seconds in the same four activities."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

ACTIVITIES = {
    "game": "Waiting for the game",
    "acting": "Choosing actions",
    "learning": "Learning",
    "other": "Starting, saving and the rest",
}
_ACTIVITY_OF_TIMER = {activity: activity for activity in ACTIVITIES} | {
    "TrainerController._reset_env": "game",
    "env_step": "game",
    "TorchPolicy.evaluate": "acting",
    "TFPolicy.evaluate": "acting",
    "trainer_advance": "learning",
    "RLTrainer._checkpoint": "other",
}


def read_timers(path: Path) -> dict[str, float]:
    """Raises ValueError if the file is not a tree of timers."""
    seconds = dict.fromkeys(ACTIVITIES, 0.0)
    try:
        for activity, own_seconds in _own_times(json.loads(path.read_bytes()), "other"):
            seconds[activity] += own_seconds
    except (AttributeError, KeyError, TypeError, RecursionError) as error:
        raise ValueError("not a tree of timers") from error
    if not 0 < sum(seconds.values()) < math.inf:
        raise ValueError("no time was measured")
    return seconds


def _own_times(timer: Mapping[str, Any], activity: str) -> Iterator[tuple[str, float]]:
    """A timer with no activity of its own has its parent's. Parallel ones overlap the rest, and would count twice."""
    children = {name: child for name, child in timer.get("children", {}).items() if not child.get("is_parallel")}
    yield activity, max(timer["total"] - sum(child["total"] for child in children.values()), 0.0)
    for name, child in children.items():
        yield from _own_times(child, _ACTIVITY_OF_TIMER.get(name, activity))
