"""What a replay buffer holds of a group, against its reports worked through one at a time."""

import numpy as np
import pytest

from drillyard.specs import GOES_ON, TERMINATED, TRUNCATED
from tests.helpers import ONE_NUMBER, feed, final_score, make_collector, make_optimizer, transitions_in


def random_groups(rng, count=40):
    """Reports of two groups whose members join and leave. Every observation is a different number."""
    living, agents, number = {1: [], 2: []}, 0, 0
    for _ in range(count):
        rows = []
        for group, members in living.items():
            end, shared = rng.choice([GOES_ON, TERMINATED, TRUNCATED], p=[0.8, 0.1, 0.1]), float(rng.integers(5))
            for agent in list(members):
                number, ending = number + 1, end or int(rng.random() < 0.2) * TERMINATED
                rows.append((agent, number, float(rng.integers(5)), ending, group, shared))
                if ending:
                    members.remove(agent)
            for _ in range(int(rng.random() < 0.2) if members else 3):
                agents, number = agents + 1, number + 1
                members.append(agents)
                rows.append((agents, number, 0, GOES_ON, group, 0))
        yield rows


def expected_outcomes(reports):
    """By observation: the team's reward for that action, its ending, and the observations that may come next."""
    latest, outcomes = {}, {}
    for rows in reports:
        acted = [row for row in rows if row[0] in latest]
        for agent, number, _, ending, group, shared in acted:
            team = [row for row in acted if row[4] == group]
            survivors = {row[1] for row in team if row[3] == GOES_ON} if ending == TERMINATED else set()
            reward = shared + sum(row[2] for row in team)
            outcomes[latest[agent]] = (reward, GOES_ON, survivors) if survivors else (reward, ending, {number})
        latest |= {row[0]: row[1] for row in rows}
    return outcomes


@pytest.mark.parametrize("seed", range(12))
def test_members_share_rewards_and_one_that_leaves_goes_on_as_a_survivor(seed):
    rng = np.random.default_rng(seed)
    own = {"team_returns": True, "buffer_size": [2000, 120][seed % 2], "batch_size": 8}
    sac, reports = make_optimizer(ONE_NUMBER, trainer_type="sac", hyperparameters=own), list(random_groups(rng))
    collector = make_collector(sac)
    for index, rows in enumerate(reports, 1):
        feed(collector, rows)
        if rng.random() < 0.5 or index % 3 == 0 or index == len(reports):
            sac.add(collector.flush())
    expected, columns = expected_outcomes(reports), sac.replay.table.filled()
    seen, rows = columns["obs_0"][:, 0], np.flatnonzero(columns["next"] >= 0)
    assert len(rows) == len(expected) if own["buffer_size"] == 2000 else len(rows) > 60
    for row in rows:
        reward, ending, later = expected[seen[row]]
        assert (columns["reward"][row] + columns["group_reward"][row], columns["ending"][row]) == (reward, ending)
        assert seen[columns["next"][row]] in later


@pytest.mark.parametrize("flushes", [{3}, {1, 3}, {2, 3}, {0, 1, 2, 3}])
def test_members_that_leave_between_decisions_get_the_outcome_of_the_one_that_outlasts_them(flushes):
    sac = make_optimizer(ONE_NUMBER, trainer_type="sac", hyperparameters={"team_returns": True})
    collector = make_collector(sac)
    reports = [
        [(agent, agent, 0, GOES_ON, 1, 0) for agent in range(3)],
        [(0, 10, 1, TERMINATED, 1, 0)],
        [(1, 11, 2, TERMINATED, 1, 0)],
        [(2, 12, 4, GOES_ON, 1, 8)],
    ]
    for index, rows in enumerate(reports):
        feed(collector, rows)
        if index in flushes:
            sac.add(collector.flush())
    columns = sac.replay.table.filled()
    columns["reward"] = columns["reward"] + columns["group_reward"]
    assert transitions_in(columns) == [(agent, 15, GOES_ON, 12) for agent in range(3)]


def test_a_sacrifice_is_learned_with_team_returns_and_not_without(tmp_path):
    scores = [
        final_score(tmp_path, "sacrifice", 3500, trainer_type="auto", hyperparameters={"team_returns": each})
        for each in (True, False)
    ]
    assert scores[0] > 0.85 and scores[1] < 0.5
