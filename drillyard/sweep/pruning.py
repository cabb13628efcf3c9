"""Whether a trial is so far behind the others that it should stop."""

from collections.abc import Iterable
from statistics import fmean

import numpy as np

from drillyard.sweep import metrics
from drillyard.sweep.settings import PruningSettings
from drillyard.sweep.trial import Curve, Trial


def curves_until(trial: Trial, step: int) -> dict[int, Curve]:
    """Of the seeds that have got that far. One that stopped early by its own rules stands at its last score."""
    reached = {seed: run.curve for seed, run in trial.seeds.items() if run.is_finished or run.steps >= step}
    return {seed: cut for seed, curve in reached.items() if (cut := [point for point in curve if point[0] <= step])}


def score_at(trial: Trial, step: int) -> float | None:
    curves = curves_until(trial, step)
    return fmean(map(metrics.score, curves.values())) if curves else None


def is_poor(trial: Trial, step: int, trials: Iterable[Trial], settings: PruningSettings) -> bool:
    """Pruned trials count among the others, or the bar would rise until it stopped good ones. A tie goes on."""
    scores = [score_at(other, step) for other in trials if other is not trial and other.status != "failed"]
    own, others = score_at(trial, step), [score for score in scores if score is not None]
    if own is None or len(others) < settings.min_trials:
        return False
    return own < float(np.quantile(others, 1 - settings.keep))
