"""The scores of one task over a whole run, in a few hundred periods, and what they show: a gain, and a rise."""

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import attrgetter
from statistics import median_high
from typing import Any, Literal, NamedTuple

from drillyard.acting.episodes import Episode
from drillyard.metrics.ratings import Ratings
from drillyard.metrics.scores import CLEAR, LIKELY, Comparison, Scores

Measure = Literal["reward", "success", "length", "rating"]

FEWEST_EPISODES = 10  # In anything that is compared.
_PERIOD_EPISODES, _FEWEST_PERIODS = 5, 3
_MEDIAN_SQUARE = 0.455  # Of a standard normal number.
_PERIOD_SHARE, _MERGE_EVERY = 0.05, 64  # A period may span this share of its distance from the curve's nearer end.
_LONGEST_START = 1280  # Episodes.
_LATEST_SHARE, _LATEST_EPISODES = 0.2, 100
_STEADY = 0.25  # Totals whose deviation is under this share of their mean say little, and lengths may say more.
_ALIKE = 0.1  # Scores whose deviation is under this share of their mean leave little to gain.
_WINDOWS = (0.0, 0.15, 0.3, 0.55)  # A rise is looked for from each of these shares of the steps until now.
_RISE = 2.5  # Standard errors, in the last window. With fewer, chance would keep a plateau from stopping in time.
_EARLIER_RISES = (CLEAR, 5.5)  # Standard errors, in the first two windows.
_RULED_OUT = (
    3.0  # Standard errors by which a later window must fall short of such a rise's pace to show that it is over.
)
_SMALL_SHARE_OF_LEVEL, _SMALL_SHARE_OF_NOISE = 0.01, 0.1  # A gain that is under both is not worth waiting for.


class Period(NamedTuple):
    """The episodes that began from one step to another."""

    first: int = 0
    last: int = 0
    reward: Scores = Scores()
    success: Scores = Scores()
    length: Scores = Scores()
    pairs: int = 0  # Of episodes that began at one step, and so may share their luck. Each is paired with itself too.

    @staticmethod
    def of(episodes: Sequence[Episode], step: int = 0) -> "Period":
        reward, success, length = (
            Scores.of(map(attrgetter(name), episodes)) for name in ("total", "success", "length")
        )
        return Period(step, step, reward, success, length, len(episodes) ** 2)

    @staticmethod
    def from_list(saved: Sequence[Any]) -> "Period":
        return Period(saved[0], saved[1], Scores(*saved[2]), Scores(*saved[3]), Scores(*saved[4]), saved[5])

    def to_list(self) -> list[Any]:
        return [self.first, self.last, list(self.reward), list(self.success), list(self.length), self.pairs]

    @property
    def episodes(self) -> int:
        return max(self.reward.episodes, self.success.episodes)

    def join(self, other: "Period") -> "Period":
        if not (self.episodes and other.episodes):
            return self if self.episodes else other
        scores = self.reward.join(other.reward), self.success.join(other.success), self.length.join(other.length)
        return Period(min(self.first, other.first), max(self.last, other.last), *scores, self.pairs + other.pairs)

    def compare(self, other: "Period", measure: Measure) -> Comparison:
        """By length, it is better to put off a penalty and to hasten a reward, which is what discounting asks for."""
        comparison: Comparison = getattr(self, measure).compare(getattr(other, measure))
        return comparison.scaled(-math.copysign(1, self.reward.mean)) if measure == "length" else comparison

    def telling_measure(self, other: "Period") -> Measure:
        """The reward, or the length where episodes total about the same, as when only dying is paid for."""
        totals = self.reward.join(other.reward)
        if not totals.mean or totals.variance > (_STEADY * totals.mean) ** 2:
            return "reward"
        reward, length = self.compare(other, "reward"), self.compare(other, "length")
        agreeing = reward.scaled(math.copysign(1, length.gain))
        is_telling = not agreeing.exceeds(CLEAR) and agreeing.at_most(LIKELY) > 0
        return "length" if is_telling and (abs(length.gain) > CLEAR * length.error or not totals.squares) else "reward"


