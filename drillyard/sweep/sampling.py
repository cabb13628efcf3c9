"""Chooses each trial's values. A choice depends only on the sweep file and on the results so far."""

from collections.abc import Callable, Collection
from itertools import product

import numpy as np

from drillyard.sweep.optuna_sampling import ask_optuna
from drillyard.sweep.settings import SweepSettings
from drillyard.sweep.trial import Trial, Values

Sampler = Callable[[int, Collection[Trial]], Values]  # From a trial's number and the trials so far.


def planned_values(settings: SweepSettings) -> list[Values]:
    """Those that are known before anything trains: all, or with Optuna none."""
    if settings.method == "grid":
        combinations = product(*(values.all_values() for values in settings.search.values()))
        return [dict(zip(settings.search, combination, strict=True)) for combination in combinations]
    planned: list[Values] = []
    for number in range(settings.trial_count if settings.method == "random" else 0):
        planned.append(_draw_untried(settings, _generator(settings, number), planned))
    return planned


def create_sampler(settings: SweepSettings) -> Sampler:
    if planned := planned_values(settings):
        return lambda number, _: planned[number]

    def ask(number: int, trials: Collection[Trial]) -> Values:
        rng, tried = _generator(settings, number), [trial.values for trial in trials]
        values = ask_optuna(settings.search, trials, seed=int(rng.integers(2**32)))
        return _draw_untried(settings, rng, tried) if values in tried else values

    return ask


def _generator(settings: SweepSettings, number: int) -> np.random.Generator:
    """One for each trial, so that a restart has no state to recover."""
    return np.random.default_rng([settings.sampling_seed, number])


def _draw_untried(settings: SweepSettings, rng: np.random.Generator, tried: Collection[Values]) -> Values:
    """The same values with the same seeds would only repeat a trial. The settings ensure that some are left."""
    while True:
        if (drawn := {path: values.at(rng.random()) for path, values in settings.search.items()}) not in tried:
            return drawn
