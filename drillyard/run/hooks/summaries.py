"""Logs episodes and the game's own statistics, and writes a summary every `summary_freq` steps."""

from functools import partial
from typing import Any, NamedTuple

from drillyard.acting.rollout import Progress
from drillyard.config.yaml_file import dump_yaml
from drillyard.metrics.statistics import EPISODE_LENGTH, GROUP_REWARD, REWARD, StatsWriter
from drillyard.metrics.writers import ConsoleWriter, JsonLinesWriter, TensorBoardWriter
from drillyard.run.hooks import Hook
from drillyard.run.trainer import Interval, Trainer
from drillyard.specs import Aggregation, Stat


class SummaryDue(NamedTuple):
    """An event: the last chance to add a statistic to this period."""

    trainer: Trainer


class Summaries(Hook):
    needs_learning = False

    def __init__(self, session: Any) -> None:
        super().__init__(session)
        self._intervals: dict[Trainer, Interval] = {}

    def on_trainer(self, trainer: Trainer) -> None:
        writers: list[StatsWriter] = [ConsoleWriter(self.session.stopwatch.started, trainer.learns)]
        if trainer.learns:
            path_of = partial(self.context.store.claim, trainer.name)
            described = dump_yaml(trainer.settings.as_written())
            writers += [TensorBoardWriter(path_of, trainer.step, described), JsonLinesWriter(path_of, trainer.step)]
        trainer.statistics.writers = [*writers, *self.context.writers]
        self._intervals[trainer] = Interval(trainer.settings.summary_freq, trainer.step)
        trainer.deadlines.append(self._intervals[trainer])

    def on_event(self, event: Any) -> None:
        if isinstance(event, Stat):  # It belongs to no behavior, so each logs it.
            for trainer in self.trainers.values():
                if not trainer.is_done:
                    trainer.statistics.add(event.key, [event.value], event.aggregation)
        elif isinstance(event, Progress) and (episodes := event.episodes) and event.is_learning:
            trainer = self.trainers[event.team.behavior]
            if not trainer.is_done:
                trainer.statistics.add("Environment/Success Rate", episodes.successes)
                trainer.statistics.add(REWARD, episodes.scores, Aggregation.HISTOGRAM)
                trainer.statistics.add(EPISODE_LENGTH, episodes.lengths)
                if episodes.have_groups:
                    trainer.statistics.add(GROUP_REWARD, episodes.group_scores, Aggregation.HISTOGRAM)

    def after_send(self) -> None:
        for trainer, interval in self._intervals.items():
            if interval.is_due(trainer.step):
                interval.last = trainer.step
                self.session.emit(SummaryDue(trainer))
                trainer.statistics.summarize(trainer.step - trainer.step % interval.steps)
