"""Intervals and tests for scores. They hold their level for as few as three runs, which a plain bootstrap does not."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

LEVEL = 0.95
_FEWEST_CONSTANT = 3  # With fewer, scores that happen to be equal say nothing about their spread.

Interval = tuple[float, float]


def mean_interval(scores: np.ndarray) -> Interval | None:
    """Student's. None for a single score."""
    if len(scores) < 2:
        return None
    low, high = scores.mean() + stats.sem(scores) * np.array(stats.t.interval(LEVEL, len(scores) - 1))
    return float(low), float(high)


def interquartile_mean(scores: np.ndarray, axis: int = -1) -> np.ndarray:
    """The mean without the lowest and the highest quarter (Agarwal et al. 2021, arXiv:2108.13264)."""
    return stats.trim_mean(scores, 0.25, axis=axis)


def bootstrap_interval(scores: np.ndarray, statistic: Callable[..., Any], seed: int) -> Interval | None:
    """The percentile interval, widened by the factor by which Student's interval exceeds the bootstrap's for a mean."""
    if (count := len(scores)) < 2:
        return None
    bootstrap = stats.bootstrap(
        [scores], statistic, n_resamples=2000, batch=100, confidence_level=LEVEL, method="percentile", rng=seed
    )
    upper = (1 + LEVEL) / 2
    widening = stats.t.ppf(upper, count - 1) / stats.norm.ppf(upper) * math.sqrt(count / (count - 1))
    centre = statistic(scores)
    low, high = centre + widening * (np.array(bootstrap.confidence_interval) - centre)
    return float(low), float(high)


def probability_of_improvement(first: np.ndarray, second: np.ndarray) -> float:
    """That a score of the first is above one of the second, with ties counting half: Mann-Whitney's U per pair."""
    return float(stats.mannwhitneyu(first, second, method="asymptotic").statistic / (len(first) * len(second)))


def p_value(first: np.ndarray, second: np.ndarray, are_opponents: bool = False) -> float:
    """Two-sided, for equal means, by Welch's test.

    Opponents' scores rise and fall against each other, so for them the standard errors are added, which holds for any
    correlation. A lone run is taken to vary as the other side's runs do, which is Student's pooled test.
    """
    fewer, more = sorted(map(_moments, (first, second)), key=lambda moments: moments.size)
    summed_error = fewer.std / math.sqrt(fewer.size) + more.std / math.sqrt(more.size)
    difference = abs(fewer.mean - more.mean)
    rounding = 1e-6 * max(np.abs(first).max(), np.abs(second).max())
    if summed_error <= rounding:
        return 0.0 if difference > rounding and fewer.size >= _FEWEST_CONSTANT else 1.0
    if are_opponents and fewer.size > 1:
        return float(2 * stats.t.sf(difference / summed_error, fewer.size - 1))
    return float(stats.ttest_ind_from_stats(*fewer, *more, equal_var=fewer.size == 1).pvalue)


class _SampleSummary(NamedTuple):
    mean: float
    std: float
    size: int


def _moments(scores: np.ndarray) -> _SampleSummary:
    return _SampleSummary(scores.mean(), scores.std(ddof=1) if len(scores) > 1 else 0.0, len(scores))


def describe_interval(interval: Interval | None) -> str:
    return "unknown" if interval is None else f"{interval[0]:.3f} to {interval[1]:.3f}"
