"""Chooses each trial's values. A choice depends only on the sweep file and on the results so far."""

import warnings
from collections.abc import Callable, Collection, Mapping
from itertools import product
from typing import Any

import numpy as np

from drillyard.errors import InputError
from drillyard.sweep.plan import SearchRange, SweepSettings
from drillyard.sweep.ranking import counted_records, trial_score
from drillyard.sweep.trial import Trial, Values

Sampler = Callable[[int, Collection[Trial]], Values]  # From a trial's number and the trials so far.
_RANDOM_TRIALS = 6  # Optuna's own 10 would be most of what a sweep of slow runs can afford.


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


def import_optuna() -> Any:
    try:
        import optuna
    except ImportError as error:
        raise InputError(
            f"method: optuna needs Optuna ({error}). Install Drillyard with its `optuna` extra, or use method: random."
        ) from error
    return optuna


def ask_optuna(search: Mapping[str, SearchRange], trials: Collection[Trial], seed: int) -> Values:
    """The study is rebuilt from the trials' records each time, and never stored."""
    optuna = import_optuna()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    distributions = {path: _distribution(values) for path, values in search.items()}
    ended = (trial for trial in trials if trial.status in ("finished", "pruned"))
    scores = {trial.number: trial_score(trial, counted_records(trial).values()) for trial in ended}
    # TPE reads only the order of the values, so a trial's place stands for its lesson and its score.
    places = {number: sum(other < own for other in scores.values()) for number, own in scores.items()}
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        # constant_liar counts running trials as poor, so that parallel trials do not crowd one spot.
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS, constant_liar=True)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for trial in sorted(trials, key=lambda trial: trial.number):
            params = {path: _encode(search[path], value) for path, value in trial.values.items()}
            outcome = _outcome(trial, places.get(trial.number))
            study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, **outcome))
        asked = study.ask(distributions).params
    return {path: values.choice[asked[path]] if values.choice else asked[path] for path, values in search.items()}


def _distribution(values: SearchRange) -> Any:
    kinds = import_optuna().distributions
    if values.choice:  # By position, because Optuna takes no lists or blocks as choices.
        return kinds.CategoricalDistribution(range(len(values.choice)))
    if values.int:
        return kinds.IntDistribution(*values.int)
    return kinds.FloatDistribution(*values.ends, log=bool(values.log))


def _encode(values: SearchRange, value: Any) -> Any:
    return values.choice.index(value) if values.choice else value


def _outcome(trial: Trial, place: int | None) -> dict[str, Any]:
    states = import_optuna().trial.TrialState
    if trial.status == "unfinished":
        return {"state": states.RUNNING}
    if trial.status == "failed":  # Optuna ignores a failed trial, and would go back there. This ranks it last.
        return {"state": states.PRUNED}
    if trial.pruned_at:
        return {"state": states.PRUNED, "intermediate_values": {trial.pruned_at: place}}
    return {"state": states.COMPLETE, "value": place}
