from contextlib import contextmanager

import numpy as np
import pytest
from gymnasium import spaces

import drillyard
from drillyard.config.loader import load_settings
from drillyard.config.run import PettingZooSettings
from drillyard.envs.sources import create_pool
from drillyard.envs.spaces import SpaceReader
from drillyard.envs.zoo import ParallelZooEnv
from drillyard.errors import InputError
from drillyard.specs import TERMINATED, TRUNCATED, Actions, Team

pettingzoo = pytest.importorskip("pettingzoo")


class Relay(pettingzoo.ParallelEnv):
    """runner_1 joins at step 1, runner_0 leaves at step 2, and time runs out at step 3. The reward is the step."""

    possible_agents = ("runner_0", "runner_1", "coach")

    def observation_space(self, agent):
        return spaces.Box(0, 9, (2 if agent == "coach" else 1,))

    def action_space(self, agent):
        return spaces.Discrete(2, start=5)

    def reset(self, seed=None, options=None):
        self.agents, self.time = ["runner_0", "coach"], 0
        return self._observe(self.agents), {agent: {"action_mask": np.array([0, 1])} for agent in self.agents}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert set(actions.values()) == {5}
        self.time += 1
        present = self.agents + ["runner_1"] * (self.time == 1)
        terminated = {agent: agent == "runner_0" and self.time == 2 for agent in present}
        self.agents = [agent for agent in present if not terminated[agent] and self.time < 3]
        return (
            self._observe(present),
            dict.fromkeys(present, self.time),
            terminated,
            dict.fromkeys(present, self.time == 3),
            {},
        )

    def _observe(self, agents):
        return {agent: np.full(self.observation_space(agent).shape, self.time, np.float32) for agent in agents}


@contextmanager
def playing(tmp_path, env, factory=None, **options):
    """Yields a function that gives the next report, having answered the last with each agent's first choice."""
    settings = load_settings({"default_settings": {}, "pettingzoo_settings": options}, env=env)
    pool, last = create_pool(settings, 0, tmp_path, factory), []

    def advance():
        if last:
            masks = {team: None if s.masks is None or factory else s.masks[s.ended :] for team, s in last[0].items()}
            counts = {team: len(steps) - steps.ended for team, steps in last[0].items()}
            choices = {
                t: np.zeros((counts[t], 1), int) if m is None else m.argmax(1)[:, None] for t, m in masks.items()
            }
            pool.send({team: Actions(np.zeros((len(chosen), 0)), chosen) for team, chosen in choices.items()})
        last[:] = [pool.receive().steps]
        return last[0]

    pool.start()
    try:
        yield advance
    finally:
        pool.close()


def test_agents_join_and_leave_and_are_cast_by_name(tmp_path):
    with playing(tmp_path, "python:a:b", Relay) as advance:
        reports = [advance() for _ in range(4)]
    assert all(set(report) == {Team("runner", 0), Team("coach", 1)} for report in reports)
    runners = [report[Team("runner", 0)] for report in reports]
    assert [steps.endings.tolist() for steps in runners] == [[0], [0, 0], [TERMINATED, 0], [TRUNCATED, 0]]
    assert [steps.agents.tolist() for steps in runners] == [[1], [1, 3], [1, 3], [3, 4]]
    assert runners[3].observations[0].tolist() == [[3], [0]]
    assert runners[0].masks.tolist() == [[False, True]]
    assert (runners[2].groups.tolist(), runners[2].rewards.tolist(), runners[2].group_rewards.any()) == (
        [1, 1],
        [2, 2],
        False,
    )
    assert reports[0][Team("coach", 1)].groups is None


def test_the_yaml_overrides_roles_and_says_whose_rewards_they_are(tmp_path):
    roles = [{"agents": "runner_*", "behavior": "Fast", "team": 4, "group": 7}, {"agents": "runner_1", "group": 0}]
    with playing(tmp_path, "python:a:b", Relay, roles=roles, rewards="group") as advance:
        steps = [advance() for _ in range(3)][-1][Team("Fast", 4)]
    assert [column.tolist() for column in (steps.groups, steps.rewards, steps.group_rewards)] == [
        [7, 0],
        [0, 2],
        [2, 0],
    ]


@pytest.mark.parametrize(
    ("role", "message"),
    [
        ({"agents": "runer_0"}, "Did you mean 'runner_0'"),
        ({"agents": "*", "behavior": "All"}, "'coach' has other spaces"),
    ],
)
def test_a_role_that_cannot_work_is_refused(tmp_path, role, message):
    with pytest.raises(InputError, match=message), playing(tmp_path, "python:a:b", Relay, roles=[role]) as advance:
        advance()


def test_a_board_games_players_are_teams_of_one_behavior_and_both_hear_the_result(tmp_path):
    first, second = Team("player", 0), Team("player", 1)
    with playing(tmp_path, "pettingzoo:classic/tictactoe-v3") as advance:
        *turns, last = (advance() for _ in range(8))
    assert [list(report) for report in turns] == [[first], [second]] * 3 + [[first]]
    assert [steps.masks.sum() for report in turns for steps in report.values()] == [9, 8, 7, 6, 5, 4, 3]
    assert (last[first].rewards.tolist(), last[first].endings.tolist()) == ([1, 0], [TERMINATED, 0])
    assert (last[second].rewards.tolist(), last[second].endings.tolist()) == ([-1], [TERMINATED])


