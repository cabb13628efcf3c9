"""Tells the game its parameters, and moves the lessons on."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from drillyard.acting.collector import Progress
from drillyard.metrics.statistics import EPISODE_TAGS, episode_statistics
from drillyard.run.hooks import Hook, Scored, SummaryDue
from drillyard.run.trainer import Trainer
from drillyard.specs import Aggregation


class Curriculum(Hook):
    needs_learning = False  # The game needs its parameters in any case.

    def __init__(self, session: Any) -> None:
        super().__init__(session)
        self._lessons = self.session.lessons
        self._has_stepped = False
        for parameter in self._lessons.numbers:
            self._lessons.announce(parameter)
        session.source.set_parameters(self._lessons.samplers())

    def on_trainer(self, trainer: Trainer) -> None:
        trainer.statistics.listeners.append(partial(self._hear, trainer.name))

    def on_event(self, event: Any) -> None:
        self._has_stepped |= isinstance(event, Progress)
        if isinstance(event, Scored) and not self._lessons.stage.is_last:
            for tag, values in episode_statistics(event.episodes).items():
                self._lessons.observe(event.trainer.name, tag, values)
        elif isinstance(event, SummaryDue):
            for parameter, number in self._lessons.numbers.items():
                tag = f"Environment/Lesson Number/{parameter}"
                event.trainer.statistics.add(tag, [number], Aggregation.MOST_RECENT)
            if event.trainer.policy.version and self.context.learns:  # Losses are first logged by an update.
                self._lessons.warn_of_stuck_lessons({name: t.statistics.latest for name, t in self.trainers.items()})

    def before_send(self) -> None:
        if self._has_stepped and self.context.learns and not self._lessons.stage.is_last:
            self._has_stepped = False
            shares_done = {name: each.step / each.settings.step_limit for name, each in self.trainers.items()}
            if completed := self._lessons.advance(shares_done):
                reset = any(criteria.require_reset for criteria in completed)
                self.session.source.set_parameters(self._lessons.samplers(), reset)
                for trainer in self.trainers.values():
                    trainer.scores.begin_task(trainer.step)

    def _hear(self, behavior: str, tag: str, values: Sequence[float]) -> None:
        if tag not in EPISODE_TAGS:  # The log also has episodes that began in the lesson before.
            self._lessons.observe(behavior, tag, values)
