"""Whether a trial is so far behind the others that it should stop."""

from collections.abc import Iterable

import numpy as np

from drillyard.sweep import metrics
from drillyard.sweep.settings import PruningSettings
from drillyard.sweep.trial import SeedRecord, Trial

_LESSON_LEAD = 1e30  # What being further in the curriculum is worth. Finite, since quantiles interpolate.


def records_until(trial: Trial, step: int) -> dict[int, SeedRecord]:
    """Of the seeds that have got that far. One that stopped early by its own rules stands at its last score."""
    reached = {seed: run.until(step) for seed, run in trial.seeds.items() if run.is_finished or run.steps >= step}
    return {seed: run for seed, run in reached.items() if run.curve}


def standing_at(trial: Trial, step: int) -> metrics.TrialScore | None:
    records = records_until(trial, step)
    return metrics.standing(trial, records.values()) if records else None


def is_poor(trial: Trial, step: int, trials: Iterable[Trial], settings: PruningSettings) -> bool:
    """Pruned trials count among the others, or the bar would rise until it stopped good ones. A tie goes on."""
    standings = [standing_at(other, step) for other in trials if other is not trial and other.status != "failed"]
    own, others = standing_at(trial, step), list(filter(None, standings))
    if own is None or len(others) < settings.min_trials:
        return False
    leads = [np.sign(other.lesson - own.lesson) * _LESSON_LEAD or other.score - own.score for other in others]
    return bool(np.quantile(leads, 1 - settings.keep) > 0)