@pytest.mark.parametrize(
    ("config", "behavior"), [("simple_spread_poca", "Spread"), ("tictactoe_self_play", "TicTacToe")]
)
def test_the_shipped_configs_train(tmp_path, config, behavior):
    short = {"max_steps": 400, "hyperparameters.buffer_size": 200, "hyperparameters.batch_size": 100}
    overrides = {f"behaviors.{behavior}.{key}": value for key, value in short.items()}
    result = drillyard.train(config, overrides=overrides, results_dir=tmp_path, num_envs=2, seed=0)
    assert result.finished
    assert result.models[behavior].exists()
    assert result.mean_rewards[behavior] is not None


def test_an_unknown_environment_gets_a_plain_message(tmp_path):
    with pytest.raises(InputError, match="classic/nothing"):
        drillyard.train({"default_settings": {}}, env="pettingzoo:classic/nothing-v0", results_dir=tmp_path)


class Hive(pettingzoo.ParallelEnv):
    """Lists no agents. A bee starts, and `late` join at step 1 with their numbers of choices."""

    def __init__(self, late, length=3):
        self.late, self.length = late, length

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(self.late.get(agent, 4))

    def reset(self, seed=None, options=None):
        self.agents, self.time = ["bee_0"], 0
        return {"bee_0": np.zeros(1)}, {}

    def step(self, actions):
        self.time += 1
        present, is_over = ["bee_0", *self.late], self.time == self.length
        self.agents = [] if is_over else present
        return dict.fromkeys(present, np.zeros(1)), dict.fromkeys(present, 2), dict.fromkeys(present, is_over), {}, {}


def test_late_agents_with_other_spaces_are_other_behaviors():
    def branches(late):
        hive = ParallelZooEnv(Hive(late), PettingZooSettings(), "Hive", 0, SpaceReader())
        hive.reset()
        report = hive.step({Team("Hive"): Actions(np.zeros((1, 0)), np.zeros((1, 1), int))})
        return {t.behavior: (*hive.specs[t.behavior].actions.branches, len(s)) for t, s in report.items()}

    assert branches({"bee_1": 4, "wasp_0": 2, "wasp_1": 2}) == {"Hive": (4, 2), "wasp": (2, 2)}
    assert sorted(branches({"bee_1": 2, "bee_2": 3, "bee_3": 3}).values()) == [(2, 1), (3, 2), (4, 1)]
    assert branches({"bee_1": 2, "bee_2": 3}) == branches({"bee_1": 2, "bee_7": 3})


def test_an_agent_that_joins_as_the_game_ends_has_a_walkover(tmp_path):
    with playing(tmp_path, "python:a:b", lambda: Hive({"bee_1": 4}, length=1)) as advance:
        steps = [advance() for _ in range(2)][-1][Team("bee")]
    assert (steps.walkovers.tolist(), steps.rewards.tolist()) == ([False, True, False], [2, 2, 0])


class Resign(pettingzoo.AECEnv):
    """The first player can only resign. In every second game the deal alone makes it lose."""

    metadata, possible_agents, games = {}, ("player_0", "player_1"), 0

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return np.zeros(1, np.float32)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.games = list(self.possible_agents), "player_0", self.games + 1
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}
        if self.games % 2 == 0:
            self.step(0)

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self._cumulative_rewards, self.terminations = {"player_0": -1, "player_1": 1}, dict.fromkeys(self.agents, True)
        return None


def test_a_game_that_ends_before_a_players_first_move_is_its_walkover(tmp_path):
    with playing(tmp_path, "python:a:b", Resign) as advance:
        _, report, following = (advance() for _ in range(3))
    assert [(s.rewards.tolist(), s.walkovers.tolist()) for s in report.values()] == [
        ([-1, -1], [False, True]),
        ([1, 1], [True, True]),
    ]
    assert following[Team("player", 0)].endings.tolist() == [0]


def test_walkovers_count_in_an_evaluation_and_a_match():
    assert drillyard.evaluate("random", Resign, episodes=8).teams == {"player?team=0": -1, "player?team=1": 1}
    assert drillyard.evaluate("random", Resign, opponent="random", episodes=8).outcomes["wins"] == 0.5


def test_a_game_that_the_learner_never_moved_in_is_rated(tmp_path, monkeypatch):
    results = []
    monkeypatch.setattr("drillyard.run.hooks.league.update_elo", lambda own, other, result: results.append(result))
    drillyard.train(
        {"default_settings": {"max_steps": 4, "self_play": {"play_against_latest_model_ratio": 0}}},
        env=Resign,
        results_dir=tmp_path,
    )
    assert results == [0] * 8  # Four that it resigned, and four that the deal lost.
