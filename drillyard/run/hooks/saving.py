"""Checkpoints and models: every `checkpoint_interval` steps, by the clock, at a new best score, and at the end."""

import json
import logging
import math
import time
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from drillyard.checkpoints.checkpoint import DamagedCheckpointError
from drillyard.checkpoints.manifest import BEST, BEST_MODEL, LATEST
from drillyard.checkpoints.store import TIMERS, open_checkpoint
from drillyard.errors import RunError
from drillyard.export.model import build_model
from drillyard.networks.actor import Actor
from drillyard.run.hooks import GameChanged, Hook, Saved
from drillyard.run.trainer import Interval, Trainer, needs_new_networks
from drillyard.system.files import file_name, tidying, user_path, write_atomically

log = logging.getLogger(__name__)

SECONDS_BETWEEN_SAVES = 240  # With a minute to spare for an update that is under way, a kill costs five at most.
_UNJUDGED_STEPS = 100_000  # Without a score, since its episodes do not end. Its model is then not held back.


class Saving(Hook):
    def __init__(self, session: Any) -> None:
        super().__init__(session)
        self._intervals: dict[str, Interval] = {}
        self._own_exports: set[str] = set()  # The behaviors whose file in `export_to` is this run's.
        # A new take saves at once, since the run before it has left the folder.
        self._saved_at = -math.inf if self.context.start.is_new_take else time.monotonic()

    def on_trainer(self, trainer: Trainer) -> None:
        store, name = self.context.store, trainer.name
        self._intervals[name] = Interval(trainer.settings.checkpoint_interval, trainer.step)
        if not trainer.resumed:
            return
        with suppress(OSError):
            if (path := self._export_path(name)) and path.read_bytes() == store.model_path(name).read_bytes():
                self._own_exports.add(name)
        with suppress(DamagedCheckpointError):
            trainer.scores.restore_best(
                open_checkpoint(store.behavior_folder(name) / BEST).state.get("scores"), trainer.step
            )

    def after_send(self) -> None:
        for trainer in self.trainers.values():
            self._follow_resume(trainer)
            if trainer.is_idle:  # A checkpoint would wait for the update under way.
                self._save_best(trainer)
        due = [name for name, interval in self._intervals.items() if interval.is_due(self.trainers[name].step)]
        is_late = self._intervals and time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES
        if (due or is_late) and not self.session.is_done:
            for trainer in self.trainers.values():
                trainer.wait()  # While an interrupt can still break it off.
            with self.context.interrupts.shielded():
                self._save(kept=due)

    def on_end(self) -> None:
        if not self.trainers:
            return
        self._save(kept=self.trainers)
        write_atomically(self.context.store.folder / TIMERS, json.dumps(self.session.stopwatch.to_tree(), indent=4))
        for name in self.trainers.keys() - self._own_exports:
            if (path := self._export_path(name)) and not self.trainers[name].scores.has_learned:
                own = self.context.store.model_path(name)
                log.warning(f"{name} has not been seen to learn, so --export-to leaves {path} as it was. See {own}.")

    def _save(self, kept: Collection[str]) -> None:
        """Saves every behavior, so that the state is whole. Those in `kept` gain a numbered checkpoint that lasts."""
        store, trainers = self.context.store, self.trainers
        try:
            for trainer in trainers.values():
                self._save_best(trainer)
            checkpoints = list(map(self.session.checkpoint, trainers.values()))
            if broken := [checkpoint.behavior for checkpoint in checkpoints if not checkpoint.is_finite]:
                raise RunError(
                    f"The weights of '{broken[0]}' are no longer finite, so they were not saved and the last "
                    "checkpoint stands. Lower learning_rate or set normalize: true, then --resume."
                )
            for name, trainer in trainers.items():
                has_fallen = trainer.scores.fall and store.manifest.files(name, BEST_MODEL)
                store.manifest.set_delivered(name, BEST if has_fallen else LATEST)
            rewards = {name: trainer.scores.mean_reward for name, trainer in trainers.items()}
            store.commit(checkpoints, kept, rewards, self.session.lessons.numbers)
            # After the commit, so that a failed export never costs the checkpoint.
            for trainer, checkpoint in zip(trainers.values(), checkpoints, strict=True):
                self._export(trainer, checkpoint.build_actor(), is_kept=trainer.name in kept)
        except OSError as error:
            raise RunError(
                f"Cannot save in {store.folder}: {error.strerror}. The last whole checkpoint stands. "
                "Make room or restore access, then --resume."
            ) from error
        self._saved_at = time.monotonic()
        if all(trainer.policy.version for trainer in trainers.values()):
            store.forget_replaced()
        elif store.has_replaced_models:
            log.warning(f"This save is not trained yet. The replaced run is still in {store.replaced_folder}.")

    def _export(self, trainer: Trainer, actor: Actor, is_kept: bool) -> None:
        store, name = self.context.store, trainer.name
        if is_kept:
            self._intervals[name].last = trainer.step
        model = build_model(actor, name, trainer.runtime).SerializeToString()
        write_atomically(numbered := store.numbered_path(name, trainer.step, ".onnx"), model)
        log.info(f"Exported {numbered}")
        if store.manifest.delivered(name) == BEST:
            model = (store.behavior_folder(name) / BEST_MODEL).read_bytes()
            log.info(f"{name} has scored clearly better before, so {store.model_path(name)} is its best model instead.")
        self._deliver(trainer, model)
        trainer.optimizer.save_experience(partial(store.claim, name))
        self.session.emit(Saved(trainer))

    def _deliver(self, trainer: Trainer, model: bytes) -> None:
        """To the top of the run's folder and to `export_to`. There, one that has learned nothing replaces no other.

        The file keeps its name, so Unity keeps its `.meta`, and with that every reference to the model.
        """
        write_atomically(self.context.store.model_path(trainer.name), model)
        path = self._export_path(trainer.name)
        cannot_be_judged = trainer.step - trainer.scores.curve.end > max(trainer.step / 2, _UNJUDGED_STEPS)
        if path and (
            trainer.name in self._own_exports or not path.exists() or trainer.scores.has_learned or cannot_be_judged
        ):
            self._own_exports.add(trainer.name)
            try:
                write_atomically(path, model)
            except OSError as error:
                log.warning(f"Cannot write {path}: {error.strerror}. The run goes on, and keeps its own model.")

    def _export_path(self, behavior: str) -> Path | None:
        folder = self.context.settings.checkpoint_settings.export_to
        return user_path(folder) / f"{file_name(behavior)}.onnx" if folder else None

    def _save_best(self, trainer: Trainer) -> None:
        """With the actor that earned the score, and the present critics if they are still of its algorithm."""
        if (best := trainer.scores.take_new_best()) is None:
            return
        store, name, (actor, settings) = self.context.store, trainer.name, best.model
        checkpoint = self.session.checkpoint(trainer)
        others = {} if needs_new_networks(settings, trainer.settings) else checkpoint.tensors
        others = {key: tensor for key, tensor in others.items() if not key.endswith(".latest")}
        checkpoint.step, checkpoint.settings = best.step, settings
        checkpoint.tensors = others | actor.state_dict(prefix="actor.")
        checkpoint.state["origin"] = origin = {
            "run": self.context.settings.checkpoint_settings.run_id,
            "step": best.step,
            "score": trainer.scores.score_of(best.period),
            "measure": trainer.scores.measure,
        }
        if checkpoint.is_finite:
            model = build_model(actor, name, trainer.runtime, origin).SerializeToString()
            with self.context.interrupts.shielded():
                write_atomically(store.claim(name, BEST), checkpoint.to_bytes())
                write_atomically(store.claim(name, BEST_MODEL), model)
                if store.manifest.delivered(name) == BEST:
                    self._deliver(trainer, model)

    def _follow_resume(self, trainer: Trainer) -> None:
        """If the game has changed, makes way for a new best model, and keeps the old one under the present step."""
        if not trainer.scores.finds_game_changed(trainer.step, trainer.update_step):
            return
        store, stem = self.context.store, f"best.{trainer.step}"
        for path in store.manifest.files(trainer.name, BEST) + store.manifest.files(trainer.name, BEST_MODEL):
            with tidying(path):
                path.replace(store.claim(trainer.name, stem + path.suffix))
        log.warning(
            f"{trainer.name} does not score what it did before the resume, so the game may have changed. The best "
            f"model is chosen anew, and the old one is {store.behavior_folder(trainer.name) / stem}.onnx."
        )
        self._own_exports.discard(trainer.name)
        self._saved_at = -math.inf  # The model on top may be the old best one.
        self.session.emit(GameChanged(trainer))
