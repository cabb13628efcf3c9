"""What is known of a trial, and what passes between it and its runs: the job, and the curve that each logs."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from pydantic import BaseModel

from drillyard.checkpoints.manifest import STATISTICS, Manifest
from drillyard.errors import RunError, suggest
from drillyard.report.topics import LESSON_PREFIX

Values = dict[str, Any]  # By the dotted path of a searched setting.
Curve = list[tuple[int, float]]  # The metric at increasing steps.
CONSOLE_LOG = Path("run_logs", "console.log")


class SeedRecord(BaseModel):
    curve: Curve = []
    lesson_steps: list[int] = []  # For each lesson that any parameter has passed, the first summary to show it.
    is_finished: bool = False

    @property
    def steps(self) -> int:
        return self.curve[-1][0] if self.curve else 0

    def until(self, step: int) -> "SeedRecord":
        curve = [point for point in self.curve if point[0] <= step]
        return SeedRecord(curve=curve, lesson_steps=[each for each in self.lesson_steps if each <= step])


class Trial(BaseModel):
    """Saved as the trial's `trial.json`."""

    number: int
    values: Values
    lessons: int = 0  # How many its curricula have to pass, over all parameters.
    status: Literal["unfinished", "finished", "pruned", "failed"] = "unfinished"
    pruned_at: int | None = None
    error: str | None = None
    seeds: dict[int, SeedRecord] = {}

    @property
    def name(self) -> str:
        return f"trial-{self.number:03}"

    def run_name(self, seed: int) -> str:
        return f"{self.name}/{seed_name(seed)}"


def seed_name(seed: int) -> str:
    return f"seed-{seed}"


@dataclass(frozen=True)
class Job:
    """What one run trains, and how it is scored."""

    config: dict[str, Any]
    overrides: dict[str, Any]
    seed: int
    behavior: str | None  # The one that is scored. None: the only one.
    tags: list[str]  # The statistics whose sum is the metric.
    searched_behaviors: list[str]


@dataclass(frozen=True)
class RunStatus:
    record: SeedRecord
    has_ended: bool = False
    error: str | None = None  # Why it ended before its training did.
    warnings: list[str] = field(default_factory=list)


class RunHandle(Protocol):
    """A run that has been started."""

    def poll(self) -> RunStatus:
        """Does not wait for training. Once it has ended, the run's files are in its folder."""

    def stop(self) -> None:
        """Asks it to save and end. Asking again changes nothing."""

    def close(self) -> None:
        """Leaves no process behind."""


Launcher = Callable[[Job, Path], RunHandle]  # The path is the run's folder.


class CurveWatcher:
    """Reads the metric from a run's statistics while they are being written."""

    def __init__(self, job: Job, folder: Path) -> None:
        self._job, self._folder = job, folder
        self._record = SeedRecord()
        self._seen: tuple[int, int] | None = None

    def read(self) -> SeedRecord:
        """The whole file is read at each change, because a resumed run takes back what it had not saved."""
        with suppress(FileNotFoundError, PermissionError):  # A run that starts again replaces it.
            if (path := self._path()) and (state := (path.stat().st_size, path.stat().st_mtime_ns)) != self._seen:
                self._record, self._seen = self._parse(path), state
        return self._record

    def explain_absence(self) -> str:
        """Why a run that has ended has no curve."""
        behavior, tag = self._job.behavior, self._job.tags[0]
        if not (files := self._files()):
            return "It stopped before its first summary, so it has no score. Lower summary_freq."
        if not (path := self._path()):
            return f"The behavior '{behavior}' logged nothing, so it has no score. {suggest(behavior or '', files)}"
        logged = {name: None for _, values in _summaries(path) for name in values}
        return f"It never logged '{tag}', so it has no score. Did any episode end? {suggest(tag, logged)}"

    def _parse(self, path: Path) -> SeedRecord:
        record = SeedRecord()
        for step, values in _summaries(path):
            if parts := [values[tag] for tag in self._job.tags if tag in values]:
                record.curve.append((step, sum(parts)))
            passed = round(sum(value for tag, value in values.items() if tag.startswith(LESSON_PREFIX)))
            record.lesson_steps += [step] * (passed - len(record.lesson_steps))
        return record

    def _files(self) -> dict[str, Path]:
        paths = {name: folder / STATISTICS for name, folder in sorted(Manifest(self._folder).folders.items())}
        return {name: path for name, path in paths.items() if path.exists()}

    def _path(self) -> Path | None:
        files = self._files()
        if self._job.behavior is not None:
            return files.get(self._job.behavior)
        if len(files) > 1:
            raise RunError(f"The environment has the behaviors {', '.join(files)}. Name the one to score as behavior.")
        return next(iter(files.values()), None)


def _summaries(path: Path) -> Iterator[tuple[int, dict[str, float]]]:
    for line in path.read_bytes().splitlines():
        with suppress(ValueError):  # The last line may be half written.
            summary = json.loads(line)
            yield summary["step"], summary["values"]
