"""Reads what a run folder holds, and notes what is missing from it."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from drillyard.acting.onnx_backend import OnnxBackend
from drillyard.checkpoints.manifest import Manifest
from drillyard.config.yaml_file import read_yaml
from drillyard.errors import InputError
from drillyard.report.events import History, read_history
from drillyard.report.listing import RunEntry, read_entries
from drillyard.specs import BehaviorSpec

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


@dataclass(frozen=True)
class RunLogs:
    name: str
    histories: dict[str, History]  # By behavior. Each has at least one statistic.
    configuration: dict[str, Any] | None  # With what `auto` chose.
    seconds_by_activity: dict[str, float] | None
    notes: list[str]
    specs: dict[str, BehaviorSpec] = field(default_factory=dict)  # Of the behaviors that have a model by now.
    versions: list[str] = field(default_factory=list)  # Of its trainer: several if it was resumed after an upgrade.
    entries: list[RunEntry] = field(default_factory=list)
    game_versions: set[str | None] = field(default_factory=set)
    results: dict[str, Any] = field(default_factory=dict)  # By behavior in self-play, what `Ratings.table` gave.


def read_run(name: str, folder: Path) -> RunLogs:
    """Takes what can be read, since a run that is still going, or was killed, is the one that people ask about."""
    notes: list[str] = []
    histories = _histories(folder, notes)
    configuration = _configuration(folder, notes)
    seconds = _timers(folder, notes)
    specs, entries = read_specs(folder), read_entries(name, folder)
    versions, game_versions = _versions(folder)
    results = {behavior: own.get("outcome", {}).get("results") for behavior, own in Manifest(folder).entries.items()}
    return RunLogs(name, histories, configuration, seconds, notes, specs, versions, entries, game_versions, results)


def read_specs(folder: Path) -> dict[str, BehaviorSpec]:
    specs = {}
    for behavior in Manifest(folder).folders.values():
        for model in (folder / f"{behavior.name}.onnx", behavior / "best.onnx"):
            if model.is_file():
                with suppress(InputError):
                    network = OnnxBackend(model)
                    specs[network.behavior] = network.spec
                    break
    return specs


def read_choices(folder: Path) -> dict[str, dict[str, Any]]:
    """The whole settings of each behavior that is under `auto`."""
    choices = {}
    for name, own in Manifest(folder).folders.items():
        with suppress(InputError, LookupError, TypeError):
            choices[name] = read_yaml(own / "chosen_settings.yaml")["behaviors"][name]
    return choices


def _versions(folder: Path) -> tuple[list[str], set[str | None]]:
    """Of the trainer, and of the game."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        starts = json.loads((folder / "run_logs" / "run_record.json").read_bytes())["starts"]
        versions = dict.fromkeys(start["versions"]["drillyard"] for start in starts)
        return list(versions), {start.get("game_version") for start in starts}
    return list(filter(None, [Manifest(folder).metadata.get("mlagents_version")])), set()


def _histories(folder: Path, notes: list[str]) -> dict[str, History]:
    histories = {}
    for behavior, behavior_folder in sorted(Manifest(folder).folders.items()):
        history = read_history(behavior_folder)
        if history.series:
            histories[behavior] = history
        if history.cut_files:
            notes.append(f"An event file of {behavior} is cut short or damaged. It is shown as far as it can be read.")
        if history.non_finite_tags:
            tags = ", ".join(history.non_finite_tags)
            notes.append(f"{behavior} logged values that are not finite, which are left out, for: {tags}.")
    if not histories:
        notes.append(
            "It has no statistics to draw. Its TensorBoard event files are missing, or it has only just begun."
        )
    return histories


def _configuration(folder: Path, notes: list[str]) -> dict[str, Any] | None:
    path = folder / "configuration.yaml"
    try:
        if isinstance(configuration := read_yaml(path), dict):
            if choices := read_choices(folder):
                configuration["behaviors"] = (configuration.get("behaviors") or {}) | choices
            return configuration
    except InputError:
        pass
    problem = "cannot be read" if path.exists() else "is missing (mlagents-learn writes it when it exits)"
    notes.append(f"Its configuration.yaml {problem}, so it is not grouped or compared by settings.")
    return None


def _timers(folder: Path, notes: list[str]) -> dict[str, float] | None:
    try:
        return read_timers(folder / "run_logs" / "timers.json")
    except FileNotFoundError:
        notes.append("It has no timers.json to say where the time went. It may still be going, or have been killed.")
    except (OSError, ValueError):
        notes.append("Its timers.json cannot be read, so where the time went is not shown.")
    return None


def read_timers(path: Path) -> dict[str, float]:
    """The seconds in each activity, from either trainer's file. Raises ValueError if it is not a tree of timers."""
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
