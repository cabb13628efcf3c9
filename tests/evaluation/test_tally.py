from drillyard.envs.pool import GENERATION_SHIFT
from drillyard.evaluation.tally import Tally
from tests.helpers import steps_of


def tally_of(wanted, *reports):
    """Rows are (agent, reward, ending), or those and (group, group reward)."""
    tally = Tally(wanted)
    observe(tally, *reports)
    return tally


def observe(tally, *reports):
    for rows in reports:
        tally.observe(steps_of(*((agent, 0, *rest) for agent, *rest in rows)))


def totals(tally):
    return [episode.total for episode in tally.episodes]


def test_a_fast_agent_does_not_fill_a_slow_ones_share():
    tally = tally_of(2, [(0, 0, 0), (1, 0, 0)], *[[(0, reward, 1), (0, 0, 0), (1, 1, 0)] for reward in (5, 6, 7)])
    assert not tally.is_complete
    observe(tally, [(1, 1, 2)])
    assert tally.is_complete
    assert [(episode.total, episode.length) for episode in tally.episodes] == [(5, 1), (4, 4)]


def test_an_agent_with_a_new_id_takes_the_slot_of_the_one_that_left():
    tally = tally_of(4, [(0, 0, 0), (1, 0, 0)], *[[(old, old, 1), (old + 10, 0, 0)] for old in (0, 10, 20, 30, 1)])
    assert not tally.is_complete
    observe(tally, [(11, 11, 1)])
    assert (tally.is_complete, totals(tally)) == (True, [0, 1, 10, 11])


def test_a_group_plays_one_episode_with_its_members_mean_and_its_whole_group_reward():
    tally = tally_of(1, [(0, 0, 0, 1, 0), (1, 0, 0, 1, 0)], [(0, 2, 1, 1, 1), (1, 0, 0, 1, 1)])
    assert not tally.is_complete
    observe(tally, [(1, 4, 1, 1, 10)])
    (episode,) = tally.episodes
    assert (episode.own_return, episode.group_return, episode.length, episode.last_reward) == (3, 11, 2, 12)


def test_a_walkover_counts_and_gets_no_better_slot_than_a_game_that_is_played():
    tally, first = Tally(2), steps_of((2, 0, 5, 1), (3, 0, 5, 1), (0, 0, 0, 0), (1, 0, 0, 0))
    first.walkovers = first.endings != 0
    tally.observe(first)
    observe(tally, [(0, -1, 1), (1, -1, 1)])
    assert (tally.is_complete, totals(tally)) == (True, [-1, -1])
    (tally := Tally(1)).observe(first.take(slice(1)))
    assert (tally.is_complete, totals(tally)) == (True, [5])


def test_agents_that_vanish_are_not_waited_for():
    tally = tally_of(3, [(0, 0, 0)])
    for agent in range(1, 400):  # Every second one is never heard of again.
        observe(tally, [(agent - 1, 1, 1), (agent, 0, 0)] if agent % 2 else [(agent, 0, 0)])
    assert (tally.is_complete, totals(tally)) == (True, [1] * 3)


def test_a_crash_drops_open_episodes_and_the_next_generation_plays_the_rest():
    tally, restarted = tally_of(2, [(0, 0, 0)], [(0, 1, 1), (0, 0, 0)], [(0, 100, 0)]), 1 << GENERATION_SHIFT
    tally.abandon(0)
    observe(tally, [(restarted, 0, 0)], [(restarted, 2, 1)])
    assert (tally.is_complete, totals(tally)) == (True, [1, 2])


def test_an_agent_that_has_left_for_good_is_not_waited_for():
    tally = tally_of(4, [(0, 0, 0), (1, 0, 0)], [(1, 9, 1)], *[[(0, 1, 1), (0, 0, 0)]] * 101)
    assert (tally.is_complete, totals(tally)) == (True, [1] * 4)
