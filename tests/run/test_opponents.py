import pickle
from collections import Counter

import numpy as np
import pytest

from drillyard.acting.onnx_backend import OnnxBackend
from drillyard.config.behavior import SelfPlaySettings
from drillyard.run.opponents import OpponentPool, Player, update_elo
from tests.helpers import ONE_NUMBER, make_collector, make_optimizer
from tests.rivals import write_bot


def pool_after(snapshots, **settings):
    """Each snapshot's bias is its step."""
    policy = make_collector(make_optimizer(ONE_NUMBER)).policy
    pool = OpponentPool(SelfPlaySettings(save_steps=10, **settings), policy, 0, {})
    pool.draw(0)
    for _ in range(snapshots):
        policy.backend.actor.continuous.mean.bias.data += 10
        pool.count_learning(10)
    return pool


def drawn(pool):
    return Counter(pool.draw(0).seat[1:] for _ in range(1000))


@pytest.mark.parametrize(
    ("own", "result", "change"), [(1200, 1, 0.5), (1200, 0.5, 0), (1200, 0, -0.5), (1600, 1, 1 / 11)]
)
def test_elo_matches_worked_values(own, result, change):
    learner, opponent = Player("", own), Player("", 1200)
    update_elo(learner, opponent, result)
    assert (learner.rating - own, 1200 - opponent.rating) == pytest.approx((change, change))


def test_by_default_opponents_are_frozen_and_drawn_alike_from_the_latest_snapshots():
    pool = pool_after(7, window=2, play_against_latest_model_ratio=0.2)
    pool.snapshots[0].count(-100, 1)
    lineups = [pool.draw(0) for _ in range(400)]
    assert all(each.backend.actor.continuous.mean.bias.item() == each.seat.step for each in lineups)
    assert Counter(each.seat.step for each in lineups) == pytest.approx({60: 200, 70: 200}, abs=30)
    assert (lineups[0].share, lineups[0].both_sides) == (0.8, False)


def test_snapshots_can_span_the_whole_run():
    steps = [each.step for each in pool_after(200, window=8, whole_run=True).snapshots]
    assert (len(steps), steps[0], steps[-1]) == (8, 0, 2000)
    assert np.diff(np.sqrt(steps)).max() < 2 * np.sqrt(2000) / 7


def test_those_that_still_win_are_met_most_and_the_beaten_return_in_time():
    pool = pool_after(3, prioritized=True, tricks=True)
    pool.draw(0)
    winner = next(each for each in pool.players if each.name == "hold continuous action 1 with choice 0")
    for each in pool.players:
        for _ in range(30):
            each.count(1 if each is winner else -1, 1)
    counts = drawn(pool)
    assert counts[winner.name, None] > 600
    assert sum(count for (_, step), count in counts.items() if step) < 30
    pool.count_learning(3000)
    assert drawn(pool)[winner.name, None] < 150


def test_a_trick_that_ties_is_beaten_enough_only_in_a_short_game():
    short, long = Player("", 0), Player("", 0)
    for _ in range(200):
        short.count(-0.15, 1)
        long.count(-0.15, 30)
    assert short.priority < 0.1 < 0.8 < long.priority


def test_opponents_can_be_sent_to_a_worker_that_lacks_their_files(tmp_path):
    model = OnnxBackend(path := write_bot(tmp_path / "bot.onnx", [0, 1, 0]))
    path.unlink()
    for backend in (model, pool_after(1).draw(0).backend):
        given = [np.ones((1, 1), np.float32)], None, None, np.zeros((1, 1), np.float32)
        expected = backend.run(*given)
        np.testing.assert_equal(pickle.loads(pickle.dumps(backend)).run(*given), expected)
