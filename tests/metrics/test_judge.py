"""A few runs of each family. benchmarks/judge.py measures 200."""

import pytest

from tests.metrics.simulation import FAMILIES, simulate


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("family", FAMILIES)
def test_the_verdict_the_stop_and_the_model_are_right(family, seed):
    assert [mistake for mistake, is_made in simulate(family, seed).items() if is_made] == []
