import numpy as np
import pytest

from drillyard.config.algorithms import PrioritizedReplaySettings
from drillyard.errors import InputError
from drillyard.experience.chunk import layout_of
from drillyard.experience.replay import Draw, PrioritizedReplay, Replay, SumTree
from drillyard.experience.table import Table, UnusableTableError, load_table, save_table
from tests.helpers import ONE_NUMBER, feed, make_collector, make_optimizer, random_reports, transitions_in

LAYOUT = layout_of(ONE_NUMBER, 0)


def filled(capacity=60, stride=1, reports=60, **priorities):
    arguments = LAYOUT, capacity, stride, np.random.default_rng(0)
    replay = (
        PrioritizedReplay(*arguments, PrioritizedReplaySettings(**priorities)) if priorities else Replay(*arguments)
    )
    collector = make_collector(make_optimizer(ONE_NUMBER))
    for rows, _ in random_reports(np.random.default_rng(1), reports):
        feed(collector, rows)
        replay.add(collector.flush())
    return replay, replay.table.columns["next"] >= 0


def frequencies(replay):
    return np.bincount(replay.draw(200_000, 0).starts, minlength=replay.table.capacity) / 200_000


@pytest.mark.parametrize("size", [1, 31, 32, 33, 5000])
def test_the_sum_tree_finds_what_a_cumulative_sum_finds(size):
    rng, tree, priorities = np.random.default_rng(size), SumTree(size), np.zeros(size)
    for _ in range(5):
        rows = np.unique(rng.integers(size, size=size // 3 + 1))
        priorities[rows] = rng.integers(0 if size > 1 else 1, 5, len(rows))
        tree.set(rows, priorities[rows])
        shares = rng.random(300)
        assert tree.total == priorities.sum()
        assert (tree.find(shares) == np.searchsorted(priorities.cumsum(), shares * tree.total, "right")).all()
        assert priorities[tree.find(np.array([0.0, 1.0]))].all()


@pytest.mark.parametrize("priorities", [{}, {"alpha": 1}])
def test_uniform_replay_and_equal_priorities_draw_each_transition_alike_and_nothing_else(priorities):
    replay, is_transition = filled(**priorities)
    np.testing.assert_allclose(frequencies(replay), is_transition / is_transition.sum(), rtol=0.08)


def test_draws_follow_the_priorities_and_weights_undo_that_by_the_end_of_the_run():
    replay, is_transition = filled(alpha=0.5, beta=0.4)
    rows = np.flatnonzero(is_transition)
    replay.set_errors(Draw({}, rows, rows), lambda: (rows + 1.0) ** 2)
    np.testing.assert_allclose(frequencies(replay)[rows], (rows + 1) / (rows + 1).sum(), atol=1e-4)
    for share_done, beta in ((0, 0.4), (1, 1)):
        _, drawn, _, weights = replay.draw(50, share_done)
        np.testing.assert_allclose(weights, ((drawn.min() + 1) / (drawn + 1)) ** beta, rtol=1e-5)


@pytest.mark.parametrize("priorities", [{}, {"alpha": 1}])
def test_sequences_start_at_multiples_of_their_length(priorities):
    replay, is_transition = filled(stride=3, **priorities)
    assert ((frequencies(replay) > 0) == (is_transition & (replay.table.columns["step"] % 3 == 0))).all()


def test_a_buffer_too_small_for_one_chunk_says_so():
    with pytest.raises(InputError, match="buffer_size is 2"):
        filled(capacity=2)


@pytest.mark.parametrize("capacity", [25, 60, 100])
def test_a_saved_ring_loads_into_any_size_with_its_newest_transitions(tmp_path, capacity):
    table, loaded = filled()[0].table, Table(LAYOUT, capacity)
    save_table(table, tmp_path / "buffer.npz")
    load_table(loaded, tmp_path / "buffer.npz")
    newest = (table.written - 1 - np.arange(min(capacity, 60))) % 60
    kept = set(table.columns["obs_0"][newest, 0])
    assert transitions_in(loaded.filled()) == [each for each in transitions_in(table.filled()) if each[0] in kept]


def test_cut_altered_and_pickled_files_are_refused_or_load_the_same(tmp_path):
    table, path, rng = filled()[0].table, tmp_path / "buffer.npz", np.random.default_rng(0)
    save_table(table, path)
    whole, refused = path.read_bytes(), 0
    for position in rng.integers(len(whole), size=60):
        for content in (whole[:position], whole[:position] + bytes([whole[position] ^ 0x55]) + whole[position + 1 :]):
            path.write_bytes(content)
            try:
                load_table(loaded := Table(LAYOUT, 60), path)
                assert transitions_in(loaded.filled()) == transitions_in(table.filled())
            except UnusableTableError:
                refused += 1
    assert refused > 80
    np.savez(path, format_version=1, written=1, next=np.array([{}], object))
    with pytest.raises(UnusableTableError):
        load_table(Table(LAYOUT, 60), path)


@pytest.mark.parametrize("capacity", [60, 1000])
def test_recency_draws_by_the_root_of_the_age_also_once_the_ring_has_wrapped(capacity):
    replay, is_transition = filled(capacity)
    replay.set_recency(2)
    size = len(replay.table)
    slots = (replay.table.written - 1 - np.arange(size)) % capacity
    expected = np.diff(np.sqrt(np.arange(size + 1) / size)) * is_transition[slots]
    np.testing.assert_allclose(frequencies(replay)[slots], expected / expected.sum(), rtol=0.15)
