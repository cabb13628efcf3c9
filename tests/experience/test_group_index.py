import numpy as np
import pytest

from drillyard.experience.group_index import GroupIndex
from drillyard.specs import GOES_ON, TERMINATED
from tests.helpers import ONE_NUMBER, feed, make_collector, make_optimizer, random_reports

FROZEN = {"learning_rate": 0, "num_epoch": 1}


def rollout_of(*reports):
    poca = make_optimizer(ONE_NUMBER, trainer_type="poca", hyperparameters=FROZEN)
    feed(collector := make_collector(poca), *reports)
    poca.add(collector.flush())
    return poca.table.filled()


def seen_by(rollout, held=None):
    """For each observation, those in its roster."""
    rosters, seen = GroupIndex(rollout, held), rollout["obs_0"][:, 0]
    rollout["until"][:] = rosters.until
    return {seen[row]: {*seen[members[members >= 0]]} for row, members in enumerate(rosters.members(rosters.of_row))}


def test_an_old_episodes_ends_and_a_new_ones_decisions_in_one_report_stay_apart():
    first = [(0, 1, 0, GOES_ON, 1, 0), (1, 2, 0, GOES_ON, 1, 0), (2, 3, 0, GOES_ON, 2, 0), (3, 4, 0, GOES_ON, 0, 0)]
    second = [(0, 5, 0, TERMINATED, 1, 0), (1, 6, 0, TERMINATED, 1, 0), (0, 7, 0, GOES_ON, 1, 0)]
    assert seen_by(rollout_of(first, second)) == {1: {1, 2}, 2: {1, 2}, 3: {3}, 4: {4}, 5: {5, 6}, 6: {5, 6}, 7: {7}}


def test_a_decision_that_was_dropped_is_in_no_later_roster():
    rollout = rollout_of([(0, 1, 0, GOES_ON, 1, 0), (1, 2, 0, GOES_ON, 1, 0)], [(0, 3, 0, GOES_ON, 1, 0)])
    assert seen_by(rollout, held=np.array([2])) == {1: {1, 2}, 2: {1, 2}, 3: {3}}


@pytest.mark.parametrize("seed", range(6))
def test_rosters_and_team_rewards_match_a_slow_account_across_chunks_and_updates(seed):
    rng, poca = np.random.default_rng(seed), make_optimizer(ONE_NUMBER, trainer_type="poca", hyperparameters=FROZEN)
    collector, living, rosters, earned, checked = make_collector(poca), {}, {}, {}, 0
    for rows, _ in random_reports(rng, 70):
        for agent, _, reward, _ in {row[0]: row for row in reversed(rows) if row[0] in living}.values():
            for mate in (mate for mate in living if mate % 2 == agent % 2):
                earned[living[mate]] += reward
        for agent, observation, _, ending in rows:
            if ending:
                del living[agent]
            else:
                living[agent], earned[observation] = observation, 0
        for agent, observation, _, _ in rows:
            rosters[observation] = {seen for mate, seen in living.items() if mate % 2 == agent % 2}
        feed(collector, [(*row, 1 + row[0] % 2, 0) for row in rows])
        if rng.random() < 0.5:
            poca.add(collector.flush())
            rollout = poca.table.filled()
            if rng.random() < 0.4 and len(transitions := np.flatnonzero(rollout["next"] >= 0)):
                found = seen_by(rollout)
                for observation, reward in zip(
                    rollout["obs_0"][transitions, 0], rollout["reward"][transitions], strict=True
                ):
                    assert (found[observation], reward) == (rosters[observation], earned[observation])
                checked += len(transitions)
                poca.learn(0)
                assert len(poca.table) <= 18
    assert checked > 50


def test_the_heir_of_an_agent_that_leaves_is_the_groupmate_who_lasts_longest():
    rollout = rollout_of(
        [(agent, agent, 0, GOES_ON, 1, 0) for agent in range(3)],
        [(0, 3, 0, TERMINATED, 1, 0)],
        [(1, 4, 0, TERMINATED, 1, 0), (2, 5, 0, GOES_ON, 1, 0)],
        [(2, 6, 0, TERMINATED, 1, 0), (0, 7, 0, GOES_ON, 1, 0)],
    )
    assert GroupIndex(rollout).survivors().tolist() == [2, 2, -1, -1, -1, -1, -1, -1]
