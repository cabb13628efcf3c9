"""`drillyard runs`: what each run of a results folder was, and how it went."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from drillyard.checkpoints.manifest import Manifest
from drillyard.report.finding import runs_in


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
