"""A whole run's scores in a few hundred numbers, and what they show: a gain, and whether it goes on."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_BIN_SHARE = 0.02  # Of the steps so far, so that the number of bins grows only with their logarithm.
_FEWEST_EPISODES, _EPISODES_PER_AGENT = 20, 2  # The first episodes to end are the short ones, so a start needs more.
_CLEAR_GAIN = 4.0  # Standard errors. It is looked for again and again.
_FLAT_SHARE = 0.03  # Of the whole gain.


class Scores(NamedTuple):
    episodes: int = 0
    mean: float = 0.0
    squares: float = 0.0  # The sum of the squared deviations.

    @staticmethod
    def of(scores: Iterable[float]) -> "Scores":
        return Scores.joined(Scores(1, score) for score in scores)

    @staticmethod
    def joined(parts: Iterable["Scores"]) -> "Scores":
        parts = list(parts)
        if not (count := sum(part.episodes for part in parts)):
            return Scores()
        mean = math.fsum(part.episodes * part.mean for part in parts) / count
        return Scores(count, mean, sum(part.squares + part.episodes * (part.mean - mean) ** 2 for part in parts))

    @property
    def variance(self) -> float:
        return self.squares / max(self.episodes - 1, 1)

    @property
    def error(self) -> float:
        return math.sqrt(self.variance / self.episodes) if self.episodes else math.inf

    def gain_over(self, earlier: "Scores") -> tuple[float, float]:
        """And its standard error. A few equal scores do not prove that there is no spread, so the wider one counts."""
        if not (self.episodes and earlier.episodes):
            return 0.0, math.inf
        variance = max(self.variance, earlier.variance)
        return self.mean - earlier.mean, math.sqrt(variance / self.episodes + variance / earlier.episodes)


class ScoreCurve:
    """Steps count from where the curve begins."""

    def __init__(self, agents: int, bins: Iterable[Sequence[float]] = ()) -> None:
        self._start_episodes = max(_FEWEST_EPISODES, _EPISODES_PER_AGENT * agents)
        self._bins = [(int(step), Scores(int(count), *moments)) for step, count, *moments in bins]

    def add(self, step: int, scores: Sequence[float]) -> None:
        new = Scores.of(scores)
        if self._bins and step <= self._bins[-1][0] * (1 + _BIN_SHARE):
            self._bins[-1] = self._bins[-1][0], Scores.joined([self._bins[-1][1], new])
        else:
            self._bins.append((step, new))

    def to_list(self) -> list[list[float]]:
        return [[step, *scores] for step, scores in self._bins]

    @property
    def start(self) -> Scores:
        return self._merged(self._bins[: self._start_bins()])

    @property
    def latest(self) -> Scores:
        """The last quarter, or more if that has few episodes, but nothing of the start."""
        taken: list[tuple[int, Scores]] = []
        for step, scores in reversed(self._bins[self._start_bins() :]):
            if step < 0.75 * self._bins[-1][0] and self._merged(taken).episodes >= _FEWEST_EPISODES:
                break
            taken.append((step, scores))
        return self._merged(taken)

    @property
    def has_gained(self) -> bool:
        gain, error = self.latest.gain_over(self.start)
        return gain > _CLEAR_GAIN * error + 1e-6 * abs(self.start.mean)

    @property
    def is_rising(self) -> bool:
        """Whether the last quarter is clearly better than the one before."""
        gain, error = self._between(0.75, 1).gain_over(self._between(0.5, 0.75))
        return gain > max(2 * error, self._small_gain())

    @property
    def has_settled(self) -> bool:
        """Whether the last quarter alone rules out a gain, as it does soon after a policy has become faultless."""
        gain, error = self._between(0.875, 1).gain_over(self._between(0.75, 0.875))
        return gain + 2 * error <= self._small_gain()

    @property
    def is_flat(self) -> bool:
        """Whether the scores rule out any gain worth having since the middle third, also in the last tenth alone."""
        middle = self._between(1 / 3, 2 / 3)
        gain, error = self._between(2 / 3, 1).gain_over(middle)
        late_gain, late_error = self._between(0.9, 1).gain_over(middle)
        return max(gain + error, late_gain - late_error) <= self._small_gain()

    def _small_gain(self) -> float:
        return _FLAT_SHARE * max(abs(self.latest.mean - self.start.mean), 0.1 * abs(self.latest.mean))

    def _start_bins(self) -> int:
        episodes = 0
        for index, (step, scores) in enumerate(self._bins):
            if episodes >= self._start_episodes and step > _BIN_SHARE * self._bins[-1][0]:
                return index
            episodes += scores.episodes
        return len(self._bins)

    def _between(self, low: float, high: float) -> Scores:
        last = self._bins[-1][0] if self._bins else 0
        return self._merged([each for each in self._bins if low * last < each[0] <= high * last])

    @staticmethod
    def _merged(bins: Sequence[tuple[int, Scores]]) -> Scores:
        return Scores.joined(scores for _, scores in bins)
