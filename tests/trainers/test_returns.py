import numpy as np
import pytest

from drillyard.trainers.returns import explained_variance, lambda_returns


def advantages(rewards, values, discounts, links, lambd, cuts=False):
    return lambda_returns(*map(np.array, (rewards, values, discounts, links, cuts)), lambd) - values


def test_advantages_match_a_worked_example():
    # The deltas are 1 + 0.9 x 2 - 1 = 1.8 and 2 + 0.9 x 10 - 2 = 9.
    assert advantages([1, 2, 0], [1, 2, 10], [0.9] * 3, [1, 2, -1], 0.5) == pytest.approx([1.8 + 0.45 * 9, 9, 0])


def test_a_discount_of_zero_leaves_out_the_last_value():
    assert advantages([1, 2, 0], [1, 2, 10], [0.9, 0, 0.9], [1, 2, -1], 0.5) == pytest.approx([1.8, 0, 0])


def test_a_cut_bootstraps_and_ends_the_trace():
    result = advantages([1, 2, 0], [1, 2, 10], [0.9] * 3, [1, 2, -1], 0.5, cuts=[True, False, False])
    assert result == pytest.approx([1.8, 9, 0])


def test_interleaved_agents_do_not_leak_into_each_other():
    result = advantages([1, 100, 1, 0, 0], [0] * 5, [0.5] * 5, [2, 3, 4, -1, -1], 1.0)
    assert result == pytest.approx([1.5, 100, 1, 0, 0])


def test_with_lambda_one_the_return_does_not_depend_on_the_values_along_the_way():
    rng = np.random.default_rng(0)
    rewards, values = rng.normal(size=(2, 1001))
    result = advantages(rewards, values, [0.99] * 1001, [*range(1, 1001), -1], 1.0)
    assert result[0] + values[0] == pytest.approx(rewards[:-1] @ 0.99 ** np.arange(1000) + 0.99**1000 * values[-1])


def test_explained_variance_is_one_for_exact_values_and_zero_for_a_constant():
    returns = np.array([1.0, 2, 6])
    assert explained_variance(returns, returns) == 1
    assert explained_variance(np.full(3, 5.0), returns) == pytest.approx(0)