class ScoreCurve:
    def __init__(self, origin: int, score_by: Measure, ratings: Ratings | None = None) -> None:
        """`origin` is the step at which the task began. With `ratings`, they take the place of `score_by`."""
        self.origin, self.score_by, self.ratings = origin, score_by, ratings
        self.periods: list[Period] = []
        self.whole = Period(origin, origin)
        self.starts: list[Period] = []  # The first 10 episodes, the first 20, the first 40 and so on. None changes.
        self._merge_at = _MERGE_EVERY
        self._shared_variances: dict[Measure, float] = {}

    @property
    def end(self) -> int:
        return self.whole.last

    def add(self, period: Period) -> None:
        """Episodes that began together stay in one period. One from another team or worker may come a little late."""
        period = period._replace(first=max(period.first, self.end), last=max(period.last, self.end))
        self._shared_variances.clear()
        if self.periods and (self.periods[-1].episodes < _PERIOD_EPISODES or period.first == self.end):
            self.periods[-1] = self.periods[-1].join(period)
        else:
            wanted = 2 * self.starts[-1].episodes if self.starts else FEWEST_EPISODES
            if self.whole.episodes >= wanted and (wanted <= _LONGEST_START or not self.starts):
                self.starts.append(self.whole)
            self.periods.append(period)
        self.whole = self.whole.join(period)
        if len(self.periods) >= self._merge_at:
            self._merge()

    def after(self, step: float, until: float = math.inf) -> Period:
        return _joined(each for each in self.periods if step < each.first <= until)

    def last(self, episodes: int, since: float = math.inf, until: float = math.inf) -> Period:
        """The latest so many episodes up to one step, and all that began after another."""
        joined = Period()
        for each in reversed(self.periods):
            if joined.episodes >= episodes and each.first <= since:
                break
            joined = joined.join(each) if each.first <= until else joined
        return joined

    @property
    def latest(self) -> Period:
        return self.last(min(_LATEST_EPISODES, self.whole.episodes // 3), self._step_at(1 - _LATEST_SHARE))

    def measure_of(self, new: Period, old: Period) -> Measure:
        if self.ratings:
            return "rating"
        return new.telling_measure(old) if self.score_by == "reward" else self.score_by

    def value(self, period: Period, measure: Measure) -> float:
        if self.ratings and measure == "rating":
            return self.ratings.at(self._rated_step(period))
        return float(getattr(period, measure).mean)

    def compare(self, new: Period, old: Period, measure: Measure | None = None) -> Comparison:
        measure = measure or self.measure_of(new, old)
        if self.ratings and measure == "rating":
            return self.ratings.compare(self._rated_step(new), self._rated_step(old))
        gain, error = new.compare(old, measure)
        return Comparison(gain, math.sqrt(error**2 + self._shared_variance(measure) * _sharing(new, old)))

    def start_beaten_by(self, period: Period, errors: float = CLEAR) -> tuple[Period, Measure] | None:
        """The shortest start that it beats. A short start is the truest, and a long one shows a small gain."""
        for start in (each for each in self.starts if each.last < period.first):
            for measure in self._measures(period, start):
                if self.compare(period, start, measure).exceeds(errors):
                    return start, measure
        return None

    @property
    def is_rising(self) -> bool:
        """Whether the score or the success rate rises in the last window, or may still keep an earlier one's pace.

        Paces are compared, and not shares of the whole gain, so that a large early gain hides no slow later one.
        """
        windows = [self._thirds(share) for share in _WINDOWS]
        newest, before = self.after(self._step_at(0.95)), self.after(self._step_at(_WINDOWS[-1]), self._step_at(0.95))
        for measure in self._measures(*windows[-1]):
            small = self._small_gain(windows[-1][0], measure)
            gains = [self.compare(new, old, measure) for new, old in windows]
            if gains[-1].exceeds(_RISE, small) or self.compare(newest, before, measure).exceeds(CLEAR, small):
                return True
            paces = [gain.scaled(1 / (1 - share)) for gain, share in zip(gains, _WINDOWS, strict=True)]
            for index, (pace, errors) in enumerate(zip(paces, _EARLIER_RISES, strict=False)):
                goes_on = pace.exceeds(errors, small / (1 - _WINDOWS[-1])) and paces[index + 1].exceeds(LIKELY)
                if goes_on and all(later.at_most(_RULED_OUT) >= pace.gain for later in paces[index + 1 :]):
                    return True
        return False

    @property
    def is_flat(self) -> bool:
        new, old = self._thirds(_WINDOWS[-1])
        is_falling = self.compare(old, new).exceeds(CLEAR, self._small_gain(old, self.measure_of(old, new)))
        return min(new.episodes, old.episodes) >= FEWEST_EPISODES and not is_falling and not self.is_rising

    @property
    def is_rising_now(self) -> bool:
        return self.is_rising and not self.has_settled

    @property
    def is_uneven(self) -> bool:
        """Whether some of the latest episodes go much better than others, so that there may be more to gain."""
        new, old = self._thirds(0.0)
        measure = self.measure_of(new, old)
        scores = getattr(new, "reward" if measure == "rating" else measure)
        return bool(scores.variance > (_ALIKE * scores.mean) ** 2)

    @property
    def has_stalled(self) -> bool:
        """Whether the last third of the steps shows no clear gain over the one before."""
        new, old = self.after(self._step_at(2 / 3)), self.after(self._step_at(1 / 3), self._step_at(2 / 3))
        return bool(new.episodes and old.episodes) and not self.compare(new, old).exceeds(CLEAR)

    @property
    def has_settled(self) -> bool:
        """Whether the last quarter is sure to gain at under a third of the last window's pace."""
        (new, old), earlier = self._thirds(0.75), self._thirds(_WINDOWS[-1])
        paces = ((self.compare(new, old, each), self.compare(*earlier, each)) for each in self._measures(*earlier))
        return all(late.at_most(LIKELY) / 0.25 < early.gain / (1 - _WINDOWS[-1]) / 3 for late, early in paces)

    def _measures(self, new: Period, old: Period) -> list[Measure]:
        measure = self.measure_of(new, old)
        return [measure, "success"] if measure in ("reward", "length") and new.success.episodes else [measure]

    def _small_gain(self, period: Period, measure: Measure) -> float:
        if measure == "rating":
            return 0.0
        scores = getattr(period, measure)
        return float(min(_SMALL_SHARE_OF_LEVEL * abs(scores.mean), _SMALL_SHARE_OF_NOISE * math.sqrt(scores.variance)))

    def _rated_step(self, period: Period) -> float:
        """The start is the first snapshot itself, which has played many games."""
        return self.origin if period in self.starts else (period.first + period.last) / 2

    def _step_at(self, share: float) -> float:
        return self.origin + share * (self.end - self.origin)

    def _thirds(self, share: float) -> tuple[Period, Period]:
        """The last and the first third of the steps from this share on. They tell nearly as much as a fitted line."""
        low, third = self._step_at(share), (self.end - self._step_at(share)) / 3
        return self.after(self.end - third), self.after(low - 1, low + third)

    def _shared_variance(self, measure: Measure) -> float:
        """Of the luck that episodes share when they begin together, which no number of agents averages out.

        It shows in how far each period lies from its two neighbours. The median of that is not moved by a collapse.
        """
        if len(periods := self.periods) < _FEWEST_PERIODS:
            return math.inf
        if not any(getattr(each, measure).squares for each in periods):  # All of their luck is shared.
            return float(getattr(self.whole, measure).variance)
        if measure not in self._shared_variances:
            excesses, by_chance = [], 1 + 5 / math.sqrt(len(periods))  # Two standard errors of such a median.
            for before, own, after in zip(periods, periods[1:], periods[2:], strict=False):
                gap, error = own.compare(around := before.join(after), measure)
                excesses.append((gap**2 / _MEDIAN_SQUARE - by_chance * error**2) / _sharing(own, around))
            self._shared_variances[measure] = max(median_high(excesses), 0)
        return self._shared_variances[measure]

    def _merge(self) -> None:
        merged = self.periods[:1]
        for each in self.periods[1:]:
            first = merged[-1].first
            if each.last - first < _PERIOD_SHARE * min(first - self.origin, self.end - each.last):
                merged[-1] = merged[-1].join(each)
            else:
                merged.append(each)
        self.periods, self._merge_at = merged, len(merged) + _MERGE_EVERY


def _sharing(*periods: Period) -> float:
    """The share of the shared variance that is left in the difference of their means."""
    return sum(max(each.pairs, 1) / max(each.episodes, 1) ** 2 for each in periods)


def _joined(periods: Iterable[Period]) -> Period:
    return reduce(Period.join, periods, Period())
