import numpy as np
import pytest

from drillyard.experience.chunk import layout_of
from drillyard.experience.table import Table
from tests.helpers import ONE_NUMBER, feed, make_collector, make_optimizer, random_reports, transitions_in

LAYOUT = layout_of(ONE_NUMBER, 0)


@pytest.mark.parametrize("seed", range(8))
def test_any_cutting_into_chunks_gives_the_same_transitions_and_stores_each_observation_once(seed):
    rng, table, expected = np.random.default_rng(seed), Table(LAYOUT, 8), []
    collector = make_collector(make_optimizer(ONE_NUMBER))
    for rows, finished in random_reports(rng, 80):
        feed(collector, rows)
        expected += finished
        if rng.random() < 0.4:
            chunk = collector.flush()
            table.make_room(len(chunk))
            table.add(chunk)
            assert transitions_in(table.filled()) == sorted(expected)
    assert len(np.unique(table.filled()["obs_0"])) == len(table) > 100


@pytest.mark.parametrize("seed", range(8))
def test_a_ring_holds_only_true_transitions_and_all_recent_ones(seed):
    rng, table, expected = np.random.default_rng(seed), Table(LAYOUT, 50), set()
    collector = make_collector(make_optimizer(ONE_NUMBER))
    for rows, finished in random_reports(rng, 200):
        feed(collector, rows)
        expected.update(finished)
        table.add(collector.flush())
        assert set(finished) <= set(transitions_in(table.filled())) <= expected
    assert table.written > 5 * table.capacity


@pytest.mark.parametrize("seed", range(8))
def test_rollouts_that_are_cleared_lose_and_repeat_no_transition(seed):
    rng, table, expected, learned = np.random.default_rng(seed), Table(LAYOUT, 400), [], []
    collectors = [make_collector(make_optimizer(ONE_NUMBER), source) for source in range(2)]
    for reports in zip(random_reports(rng, 60), random_reports(rng, 60), strict=False):
        for collector, (rows, finished) in zip(collectors, reports, strict=True):
            feed(collector, rows)
            expected += finished
            table.add(collector.flush())
        if rng.random() < 0.2:
            learned += transitions_in(table.filled())
            table.clear()
            assert len(table) <= 12
    assert sorted(learned + transitions_in(table.filled())) == sorted(expected)


def test_a_computed_column_survives_a_clear_for_open_episodes_and_is_zero_for_new_rows():
    table, collector = Table(LAYOUT | {"computed": ((), "float32")}, 10), make_collector(make_optimizer(ONE_NUMBER))
    feed(collector, [(0, 1, 0, 0)], [(0, 2, 0, 0)])
    table.add(collector.flush())
    table.columns["computed"][:2] = 5, 7
    table.clear()
    feed(collector, [(0, 3, 0, 0)])
    table.add(collector.flush())
    assert table.filled()["computed"].tolist() == [7, 0]
