import numpy as np
import pytest
from scipy import stats

from drillyard.evaluation import intervals
from drillyard.evaluation.comparison import compare_scores

SCORES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: rng.exponential(size=shape),
    "solved or not": lambda rng, shape: rng.integers(2, size=shape) + rng.normal(0, 0.05, shape),
}


def winner_rate(kind, count, trials, gain=0.0):
    """The share of trials in which two policies' scores are told apart, and with `gain` the right way round."""
    pairs = SCORES[kind](np.random.default_rng(count), (trials, 2, count)) + np.array([[0], [gain]])
    return np.mean([intervals.p_value(a, b) < 0.05 and (not gain or b.mean() > a.mean()) for a, b in pairs])


@pytest.mark.parametrize("kind", SCORES)
@pytest.mark.parametrize("count", [3, 4, 5, 30])
def test_equal_policies_get_a_winner_in_about_one_trial_in_twenty_or_fewer(kind, count):
    assert winner_rate(kind, count, 2000) < 0.07


def test_a_gain_of_one_deviation_is_found_in_30_episodes_nine_times_in_ten():
    assert winner_rate("normal", 30, 1000, gain=1) > 0.9


def test_the_verdict_is_that_of_the_test():
    pairs = np.random.default_rng(0).normal(size=(30, 2, 3)) + np.array([[0], [2]])
    expected = ["b" if stats.ttest_ind(a, b, equal_var=False).pvalue < 0.05 else None for a, b in pairs]
    assert [compare_scores("ab", pair, True).better for pair in pairs] == expected
    assert set(expected) == {"b", None}


def test_the_test_is_welchs():
    first, second = np.array([1.0, 4, 2, 8]), np.array([5.0, 6, 9, 7, 6.5, 7])
    assert intervals.p_value(first, second) == pytest.approx(stats.ttest_ind(first, second, equal_var=False).pvalue)


def test_equal_opponents_are_not_told_apart_although_each_win_is_the_others_loss():
    games = np.random.default_rng(0).choice([-1.0, 1.0], (1000, 30))
    assert np.mean([intervals.p_value(each, -each, are_opponents=True) < 0.05 for each in games]) < 0.06
    assert np.mean([intervals.p_value(each, -each) < 0.05 for each in games]) > 0.08


def test_a_lone_run_against_a_group_holds_the_level():
    trials = np.random.default_rng(0).normal(size=(2000, 4))
    assert np.mean([intervals.p_value(each[:1], each[1:]) < 0.05 for each in trials]) < 0.065


def test_scores_that_never_vary_count_only_from_three_on():
    assert [intervals.p_value(np.zeros(count), np.ones(count)) for count in (1, 2, 3)] == [1, 1, 0]
    assert intervals.p_value(np.ones(9), np.ones(9) + 1e-8) == 1


def test_the_bootstrap_interval_of_three_runs_covers_the_mean():
    trials = np.random.default_rng(0).normal(size=(200, 3))
    bounds = np.array([intervals.bootstrap_interval(each, np.mean, 0) for each in trials])
    assert np.mean((bounds[:, 0] < 0) & (bounds[:, 1] > 0)) > 0.9


def test_the_figures_of_a_worked_example():
    assert intervals.interquartile_mean(np.array([100.0, 1, 2, 3, 4, 5, 6, -100])) == 3.5
    assert intervals.probability_of_improvement(np.array([1.0, 3]), np.array([1.0, 2])) == 0.625
    assert intervals.mean_interval(np.array([1.0, 2, 3])) == pytest.approx((-0.484, 4.484), abs=1e-3)
    assert intervals.mean_interval(np.ones(1)) is None


def test_the_best_of_three_must_beat_both_others():
    noise = np.random.default_rng(0).normal(size=(3, 30))
    result = compare_scores("abc", noise + np.array([[3], [3], [0]]), False)
    assert result.better is None
    assert [each.is_worse for each in result.policies] == [False, False, True]
    assert compare_scores("abc", noise + np.array([[0], [3], [0]]), False).better == "b"
