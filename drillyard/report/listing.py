"""Finds run folders, and lists what each run was and how it went, as `drillyard runs` shows it."""

import glob
import json
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from drillyard.checkpoints.manifest import Manifest
from drillyard.errors import InputError, suggest
from drillyard.report.events import EVENT_FILES
from drillyard.system.files import user_path

log = logging.getLogger(__name__)

_SEARCH_DEPTH = 3  # Run ids may hold slashes, but a Unity project given by mistake is not worth walking.
_ADVICE = "Give a run's folder, such as results/ppo, or a folder of runs, such as results."


@dataclass(frozen=True)
class RunEntry:
    """One behavior of one run. What an earlier version or `mlagents-learn` did not record is None."""

    run_id: str
    behavior: str | None
    started: str | None
    note: str | None
    parent: str | None
    game_commit: str | None
    steps: int | None = None
    score: float | None = None  # The mean reward of its last episodes.
    success: float | None = None
    verdict: str | None = None
    summary: str | None = None
    findings: list[dict[str, str]] = field(default_factory=list)


def list_runs(results: Path) -> list[RunEntry]:
    """Oldest first."""
    entries = [entry for run in runs_in(results) for entry in read_entries(run.relative_to(results).as_posix(), run)]
    return sorted(entries, key=lambda entry: entry.started or "")


def read_entries(run_id: str, folder: Path) -> list[RunEntry]:
    starts: list[dict[str, Any]] = []
    with suppress(OSError, ValueError, LookupError, TypeError):
        starts = [dict(start) for start in json.loads((folder / "run_logs" / "run_record.json").read_bytes())["starts"]]
    latest = {key: value for start in starts for key, value in start.items() if value is not None}
    run = starts[0].get("time") if starts else None, latest.get("note"), latest.get("parent"), latest.get("game_commit")
    entries = []
    for behavior, own in Manifest(folder).entries.items():
        if final := own.get("final_checkpoint"):
            outcome = own.get("outcome", {})
            judged = (outcome.get(key) for key in ("success", "verdict", "sentence"))
            figures = final.get("steps"), final.get("reward"), *judged, outcome.get("findings", [])
            entries.append(RunEntry(run_id, behavior, *run, *figures))
    return entries or [RunEntry(run_id, None, *run)]


def find_runs(sources: Sequence[str | os.PathLike[str]]) -> dict[str, Path]:
    """By name, in the order given. A run that is named twice counts once."""
    try:
        found = {path: _runs_at(path) for source in sources for path in _expand(source)}
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. {_ADVICE}") from error
    folders = list(dict.fromkeys(folder.resolve() for runs in found.values() for folder in runs))
    if not folders:
        raise InputError(f"There is no run in {', '.join(map(str, sources)) or 'an empty list'}. {_ADVICE}")
    for path, runs in found.items():
        # Not an error, because a shell expands results/* to the logs that lie beside the runs too.
        if not runs:
            log.warning(f"{path} is not a run's folder, and is left out.")
    return {_distinct_name(folder, folders): folder for folder in folders}


def runs_in(results: Path) -> list[Path]:
    if not results.is_dir():
        raise InputError(f"{results} is no folder. --results-dir names the one that holds the runs.")
    return _runs_under(results, _SEARCH_DEPTH)


def _expand(source: str | os.PathLike[str]) -> list[Path]:
    """Windows shells pass patterns on as typed. A folder that exists wins, since names may hold brackets."""
    path = user_path(source)
    if path.exists():
        return [path]
    if matches := sorted(glob.glob(str(path))):  # noqa: PTH207 - Path.glob refuses absolute patterns.
        return [Path(match) for match in matches]
    if glob.has_magic(str(path)):
        raise InputError(f"Nothing matches {path}. {_ADVICE}")
    beside = [folder.name for folder in sorted(path.parent.glob("*/")) if _is_run(folder)]
    raise InputError(f"{path} does not exist. {suggest(path.name, beside) or _ADVICE}")


def _runs_at(path: Path) -> list[Path]:
    is_behavior_folder = any(path.glob(EVENT_FILES))
    return [path.resolve().parent] if is_behavior_folder else _runs_under(path, _SEARCH_DEPTH)


def _runs_under(folder: Path, depth: int) -> list[Path]:
    if _is_run(folder):
        return [folder]
    return [run for child in sorted(folder.glob("*/")) for run in _runs_under(child, depth - 1)] if depth else []


def _is_run(folder: Path) -> bool:
    return (folder / "run_logs").is_dir() or any(folder.glob(f"*/{EVENT_FILES}"))


def _distinct_name(folder: Path, folders: Sequence[Path]) -> str:
    """The shortest end of its path that no other run shares."""
    for length in range(1, len(folder.parts)):
        if sum(other.parts[-length:] == folder.parts[-length:] for other in folders) == 1:
            return "/".join(folder.parts[-length:])
    return folder.as_posix()
