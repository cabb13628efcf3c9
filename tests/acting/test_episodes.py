import numpy as np
import pytest

from drillyard.acting.episodes import EpisodeTracker
from tests.helpers import ONE_NUMBER, feed, make_collector, make_optimizer, steps_of, sums_of, transitions_in


def episodes_of(*reports):
    """Rows are (agent, reward, ending, group reward), all in one group. Gives (own return, group return)."""
    tracker = EpisodeTracker()
    steps = (steps_of(*((agent, 0, own, end, 1, shared) for agent, own, end, shared in rows)) for rows in reports)
    return [(e.own_return, e.group_return) for each in steps for _, e in tracker.observe(each).ended]


@pytest.fixture
def collector():
    return make_collector(make_optimizer(ONE_NUMBER))


START = [(0, 0, 0, 0), (1, 0, 0, 0)]


def test_training_logs_a_groups_whole_reward_once_though_members_fall_early(collector):
    feed(collector, [(agent, 0, 0, 0, 1, 0) for agent in range(3)])
    assert collector.observe(steps_of((0, 0, 3, 1, 1, 1), (1, 0, 0, 1, 1, 1), (2, 0, 0, 0, 1, 1))) == []
    assert sums_of(collector.observe(steps_of((2, 0, 3, 1, 1, 4)))) == [(2, 5, 2)]


def test_what_a_group_earned_before_its_last_member_joined_counts():
    relay = [(0, 0, 0, 0)], [(0, 0, 0, 1), (1, 0, 0, 1)], [(0, 0, 1, 2), (1, 0, 0, 2)], [(1, 0, 1, 4)]
    assert episodes_of(*relay) == [(0, 7)]


def test_a_member_that_respawns_does_not_split_its_groups_episode():
    assert episodes_of(START, [(0, 3, 1, 0), *START], [(0, 0, 1, 1), (1, 0, 1, 1)]) == [(1, 1)]


def test_in_a_group_that_never_ends_each_members_episode_counts():
    assert episodes_of(START, *[[(0, 3, 1, 1), (0, 0, 0, 0), (1, 0, 0, 1)]] * 70) == [(3, 1)] * 70


def test_a_member_that_has_vanished_does_not_hold_up_its_groups_episode():
    alone = [[(0, 0, 0, 0)]] * 3
    assert episodes_of(START, START, *alone, [(0, 0, 1, 1), (2, 0, 0, 0)], [(2, 0, 1, 2)]) == [(0, 1), (0, 2)]


def test_a_member_that_has_yet_to_decide_again_is_waited_for_while_its_mate_respawns():
    alone = [[(0, 0, 0, 0)]] * 9
    assert episodes_of(START, *alone, [(0, 0, 1, 0), (2, 0, 0, 0)], [(1, 6, 1, 1), (2, 0, 1, 1)]) == [(2, 1)]


def test_a_walkover_is_scored_but_is_no_experience(collector):
    steps = steps_of((1, 0, 2, 1), (2, 0, 9, 1))
    steps.walkovers = np.array([True, False])
    (episode,) = collector.observe(steps)
    assert (episode.total, episode.length, episode.began, episode.ended) == (2, 0, 0, 1)
    assert collector.order.release(1) == [episode]
    assert len(collector.flush()) == 0


def test_agents_that_vanish_are_not_held_for_ever(collector):
    for agent in range(1000):
        collector.observe(steps_of((agent, 0, 0, 0)))
    assert len(collector.flush().held) < 200


def test_a_crowd_that_decides_rarely_beside_a_busy_agent_loses_nothing(collector):
    crowd = range(1, 51)
    collector.observe(steps_of(*((agent, 7, 0, 0) for agent in crowd)))
    for _ in range(1500):
        collector.observe(steps_of((0, 0, 0, 0)))
    assert [each.total for each in collector.observe(steps_of(*((agent, 8, 1, 1) for agent in crowd)))] == [1] * 50
    assert transitions_in(collector.flush().columns).count((7, 1, 1, 8)) == 50


def test_an_agent_that_was_given_up_on_keeps_its_score_and_is_waited_for_next_time(monkeypatch):
    monkeypatch.setattr("drillyard.acting.episodes._GONE", 150)
    tracker, vanished = EpisodeTracker(), []
    for rare in [(1, 0, 1, 0), (1, 0, 2, 0)]:
        for steps in [steps_of(rare), *[steps_of((0, 0, 0, 0))] * 200]:
            vanished += tracker.observe(steps).vanished
    ((_, episode),) = tracker.observe(steps_of((1, 0, 4, 1))).ended
    assert (vanished, episode.total) == ([1], 7)


@pytest.mark.parametrize("leaver", [0, 1])
@pytest.mark.parametrize("cost", [0, -0.25])
def test_a_group_has_its_whole_reward_though_a_member_left_just_before_it_was_paid(leaver, cost):
    assert episodes_of(START, [(leaver, 0, 1, cost), (1 - leaver, 0, 1, cost + 1)]) == [(0, cost + 1)]
