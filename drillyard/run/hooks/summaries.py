"""Logs episodes and the game's own statistics, and writes summaries: early ones, regular ones and a last one."""

from functools import partial
from typing import Any

from drillyard.acting.rollout import Progress
from drillyard.config.yaml_file import dump_yaml
from drillyard.metrics.statistics import ENDED_EPISODES, GROUP_REWARD, REWARD, StatsWriter, episode_statistics
from drillyard.metrics.writers import ConsoleWriter, JsonLinesWriter, TensorBoardWriter
from drillyard.run.hooks import Hook, SummaryDue
from drillyard.run.trainer import Interval, Trainer
from drillyard.specs import Aggregation, Stat

_FIRST_STEPS, _EARLY_GROWTH = 1000, 2  # So that a slow game shows its first statistics within seconds.


class Summaries(Hook):
    needs_learning = False

    def __init__(self, session: Any) -> None:
        super().__init__(session)
        self._intervals: dict[Trainer, Interval] = {}

    def on_trainer(self, trainer: Trainer) -> None:
        writers: list[StatsWriter] = [ConsoleWriter(self.session.stopwatch.elapsed, trainer.learns)]
        if trainer.learns:
            path_of = partial(self.context.store.claim, trainer.name)
            described = dump_yaml(trainer.settings.as_written())
            writers += [
                TensorBoardWriter(path_of, trainer.step, described, self.session.stopwatch.elapsed),
                JsonLinesWriter(path_of, trainer.step),
            ]
        trainer.statistics.writers += [*writers, *self.context.writers]
        self._intervals[trainer] = Interval(trainer.settings.summary_freq, trainer.step)
        trainer.deadlines.append(self._intervals[trainer])

    def on_event(self, event: Any) -> None:
        if isinstance(event, Stat):  # It belongs to no behavior, so each logs it.
            for trainer in self.trainers.values():
                if not trainer.is_done:
                    trainer.statistics.add(event.key, [event.value], event.aggregation)
        elif isinstance(event, Progress) and event.is_learning and (event.ended or event.scored):
            if (trainer := self.trainers[event.team.behavior]).is_done:
                return
            trainer.statistics.add(ENDED_EPISODES, [len(event.ended)], Aggregation.SUM)
            for tag, values in episode_statistics(event.scored).items():
                if tag != GROUP_REWARD or event.has_groups:
                    is_reward = tag in (REWARD, GROUP_REWARD)
                    trainer.statistics.add(tag, values, Aggregation.HISTOGRAM if is_reward else Aggregation.AVERAGE)

    def after_send(self) -> None:
        for trainer, interval in self._intervals.items():
            if interval.is_due(trainer.step):
                self._summarize(trainer, trainer.step - trainer.step % interval.steps)
            elif interval.steps / 2 > trainer.step >= max(_EARLY_GROWTH * interval.last, _FIRST_STEPS):
                self._summarize(trainer, trainer.step)

    def on_end(self) -> None:
        for trainer, interval in self._intervals.items():
            if trainer.step > interval.last and trainer.learns:
                self._summarize(trainer, trainer.step)

    def _summarize(self, trainer: Trainer, step: int) -> None:
        self._intervals[trainer].last = trainer.step
        self.session.emit(SummaryDue(trainer))
        trainer.statistics.summarize(step)
