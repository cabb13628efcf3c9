"""Keeps each behavior's best model, and stops its training early where the settings ask for that."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from drillyard.checkpoints.checkpoint import Checkpoint, DamagedCheckpointError
from drillyard.checkpoints.finding import open_checkpoint
from drillyard.checkpoints.manifest import BEST
from drillyard.export.model import build_model
from drillyard.networks.actor import Actor
from drillyard.run.hooks import Hook
from drillyard.run.hooks.curriculum import Curriculum, LessonChanged
from drillyard.run.hooks.evaluation import PeriodicEvaluation
from drillyard.run.hooks.league import League
from drillyard.run.hooks.score_record import ScoreRecord
from drillyard.run.hooks.trend import Trend
from drillyard.run.trainer import Trainer
from drillyard.system.files import file_name, tidying, user_path, write_atomically

log = logging.getLogger(__name__)

_BEST_MODEL = "best.onnx"


class BestModel(Hook):
    def __init__(self, session: Any) -> None:
        super().__init__(session)
        self._records: dict[str, ScoreRecord] = {}
        self._unsaved: dict[str, tuple[int, Actor]] = {}  # A best actor, with its step.
        self._undelivered: dict[Trainer, bytes] = {}  # A best model, for `export_to`.
        self._delivered: set[Path] = set()

    def on_trainer(self, trainer: Trainer) -> None:
        self._records[trainer.name] = record = ScoreRecord(trainer.settings, trainer.step, sum(trainer.teams.values()))
        if trainer.resumed:
            record.load_state_dict(trainer.resumed.state.get("score_record", {}), self._saved_best(trainer))

    def on_revised(self, trainer: Trainer) -> None:
        record = ScoreRecord(trainer.settings, trainer.step, sum(trainer.teams.values()))
        if record.measure != self._records[trainer.name].measure:
            self._records[trainer.name] = record

    def far_better_model(self, trainer: Trainer) -> Path | None:
        """The best model, if the present policy is much worse."""
        path = self.context.store.behavior_folder(trainer.name) / _BEST_MODEL
        return path if self._records[trainer.name].has_fallen and path.exists() else None

    def on_event(self, event: Any) -> None:
        for name, record in self._records.items():
            record.add_episodes(self.trainers[name].scores_in(event))
        if isinstance(event, LessonChanged):
            self._unsaved.clear()
            for name, record in self._records.items():
                record.start_over(self.trainers[name].step)

    def after_send(self) -> None:
        for name, record in self._records.items():
            trainer = self.trainers[name]
            is_final = trainer.is_done
            if record.finds_game_changed(trainer.step, is_final):
                self._retire(trainer)
            if record.is_due(trainer.step, is_final):
                self._review(trainer, record, is_final)
            if name in self._unsaved and trainer.learner.is_idle:
                with self.context.interrupts.shielded():
                    self._keep(trainer)

    def on_checkpoint(self, trainer: Trainer, checkpoint: Checkpoint) -> None:
        checkpoint.state["score_record"] = self._records[trainer.name].state_dict()
        if trainer.name in self._unsaved:
            self._keep(trainer)

    def on_end(self) -> None:
        """With `export_to`, a run that was stopped before a full window of episodes still gives its model."""
        for name, record in self._records.items() if self.context.settings.checkpoint_settings.export_to else ():
            if record.best is None and record.measure.startswith("training"):
                self._review(self.trainers[name], record, is_final=True)
            if name in self._unsaved:
                self._keep(self.trainers[name])
            if self._deliver(self.trainers[name]):
                log.warning(f"{name} has not improved on its start, so the model that --export-to found stays.")

    def _review(self, trainer: Trainer, record: ScoreRecord, is_final: bool) -> None:
        score: float | None
        if trainer.settings.evaluation:
            score = self.session.find(PeriodicEvaluation).score(trainer)
        elif record.measure == "Elo":
            score = self.session.find(League).pools[trainer.name].learner.rating
        else:
            score = record.training_score(is_final)
        is_best, reason_to_stop = record.review(trainer.step, score)
        # A good score in an early lesson is not the goal.
        if reason_to_stop and not is_final and self.session.find(Curriculum).lessons.is_in_last_lessons:
            trainer.wants_stop = True
            log.info(f"{trainer.name} stops at step {trainer.step}: {reason_to_stop}.")
        if is_best:  # The acting weights have earned the score. The optimizer's may be an update ahead.
            self._unsaved[trainer.name] = trainer.step, deepcopy(trainer.policy.backend.actor)

    def _keep(self, trainer: Trainer) -> None:
        """A checkpoint waits for the update under way, so this is left until there is none, or until the next save."""
        step, actor = self._unsaved.pop(trainer.name)
        checkpoint = self.session.checkpoint(trainer)
        checkpoint.step = step
        checkpoint.tensors |= actor.state_dict(prefix="actor.")
        if checkpoint.is_finite:
            run_id, score = self.context.settings.checkpoint_settings.run_id, self._records[trainer.name].best
            origin = {"run": run_id, "step": step, "score": score, "measure": self._records[trainer.name].measure}
            model = build_model(actor, trainer.name, trainer.runtime, origin).SerializeToString()
            write_atomically(self.context.store.claim(trainer.name, BEST), checkpoint.to_bytes())
            write_atomically(self.context.store.claim(trainer.name, _BEST_MODEL), model)
            self._undelivered[trainer] = model
            self._deliver(trainer)

    def _deliver(self, trainer: Trainer) -> bool:
        """Says whether a model is held back: one that has learned nothing must not replace one that is there.

        The file keeps its name, so Unity keeps its `.meta`, and with that every reference to the model.
        """
        if not (folder := self.context.settings.checkpoint_settings.export_to) or trainer not in self._undelivered:
            return False
        path = user_path(folder) / f"{file_name(trainer.name)}.onnx"
        if path.exists() and path not in self._delivered and not self.session.find(Trend).has_learned(trainer):
            return True
        self._delivered.add(path)
        try:
            write_atomically(path, self._undelivered.pop(trainer))
        except OSError as error:
            log.warning(f"Cannot write {path}: {error.strerror}. The run goes on, and keeps its own best.onnx.")
        return False

    def _retire(self, trainer: Trainer) -> None:
        """Makes way for a new best model, and keeps the old one under the present step."""
        store, stem = self.context.store, f"best.{trainer.step}"
        for path in store.manifest.files(trainer.name, BEST) + store.manifest.files(trainer.name, _BEST_MODEL):
            with tidying(path):
                path.replace(store.claim(trainer.name, stem + path.suffix))
        log.warning(
            f"{trainer.name} does not score what it did before the resume, so the game may have changed. The best "
            f"model is chosen anew, and the old one is {store.behavior_folder(trainer.name) / stem}.onnx."
        )

    def _saved_best(self, trainer: Trainer) -> Mapping[str, Any]:
        """The best model may be younger than the last checkpoint, and must not give way to a worse one."""
        with suppress(DamagedCheckpointError, KeyError):
            best = open_checkpoint(self.context.store.behavior_folder(trainer.name) / BEST)
            if best.run_state["curriculum"]["lessons"] == self.context.start.run_state["curriculum"]["lessons"]:
                return dict(best.state["score_record"])
        return {}
