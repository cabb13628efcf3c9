"""Samples of scores, and the one comparison by which a run says that one is better than another."""

import math
from collections.abc import Iterable
from typing import NamedTuple

# In standard errors. What is asked again and again during a run must be clear, or chance would say yes in the end.
CLEAR, LIKELY = 4.0, 2.0
_ROUNDING = 1e-6  # Of a sum of float32 rewards, as a share of itself.


class Comparison(NamedTuple):
    gain: float
    error: float  # Its standard error.

    def exceeds(self, errors: float, margin: float = 0.0) -> bool:
        """Whether the gain is over so many standard errors, and over the margin."""
        return self.gain > max(errors * self.error, margin)

    def at_most(self, errors: float) -> float:
        """The largest gain that the scores do not rule out."""
        return self.gain + errors * self.error

    def scaled(self, factor: float) -> "Comparison":
        return Comparison(factor * self.gain, abs(factor) * self.error)


class Scores(NamedTuple):
    episodes: int = 0
    mean: float = 0.0
    squares: float = 0.0  # The sum of the squared deviations.

    @staticmethod
    def of(scores: Iterable[float]) -> "Scores":
        """NaN stands for no score."""
        values = [float(score) for score in scores if not math.isnan(score)]
        mean = math.fsum(values) / max(len(values), 1)
        return Scores(len(values), mean, sum((value - mean) ** 2 for value in values))

    def join(self, other: "Scores") -> "Scores":
        if not (self.episodes and other.episodes):
            return self if self.episodes else other
        count, shift = self.episodes + other.episodes, other.mean - self.mean
        squares = self.squares + other.squares + shift**2 * self.episodes * other.episodes / count
        return Scores(count, self.mean + shift * other.episodes / count, squares)

    @property
    def variance(self) -> float:
        return self.squares / max(self.episodes - 1, 1)

    def compare(self, other: "Scores") -> Comparison:
        """How much higher this mean is.

        The variance is that of both samples together, as in a permutation test, unless one alone has more. So a few
        equal scores prove nothing, and neither does one rare prize.
        """
        if not (self.episodes and other.episodes):
            return Comparison(0.0, math.inf)
        variance = max(self.variance, other.variance, self.join(other).variance)
        error = math.sqrt(variance / self.episodes + variance / other.episodes)
        return Comparison(self.mean - other.mean, max(error, _ROUNDING * abs(self.mean)))
