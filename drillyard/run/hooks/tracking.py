"""Gives the trackers that the config names the settings, the curves and the final models."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.metrics.trackers import TRACKERS, TrackerWriter
from drillyard.run.hooks import Hook
from drillyard.run.trainer import Trainer


class Tracking(Hook):
    def __init__(self, session: Any) -> None:
        super().__init__(session)
        self._writers: dict[str, TrackerWriter] = {}
        self._record_ids: dict[str, str] = dict(self.context.start.run_state.get("trackers", {}))

    def on_trainer(self, trainer: Trainer) -> None:
        """Opens the records only now, so that a run that cannot start leaves none."""
        settings = self.context.settings
        for name, kind in TRACKERS.items():
            if getattr(settings, name) and name not in self._writers:
                tracker = kind(settings, self.context.store.manifest.path.parent, self._record_ids.get(name))
                self._writers[name] = writer = TrackerWriter(tracker)
                self._record_ids[name] = tracker.record_id
                # A tracker's address may hold a password. Each behavior's settings follow, as they were resolved.
                own = settings.model_dump(mode="json", exclude={*TRACKERS, "behaviors", "default_settings"})
                own["env_settings"]["seed"] = self.context.seed
                writer.submit(tracker.log_settings, _flattened(own))
        trainer.statistics.writers += self._writers.values()
        self.on_revised(trainer)

    def on_revised(self, trainer: Trainer) -> None:
        for writer in self._writers.values():
            own = _flattened(trainer.settings.model_dump(mode="json"), f"behaviors.{trainer.name}.")
            writer.submit(writer.tracker.log_settings, own)

    def on_checkpoint(self, trainer: Trainer, checkpoint: Checkpoint) -> None:
        checkpoint.run_state["trackers"] = dict(self._record_ids)

    def on_end(self) -> None:
        for writer in self._writers.values():
            for behavior in self.trainers if self.context.store.has_saved else ():
                writer.submit(writer.tracker.log_model, behavior, self.context.store.model_path(behavior).absolute())
            writer.submit(writer.tracker.finish, self.session.has_failed)
        with suppress(KeyboardInterrupt), self.context.interrupts.shielded(False):
            for writer in self._writers.values():
                writer.close()


def _flattened(block: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in block.items():
        flat |= _flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat
