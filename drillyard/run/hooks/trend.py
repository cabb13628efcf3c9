"""Follows each behavior's scores over the whole run, and ends one with `max_steps: auto` once they are flat."""

import logging
from dataclasses import dataclass
from typing import Any

from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.metrics.score_curve import ScoreCurve
from drillyard.run.hooks import Hook
from drillyard.run.hooks.curriculum import Curriculum, LessonChanged
from drillyard.run.hooks.league import League
from drillyard.run.trainer import Trainer

log = logging.getLogger(__name__)

# Since the start, the resume or the lesson. A policy can rest on a poor score for a long time before it moves on.
FEWEST_STEPS = {"replay": 250_000, "on-policy": 750_000}
_LOOK_STEPS = 5000


@dataclass
class _Course:
    curve: ScoreCurve
    began: int  # The step from which the curve counts.
    not_before: int  # The step from which the fewest steps count.
    is_elo: bool
    began_trained: bool = False  # In an earlier lesson, or in the run that this one starts from.
    looked_at: int = 0
    is_on_plateau: bool = False


class Trend(Hook):
    def __init__(self, session: Any) -> None:
        super().__init__(session)
        self._courses: dict[str, _Course] = {}

    def curve(self, trainer: Trainer) -> ScoreCurve:
        return self._courses[trainer.name].curve

    def has_learned(self, trainer: Trainer) -> bool:
        course = self._courses[trainer.name]
        return course.began_trained or course.curve.has_gained

    def on_trainer(self, trainer: Trainer) -> None:
        course = self._begin(trainer)
        saved = trainer.earlier_state.get("trend", {})
        course.began_trained = saved.get("has_learned", False) and trainer.keeps_its_score
        if trainer.resumed and saved.get("is_elo") == course.is_elo and saved["score_by"] == trainer.settings.score_by:
            course.curve = ScoreCurve(sum(trainer.teams.values()), saved["bins"])
            course.began, course.began_trained = saved["began"], saved["began_trained"]

    def on_revised(self, trainer: Trainer) -> None:
        if self._courses[trainer.name].is_elo != trainer.settings.is_scored_by_elo:
            self._begin(trainer)

    def on_event(self, event: Any) -> None:
        for name, course in self._courses.items():
            trainer = self.trainers[name]
            if scores := trainer.scores_in(event):
                if course.is_elo:
                    scores = [self.session.find(League).pools[name].learner.rating] * len(scores)
                course.curve.add(max(trainer.step - course.began, 1), scores)
        if isinstance(event, LessonChanged):
            for trainer in self.trainers.values():
                self._begin(trainer).began_trained = True

    def after_send(self) -> None:
        """Behaviors stop together, since one that learns on changes the game for the others."""
        open_ended = [each for each in self.trainers.values() if each.settings.max_steps == "auto" and not each.is_done]
        due = [each for each in open_ended if each.step - self._courses[each.name].looked_at >= _LOOK_STEPS]
        for trainer in due:
            course = self._courses[trainer.name]
            is_first = course.looked_at < (earliest := self._earliest_stop(trainer, course)) <= trainer.step
            course.looked_at, course.is_on_plateau = (
                trainer.step,
                trainer.step >= earliest and self._is_on_plateau(trainer, course),
            )
            if is_first and not self.has_learned(trainer):
                log.warning(f"{trainer.name} scores no better than at its start, so it trains on until you stop it.")
        if due and all(self._courses[each.name].is_on_plateau for each in open_ended):
            for trainer in open_ended:
                trainer.wants_stop = True
                score = self.curve(trainer).latest.mean
                log.info(f"{trainer.name} stops at step {trainer.step}: its score has levelled off at {score:.4g}.")

    def on_checkpoint(self, trainer: Trainer, checkpoint: Checkpoint) -> None:
        course = self._courses[trainer.name]
        saved = {key: getattr(course, key) for key in ("began", "is_elo", "began_trained")}
        checkpoint.state["trend"] = saved | {
            "bins": course.curve.to_list(),
            "has_learned": self.has_learned(trainer),
            "score_by": trainer.settings.score_by,
        }

    def _begin(self, trainer: Trainer) -> _Course:
        curve, is_elo = ScoreCurve(sum(trainer.teams.values())), trainer.settings.is_scored_by_elo
        self._courses[trainer.name] = course = _Course(curve, trainer.step, trainer.step, is_elo)
        return course

    def _earliest_stop(self, trainer: Trainer, course: _Course) -> int:
        return course.not_before + FEWEST_STEPS["replay" if trainer.settings.replay else "on-policy"]

    def _is_on_plateau(self, trainer: Trainer, course: _Course) -> bool:
        return (
            self.session.find(Curriculum).lessons.is_in_last_lessons
            and not trainer.seeks_reward
            and self.has_learned(trainer)
            and course.curve.is_flat
        )
