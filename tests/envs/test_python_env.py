"""The samplers that stand in for Unity's in Python environments."""

import numpy as np
import pytest

from drillyard.envs.python_env import ParameterDraws
from tests.envs.driving import sampler


def draws(kind, copy=0, **values):
    source = ParameterDraws({"x": sampler(kind, **values)}, copy)
    return np.array([source.draw()["x"] for _ in range(1000)])


def test_a_gaussian_has_its_mean_and_deviation():
    values = draws("gaussian", mean=5, st_dev=2)
    assert (values.mean(), values.std()) == pytest.approx((5, 2), abs=0.2)


def test_intervals_are_chosen_in_proportion_to_their_width():
    values = draws("multirangeuniform", intervals=[[0, 1], [10, 13]])
    counts, _ = np.histogram(values, [0, 1, 10, 13])
    assert counts.tolist() == pytest.approx([250, 0, 750], rel=0.2)


def test_intervals_without_width_are_a_choice_of_values():
    assert set(draws("multirangeuniform", intervals=[[1, 1], [4, 4]])) == {1, 4}


def test_draws_depend_on_the_samplers_seed_and_on_the_copy():
    first = draws("uniform", seed=1)
    assert np.array_equal(first, draws("uniform", seed=1))
    assert not set(first) & {*draws("uniform", seed=2), *draws("uniform", copy=1, seed=1)}
