"""What `drillyard.train` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class TrainResult:
    """The dictionaries are by behavior name."""

    run_folder: Path
    models: dict[str, Path]  # Empty with `inference`, which writes nothing.
    steps: dict[str, int]
    mean_rewards: dict[str, float | None]  # Of the last 100 episodes; None if none has ended.
    finished: bool  # False if it was interrupted, or the game was stopped, before `max_steps`.
    interrupted: bool  # By Ctrl+C or SIGTERM. A script that trains in a loop should then stop.

    def to_dict(self) -> dict[str, Any]:
        """With paths as text, ready for JSON."""
        models = {name: str(path) for name, path in self.models.items()}
        return {**vars(self), "run_folder": str(self.run_folder), "models": models}
