import numpy as np
import pytest

from drillyard.acting.episode_order import EpisodeOrder
from drillyard.acting.episodes import Episode, EpisodeTracker
from drillyard.acting.game_results import DRAW, LOSS, WIN, GameResults
from drillyard.specs import Team
from tests.helpers import steps_of


def scored(lengths_of, agents, reports):
    """Each agent plays episodes of the lengths that it is given, and earns 1 in each step. Gives the released ones."""
    tracker, order, left, released = EpisodeTracker(), EpisodeOrder(), {}, []
    for _ in range(reports):
        ends = [(agent, 0, 1, 1) for agent in left if left[agent] == 1]
        going = [(agent, 0, float(left.get(agent, 1) > 1), 0) for agent in range(agents)]
        left = {agent: left[agent] - 1 if left.get(agent, 1) > 1 else lengths_of(agent) for agent in range(agents)}
        order.add(tracker.observe(steps_of(*ends, *going)))
        released += order.release(tracker.time)
    return released


@pytest.mark.parametrize("agents", [1, 30, 400])
def test_the_first_scores_are_a_fair_sample_at_any_number_of_agents(agents):
    rng = np.random.default_rng(agents)
    episodes = scored(lambda _: rng.choice([2, 30]), agents, 40 + 6000 // agents)
    assert np.mean([each.length for each in episodes[:300]]) == pytest.approx(16, abs=2.5)
    assert [each.began for each in episodes] == sorted(each.began for each in episodes)
    assert all(each.total == each.length for each in episodes)


def test_an_agent_that_is_stuck_for_good_counts_as_it_stands_and_holds_back_no_other():
    episodes = scored(lambda agent: 5 if agent else 10**9, 8, 400)
    assert len(episodes) > 500
    assert [each.total for each in episodes if each.length > 5] == [episodes[0].length]


def test_a_reset_drops_the_short_episodes_that_wait_behind_a_long_one():
    tracker, order = EpisodeTracker(), EpisodeOrder()
    for rows in ([(0, 0, 0, 0), (1, 0, 0, 0)], [(1, 0, 1, 1)]):
        order.add(tracker.observe(steps_of(*rows)))
    tracker.forget()
    order.forget(None)
    assert order.release(3) == []


def game(last, before=0.0, length=5, is_terminated=True):
    return Episode([before + last], 0, length, np.nan, last, is_terminated)


@pytest.mark.parametrize(
    ("own", "rival", "result"),
    [
        (game(1), game(-1), WIN),
        (game(0), game(1), LOSS),  # A loss pays nothing.
        (game(0), game(0), DRAW),
        (game(-0.01, -0.04), game(-0.01, -0.04), DRAW),  # Both pay for their steps.
        (game(-0.01, -0.04), game(0, -0.04, length=4), DRAW),  # The first player has moved once more.
        (game(0.99, -0.9, 91), game(-0.01, 2, 91), WIN),  # The loser has gathered more on the way.
        (game(0, 3, 200, False), game(1, 1, 200, False), WIN),  # At a time limit the points count.
        (game(0, 0.8, 100), game(0.01, 0.2, 100), WIN),  # So they do where the game keeps the time itself.
        (game(-1e-3, -0.1, 100, False), game(-1e-3, -0.1, 100, False), DRAW),
    ],
)
def test_a_result_comes_from_comparing_the_sides(own, rival, result):
    GameResults().add({Team("A", 0): [own], Team("A", 1): [rival]})
    assert (own.result, rival.result) == (result, 1 - result)


def test_games_that_end_together_or_a_step_apart_find_their_other_side():
    results, own = GameResults(), [game(0), game(1), game(0)]
    results.add({Team("A", 0): own})
    assert np.isnan([each.result for each in own]).all()
    results.add({Team("B", 1): [game(0), game(0), game(1)]})
    assert own[1].result == WIN and sorted(each.result for each in own) == [LOSS, DRAW, WIN]
