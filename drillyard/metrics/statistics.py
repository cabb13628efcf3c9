"""Gathers a behavior's statistics between summaries, and hands them to writers."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from drillyard.acting.episodes import Episode
from drillyard.specs import Aggregation

REWARD = "Environment/Cumulative Reward"
GROUP_REWARD = "Environment/Group Cumulative Reward"
EPISODE_LENGTH = "Environment/Episode Length"
SUCCESS_RATE = "Environment/Success Rate"
EPISODE_TAGS = (REWARD, GROUP_REWARD, EPISODE_LENGTH, SUCCESS_RATE)
ENDED_EPISODES = "Environment/Ended Episodes"
ELO = "Self-play/ELO"
ENTROPY = "Policy/Entropy"


def episode_statistics(episodes: Sequence[Episode]) -> dict[str, list[float]]:
    """By tag. A group's episode counts once, with the mean of its members' own rewards."""
    values = {
        REWARD: [each.own_return for each in episodes],
        GROUP_REWARD: [each.group_return for each in episodes],
        EPISODE_LENGTH: [float(each.length) for each in episodes],
        SUCCESS_RATE: [each.success for each in episodes if not math.isnan(each.success)],
    }
    return {tag: own for tag, own in values.items() if own}


@dataclass
class Summary:
    """One statistic over one summary period. Its attributes are those of ML-Agents' StatsSummary."""

    aggregation_method: Aggregation
    full_dist: list[float] = field(default_factory=list)

    @property
    def num(self) -> int:
        return len(self.full_dist)

    @property
    def sum(self) -> float:
        return float(np.sum(self.full_dist))

    @property
    def mean(self) -> float:
        return self.sum / self.num

    @property
    def std(self) -> float:
        return float(np.std(self.full_dist))

    @property
    def aggregated_value(self) -> float:
        return self.sum if self.aggregation_method == Aggregation.SUM else self.mean


class StatsWriter:
    """Receives a run's statistics. List a subclass under `stats_writers` in the YAML, or pass one to `train`."""

    def write_stats(self, category: str, values: Mapping[str, Summary], step: int) -> None:
        """Called at each summary, with the behavior's name as `category`.

        Each value has `aggregated_value`, which is what TensorBoard shows, and `mean`, `std`, `sum`, `num` and
        `full_dist`.
        """

    def close(self) -> None:
        """Called once, when the run ends."""


class Statistics:
    def __init__(self, behavior: str) -> None:
        self._behavior = behavior
        self.listeners: list[Callable[[str, Sequence[float]], None]] = []  # Each hears every tag with its new values.
        self.writers: list[StatsWriter] = []
        self._period: dict[str, Summary] = {}
        self.latest: dict[str, float] = {}

    def add(self, tag: str, values: Sequence[float], aggregation: Aggregation = Aggregation.AVERAGE) -> None:
        # One that is not finite would void the period's mean, and a numpy scalar could not be loaded from a checkpoint.
        if not (values := [float(value) for value in values if math.isfinite(value)]):
            return
        if tag not in self._period or aggregation == Aggregation.MOST_RECENT:
            self._period[tag] = Summary(aggregation)
        self._period[tag].full_dist += values[-1:] if aggregation == Aggregation.MOST_RECENT else values
        self.latest[tag] = values[-1]
        for listener in self.listeners:
            listener(tag, values)

    def summarize(self, step: int) -> dict[str, Summary]:
        """Ends the period, and returns what it has given the writers."""
        period, self._period = self._period, {}
        for writer in self.writers:
            writer.write_stats(self._behavior, period, step)
        return period
