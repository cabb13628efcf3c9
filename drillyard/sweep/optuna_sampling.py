"""Asks Optuna for the next trial. Its study is rebuilt from the trials' records each time, and never stored."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any

from drillyard.errors import InputError
from drillyard.sweep import metrics
from drillyard.sweep.ranking import counted_records
from drillyard.sweep.settings import Range
from drillyard.sweep.trial import Trial, Values

_RANDOM_TRIALS = 6  # Optuna's own 10 would be most of what a sweep of slow runs can afford.


def import_optuna() -> Any:
    try:
        import optuna
    except ImportError as error:
        raise InputError(
            f"method: optuna needs Optuna ({error}). Install Drillyard with its `optuna` extra, or use method: random."
        ) from error
    return optuna


def ask_optuna(search: Mapping[str, Range], trials: Collection[Trial], seed: int) -> Values:
    optuna = import_optuna()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    distributions = {path: _distribution(values) for path, values in search.items()}
    ended = (trial for trial in trials if trial.status in ("finished", "pruned"))
    standings = {trial.number: metrics.standing(trial, counted_records(trial).values()) for trial in ended}
    # TPE reads only the order of the values, so a trial's place stands for its lesson and its score.
    places = {number: sum(other < own for other in standings.values()) for number, own in standings.items()}
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        # The liar counts running trials as poor, so that parallel trials do not crowd one spot.
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS, constant_liar=True)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for trial in sorted(trials, key=lambda trial: trial.number):
            params = {path: _encode(search[path], value) for path, value in trial.values.items()}
            outcome = _outcome(trial, places.get(trial.number))
            study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, **outcome))
        asked = study.ask(distributions).params
    return {path: values.choice[asked[path]] if values.choice else asked[path] for path, values in search.items()}


def _distribution(values: Range) -> Any:
    kinds = import_optuna().distributions
    if values.choice:  # By position, because Optuna takes no lists or blocks as choices.
        return kinds.CategoricalDistribution(range(len(values.choice)))
    if values.int:
        return kinds.IntDistribution(*values.int)
    return kinds.FloatDistribution(*values.ends, log=bool(values.log))


def _encode(values: Range, value: Any) -> Any:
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
