"""Intervals and tests for scores. They hold their level for as few as three runs, which a plain bootstrap does not."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

LEVEL = 0.95
_RESAMPLES = 2000
_FEWEST_CONSTANT = 3  # With fewer, scores that happen to be equal say nothing about their spread.

Interval = tuple[float, float]


def standard_error(scores: np.ndarray) -> float:
    return float(scores.std(ddof=1) / math.sqrt(len(scores)))


def mean_interval(scores: np.ndarray) -> Interval | None:
    """Student's. None for a single score."""
    if len(scores) < 2:
        return None
    radius = special.stdtrit(len(scores) - 1, (1 + LEVEL) / 2) * standard_error(scores)
    return float(scores.mean() - radius), float(scores.mean() + radius)


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Of the last axis, without its lowest and highest quarter (Agarwal et al. 2021, arXiv:2108.13264)."""
    cut = scores.shape[-1] // 4
    return np.asarray(np.sort(scores)[..., cut : scores.shape[-1] - cut].mean(-1))


def bootstrap_interval(scores: np.ndarray, statistic: Callable[[np.ndarray], np.ndarray], seed: int) -> Interval | None:
    """The percentile interval, widened by the factor by which Student's interval exceeds the bootstrap's for a mean."""
    if (count := len(scores)) < 2:
        return None
    rng, centre = np.random.default_rng(seed), statistic(scores)
    estimates = np.concatenate([statistic(rng.choice(scores, (_RESAMPLES // 20, count))) for _ in range(20)])
    upper = (1 + LEVEL) / 2
    widening = special.stdtrit(count - 1, upper) / special.ndtri(upper) * math.sqrt(count / (count - 1))
    low, high = centre + widening * (np.quantile(estimates, [1 - upper, upper]) - centre)
    return float(low), float(high)


def probability_of_improvement(first: np.ndarray, second: np.ndarray) -> float:
    """That a score of the first is above one of the second, with ties counting half."""
    ordered = np.sort(second)
    return float((np.searchsorted(ordered, first) + np.searchsorted(ordered, first, "right")).mean() / 2 / len(second))


def p_value(first: np.ndarray, second: np.ndarray, are_opponents: bool = False) -> float:
    """Two-sided, for equal means, by Welch's test.

    Opponents' scores rise and fall against each other, so for them the errors are added, which holds for any
    correlation. A lone run is taken to vary as the other side's runs do.
    """
    fewer, more = sorted((first, second), key=len)
    if len(more) < 2:
        return 1.0
    if len(fewer) == 1:
        error, freedom = standard_error(more) * math.sqrt(len(more) + 1), len(more) - 1.0
    elif are_opponents:
        error, freedom = standard_error(fewer) + standard_error(more), len(fewer) - 1.0
    else:
        variances = [standard_error(scores) ** 2 for scores in (fewer, more)]
        spread = sum(variance**2 / (len(scores) - 1) for variance, scores in zip(variances, (fewer, more), strict=True))
        error, freedom = math.sqrt(sum(variances)), sum(variances) ** 2 / spread if spread else 1.0
    difference, rounding = abs(first.mean() - second.mean()), 1e-6 * max(np.abs(first).max(), np.abs(second).max())
    if error <= rounding:
        return 0.0 if difference > rounding and len(fewer) >= _FEWEST_CONSTANT else 1.0
    return float(2 * special.stdtr(freedom, -difference / error))
