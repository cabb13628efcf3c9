"""The numbers that sum up one learning curve. Each point stands for the steps since the one before it."""

from collections.abc import Collection
from statistics import fmean
from typing import NamedTuple

import numpy as np

from drillyard.report.groups import final_mean
from drillyard.sweep.trial import Curve, SeedRecord, Trial


class TrialScore(NamedTuple):
    """Higher is better. Scores of different lessons do not compare, so the lesson comes first."""

    lesson: float  # Counted back from the last, which is 0, since trials may have curricula of different lengths.
    score: float


def trial_score(trial: Trial, records: Collection[SeedRecord]) -> TrialScore:
    """The mean over the seeds."""
    return TrialScore(fmean(map(lesson, records)) - trial.lessons, fmean(score(in_last_lesson(run)) for run in records))


def lesson(record: SeedRecord) -> float:
    """The lessons passed. The summary in which one ends still holds its scores, so until the next it counts half."""
    return sum(1 if step < record.steps else 0.5 if step == record.steps else 0 for step in record.lesson_steps)


def lesson_start(record: SeedRecord) -> int:
    """Of the last lesson that has a point of its own."""
    return max((step for step in record.lesson_steps if step < record.steps), default=0)


def in_last_lesson(record: SeedRecord) -> Curve:
    start = lesson_start(record)
    return [point for point in record.curve if point[0] > start]


def score(curve: Curve) -> float:
    """The mean over the last tenth of the steps, as in a report."""
    steps, values = np.transpose(curve)
    return final_mean(steps, values)


def efficiency(curve: Curve, horizon: int) -> float:
    """The mean over `horizon` steps. A run that stopped sooner keeps its score, so stopping early costs nothing."""
    steps, values = np.transpose(curve)
    return float((np.diff(steps, prepend=0) @ values + (horizon - steps[-1]) * score(curve)) / horizon)


def stability(curve: Curve, start: int = 0) -> float:
    """1 less the mean shortfall from the best value so far, as a share of the curve's range.

    It does not change when rewards are shifted or scaled, so it needs no score of a random policy to measure from.
    """
    steps, values = np.transpose(curve)
    shortfall = np.average(np.maximum.accumulate(values) - values, weights=np.diff(steps, prepend=start))
    return float(1 - shortfall / np.ptp(values)) if shortfall else 1.0
