import math
from statistics import median

import pytest

from drillyard.sweep.plan import SweepSettings
from drillyard.sweep.sampling import create_sampler, planned_values
from drillyard.sweep.trial import SeedRecord, Trial

KINDS = {
    "log": {"log": [1e-6, 1e-2]},
    "uniform": {"uniform": [2, 4]},
    "int": {"int": [1, 3]},
    "choice": {"choice": [None, [8, 4], {"size": 2}]},
}


def search(objective, **keys):
    """`objective` gives a score, or None for a failure."""
    settings, trials = SweepSettings.model_validate(keys), []
    for number in range(settings.trial_count):
        values = create_sampler(settings)(number, trials)  # A new one each time, as after a restart.
        if (score := objective(values)) is None:
            trials.append(Trial(number=number, values=values, status="failed"))
        else:
            seeds = {1: SeedRecord(curve=[(1, score)], is_finished=True)}
            trials.append(Trial(number=number, values=values, status="finished", seeds=seeds))
    return [trial.values for trial in trials]


def test_a_grid_has_every_combination_once():
    settings = SweepSettings(search={"a": {"choice": ["x", "y"]}, "b": {"int": [1, 3]}})
    assert [f"{each['a']}{each['b']}" for each in planned_values(settings)] == ["x1", "x2", "x3", "y1", "y2", "y3"]


def test_random_draws_fill_each_kind_of_range():
    drawn = planned_values(SweepSettings(search=KINDS, method="random", trials=400))
    assert median(math.log10(each["log"]) for each in drawn) == pytest.approx(-4, abs=0.3)
    assert median(each["uniform"] for each in drawn) == pytest.approx(3, abs=0.15)
    assert all(1e-6 <= each["log"] <= 1e-2 and 2 <= each["uniform"] <= 4 for each in drawn)
    assert {each["int"] for each in drawn} == {1, 2, 3}
    assert len({str(each["choice"]) for each in drawn}) == 3


@pytest.mark.parametrize("method", ["random", "optuna"])
def test_sampling_is_seeded_and_more_trials_extend_the_same_ones(method):
    if method == "optuna":
        pytest.importorskip("optuna")

    def draw(trials, **keys):
        return search(lambda values: values["uniform"], search=KINDS, method=method, trials=trials, **keys)

    assert draw(10)[:8] == draw(8) != draw(8, sampling_seed=1)


@pytest.mark.parametrize("method", ["random", "optuna"])
def test_no_values_are_tried_twice(method):
    if method == "optuna":
        pytest.importorskip("optuna")
    tried = search(lambda values: values["n"], search={"n": {"int": [1, 12]}}, method=method, trials=12)
    assert sorted(each["n"] for each in tried) == list(range(1, 13))


def test_optuna_closes_in_on_the_peak_and_keeps_away_from_failures():
    pytest.importorskip("optuna")

    def late_distances(method):
        def objective(values):
            return None if values["x"] > 60 else -abs(values["x"] - 20)

        tried = search(objective, search={"x": {"uniform": [0, 100]}}, method=method, trials=36)
        return [abs(each["x"] - 20) for each in tried[16:]]

    guided, blind = late_distances("optuna"), late_distances("random")
    assert median(guided) < median(blind) / 2
    assert sum(distance > 40 for distance in guided) <= 3
