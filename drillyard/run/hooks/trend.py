"""Follows each behavior's scores over the whole run, and ends one with `max_steps: auto` once they are flat."""

import logging
from dataclasses import dataclass
from typing import Any

from drillyard.acting.rollout import Progress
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
    has_passed_lesson: bool = False
    looked_at: int = 0
    is_on_plateau: bool = False


class Trend(Hook):
    """In self-play the score is the Elo, since a policy always draws with itself."""

    def __init__(self, session: Any) -> None:
        super().__init__(session)
        self._courses: dict[str, _Course] = {}

    def curve(self, trainer: Trainer) -> ScoreCurve:
        return self._courses[trainer.name].curve

    def on_trainer(self, trainer: Trainer) -> None:
        course = self._begin(trainer)
        saved = trainer.resumed.state.get("trend") if trainer.resumed else None
        if saved and saved["is_elo"] == course.is_elo:
            course.curve = ScoreCurve(sum(trainer.teams.values()), saved["bins"])
            course.began, course.has_passed_lesson = saved["began"], saved["has_passed_lesson"]

    def on_revised(self, trainer: Trainer) -> None:
        if self._courses[trainer.name].is_elo != bool(trainer.settings.self_play):
            self._begin(trainer)

    def on_event(self, event: Any) -> None:
        if isinstance(event, Progress) and event.episodes and event.is_learning:
            trainer, course = self.trainers[event.team.behavior], self._courses[event.team.behavior]
            scores = event.episodes.totals
            if course.is_elo:
                scores = [self.session.find(League).pools[trainer.name].learner.rating] * len(scores)
            if not trainer.is_done:
                course.curve.add(trainer.step + event.transitions - course.began, scores)
        elif isinstance(event, LessonChanged):
            for trainer in self.trainers.values():
                self._begin(trainer).has_passed_lesson = True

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
            if is_first and not (course.curve.has_gained or course.has_passed_lesson):
                log.warning(f"{trainer.name} scores no better than at its start, so it trains on until you stop it.")
        if due and all(self._courses[each.name].is_on_plateau for each in open_ended):
            for trainer in open_ended:
                trainer.wants_stop = True
                score = self.curve(trainer).latest.mean
                log.info(f"{trainer.name} stops at step {trainer.step}: its score has levelled off at {score:.4g}.")

    def on_checkpoint(self, trainer: Trainer, checkpoint: Checkpoint) -> None:
        course = self._courses[trainer.name]
        saved = {key: getattr(course, key) for key in ("began", "is_elo", "has_passed_lesson")}
        checkpoint.state["trend"] = saved | {"bins": course.curve.to_list()}

    def _begin(self, trainer: Trainer) -> _Course:
        curve, is_elo = ScoreCurve(sum(trainer.teams.values())), bool(trainer.settings.self_play)
        self._courses[trainer.name] = course = _Course(curve, trainer.step, trainer.step, is_elo)
        return course

    def _earliest_stop(self, trainer: Trainer, course: _Course) -> int:
        return course.not_before + FEWEST_STEPS["replay" if trainer.settings.replay else "on-policy"]

    def _is_on_plateau(self, trainer: Trainer, course: _Course) -> bool:
        return (
            self.session.find(Curriculum).lessons.is_in_last_lessons
            and not trainer.seeks_reward
            and (course.curve.has_gained or course.has_passed_lesson)
            and course.curve.is_flat
        )
