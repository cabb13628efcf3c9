"""Reads what a run folder holds, and notes what is missing from it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from drillyard.analysis.report.events import History, read_history
from drillyard.analysis.report.timers import read_timers
from drillyard.config.yaml_file import read_yaml
from drillyard.errors import InputError
from drillyard.files import name_of_file


@dataclass(frozen=True)
class Run:
    name: str
    histories: dict[str, History]  # By behavior. Each has at least one statistic.
    configuration: dict[str, Any] | None
    seconds_by_activity: dict[str, float] | None
    notes: list[str]


def read_run(name: str, folder: Path) -> Run:
    """Takes what can be read, since a run that is still going, or was killed, is the one that people ask about."""
    notes: list[str] = []
    histories = _histories(folder, notes)
    return Run(name, histories, _configuration(folder, notes), _timers(folder, notes), notes)


def _histories(folder: Path, notes: list[str]) -> dict[str, History]:
    histories = {}
    for behavior_folder in sorted(folder.glob("*/")):
        behavior = name_of_file(behavior_folder.name)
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
            "It has no statistics to draw. Its TensorBoard event files are missing, "
            "or it has not reached summary_freq steps."
        )
    return histories


def _configuration(folder: Path, notes: list[str]) -> dict[str, Any] | None:
    path = folder / "configuration.yaml"
    try:
        if isinstance(configuration := read_yaml(path), dict):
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
