"""Replay buffers of random sizes, under random traffic, against plain arrays."""

import numpy as np
import pytest

from drillyard.experience.replay import SumTree
from tests.helpers import ONE_NUMBER, feed, make_collector, make_optimizer, random_reports, record_gradient_steps


@pytest.mark.parametrize("seed", range(12))
def test_a_sum_tree_forgets_huge_priorities_and_finds_only_rows_that_have_one(seed):
    rng = np.random.default_rng(seed)
    size = int(2 ** rng.uniform(0, 12))
    tree, priorities = SumTree(size), np.zeros(size)
    for largest in (12, 12, 0, -6):
        rows = np.flatnonzero((rng.random(size) < 0.3) | (priorities > 10.0**largest))
        priorities[rows] = 10 ** rng.uniform(-12, largest, len(rows)) * rng.integers(2, size=len(rows))
        tree.set(rows, priorities[rows])
        assert tree.total == pytest.approx(priorities.sum(), rel=1e-12, abs=0)
        if tree.total:
            shares = np.concatenate([[0, 1], rng.random(200)])
            found, ends = tree.find(shares), priorities.cumsum() / priorities.sum()
            assert priorities[found].all()
            assert (ends[found] - priorities[found] / priorities.sum() - 1e-12 <= shares).all()
            assert (shares <= ends[found] + 1e-12).all()


@pytest.mark.parametrize("seed", range(6))
def test_a_ring_that_wraps_hands_the_loss_only_n_step_returns_that_were_played(seed):
    rng = np.random.default_rng(seed)
    n_steps, size = int(rng.integers(1, 5)), int(rng.integers(14, 60))
    own = {"n_steps": n_steps, "buffer_size": size, "batch_size": 12, "prioritized_replay": bool(seed % 2)}
    optimizer = make_optimizer(
        ONE_NUMBER,
        seed,
        trainer_type="sac",
        hyperparameters=own | {"steps_per_update": 16, "learning_rate": 0},
        reward_signals={"extrinsic": {"gamma": 0.5}},
    )
    collector, played, whole = make_collector(optimizer), {}, 0
    for rows, finished in random_reports(rng, 60):
        feed(collector, rows)
        optimizer.add(collector.flush())
        played |= {seen: outcome for seen, *outcome in finished}
        for taken in record_gradient_steps(optimizer, 0):
            tensors = taken.tensors
            for row, start in enumerate(tensors.observations[0][:, 0].tolist()):
                ways, seen, total, discount = [], start, 0, 1
                while seen in played and len(ways) < n_steps:
                    reward, ending, seen = played[seen]
                    total, discount = total + discount * reward, discount * 0.5 * (ending != 1)
                    ways.append((total, discount))
                # A slow agent's open decision may have been overwritten, which ends the return there.
                found = tensors["returns"][row].item(), tensors["discounts"][row].item()
                assert found in ways
                whole += found == ways[-1]
    assert len(played) > 2 * size
    assert whole > 0.9 * 12 * optimizer.updates > 50
