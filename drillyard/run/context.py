"""What is settled before a run's environment starts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from drillyard.checkpoints.store import Store
from drillyard.config.run import RunSettings
from drillyard.metrics.statistics import StatsWriter
from drillyard.run.interrupts import Interrupts
from drillyard.run.start.starting_checkpoints import StartingCheckpoints


@dataclass(frozen=True)
class RunContext:
    settings: RunSettings
    seed: int
    start: StartingCheckpoints
    env_factory: Callable[..., Any] | None  # What a Python caller gave as `env`, if it was no path.
    writers: Sequence[StatsWriter]  # The user's own.
    interrupts: Interrupts

    @property
    def store(self) -> Store:
        return self.start.store

    @property
    def learns(self) -> bool:
        """False with --inference, which also writes nothing."""
        return not self.settings.checkpoint_settings.inference
