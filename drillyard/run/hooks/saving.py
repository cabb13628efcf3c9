"""Checkpoints and models: every `checkpoint_interval` steps, by the clock, and at the end."""

import json
import logging
import math
import time
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

from drillyard.checkpoints.store import TIMERS
from drillyard.errors import RunError
from drillyard.export.model import build_model
from drillyard.run.hooks import Hook
from drillyard.run.hooks.best_model import BestModel
from drillyard.run.trainer import Interval, Trainer
from drillyard.system.files import write_atomically

log = logging.getLogger(__name__)

SECONDS_BETWEEN_SAVES = 240  # With a minute to spare for an update that is under way, a kill costs five at most.


class Saving(Hook):
    def __init__(self, session: Any) -> None:
        super().__init__(session)
        self.models: dict[str, Path] = {}
        self._intervals: dict[str, Interval] = {}
        start = self.context.settings.checkpoint_settings
        # A new take saves at once, since the run before it has left the folder.
        self._saved_at = (
            -math.inf if start.keep_open and self.context.start.trials and not start.resume else time.monotonic()
        )

    def on_trainer(self, trainer: Trainer) -> None:
        self._intervals[trainer.name] = Interval(trainer.settings.checkpoint_interval, trainer.step)

    def after_send(self) -> None:
        due = [name for name, interval in self._intervals.items() if interval.is_due(self.trainers[name].step)]
        is_late = self._intervals and time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES
        if (due or is_late) and not self.session.is_done:
            for trainer in self.trainers.values():
                trainer.wait()  # While an interrupt can still break it off.
            with self.context.interrupts.shielded():
                self._save(kept=due, exported=self.trainers if is_late else due)

    def on_end(self) -> None:
        if self._intervals:
            self._save(kept=self.trainers, exported=self.trainers)
            write_atomically(self.context.store.folder / TIMERS, json.dumps(self.session.stopwatch.to_tree(), indent=4))

    def _save(self, kept: Collection[str], exported: Collection[str]) -> None:
        """Saves every behavior, so that the state is whole. Those in `kept` gain a numbered checkpoint that lasts."""
        store, trainers = self.context.store, self.trainers
        checkpoints = list(map(self.session.checkpoint, trainers.values()))
        if broken := [checkpoint.behavior for checkpoint in checkpoints if not checkpoint.is_finite]:
            raise RunError(
                f"The weights of '{broken[0]}' are no longer finite, so they were not saved and the last checkpoint "
                "stands. Lower learning_rate or set normalize: true, then --resume."
            )
        rewards = {name: trainer.mean_score for name, trainer in trainers.items()}
        try:
            store.commit(checkpoints, kept, rewards, checkpoints[0].run_state["curriculum"]["lessons"])
            for name in exported:  # After the commit, so that a failed export never costs the checkpoint.
                self._export(trainers[name])
        except OSError as error:
            raise RunError(
                f"Cannot save in {store.folder}: {error.strerror}. The last whole checkpoint stands. "
                "Make room or restore access, then --resume."
            ) from error
        if len(exported) == len(trainers):
            self._saved_at = time.monotonic()
        if all(trainer.policy.version for trainer in trainers.values()):
            store.forget_replaced()
        elif store.has_replaced_models:
            log.warning(f"This save is not trained yet. The replaced run is still in {store.replaced_folder}.")

    def _export(self, trainer: Trainer) -> None:
        store, name = self.context.store, trainer.name
        self._intervals[name].last = trainer.step
        model = build_model(trainer.optimizer.actor, name, trainer.runtime).SerializeToString()
        write_atomically(numbered := store.numbered_path(name, trainer.step, ".onnx"), model)
        log.info(f"Exported {numbered}")
        if better := self.session.find(BestModel).far_better_model(trainer):
            model = better.read_bytes()
            log.info(f"{name} has scored much better before, so {store.model_path(name)} is its best model instead.")
        write_atomically(store.model_path(name), model)
        self.models[name] = store.model_path(name)
        trainer.optimizer.save_experience(partial(store.claim, name))
