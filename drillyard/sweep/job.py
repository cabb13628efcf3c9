"""What passes between a sweep and one run, wherever that runs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from drillyard.sweep.trial import SeedRecord

CONSOLE_LOG = Path("run_logs", "console.log")


@dataclass(frozen=True)
class Job:
    config: dict[str, Any]
    overrides: dict[str, Any]
    seed: int
    behavior: str | None  # The one that is scored. None: the only one.
    tags: list[str]  # The statistics whose sum is the metric.
    searched_behaviors: list[str]


@dataclass(frozen=True)
class Progress:
    record: SeedRecord
    has_ended: bool = False
    error: str | None = None  # Why it ended before its training did.
    warnings: list[str] = field(default_factory=list)


class Run(Protocol):
    def poll(self) -> Progress:
        """Does not wait for training. Once it has ended, the run's files are in its folder."""

    def stop(self) -> None:
        """Asks it to save and end. Asking again changes nothing."""

    def close(self) -> None:
        """Leaves no process behind."""


Launcher = Callable[[Job, Path], Run]  # The path is the run's folder.
