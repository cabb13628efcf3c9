"""The numbers that sum up one learning curve. Each point stands for the steps since the one before it."""

import numpy as np

from drillyard.analysis.report.summary import final_mean
from drillyard.sweep.trial import Curve


def score(curve: Curve) -> float:
    """The mean over the last tenth of the steps, as in a report."""
    steps, values = np.transpose(curve)
    return final_mean(steps, values)


def efficiency(curve: Curve, horizon: int) -> float:
    """The mean over `horizon` steps. A run that stopped sooner keeps its score, so stopping early costs nothing."""
    steps, values = np.transpose(curve)
    return float((np.diff(steps, prepend=0) @ values + (horizon - steps[-1]) * score(curve)) / horizon)


def stability(curve: Curve) -> float:
    """1 less the mean shortfall from the best value so far, as a share of the curve's range.

    It does not change when rewards are shifted or scaled, so it needs no score of a random policy to measure from.
    """
    steps, values = np.transpose(curve)
    shortfall = np.average(np.maximum.accumulate(values) - values, weights=np.diff(steps, prepend=0))
    return float(1 - shortfall / np.ptp(values)) if shortfall else 1.0
