"""A player behind Gymnasium's and PettingZoo's interfaces, against the same scene stepped directly."""

import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import version

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from packaging.version import Version
from pettingzoo.test import parallel_api_test

import drillyard
from drillyard.envs.scenes import make_scene
from drillyard.envs.standard.game import Round
from drillyard.envs.standard.gym import UnityVectorEnv
from drillyard.envs.standard.parallel import UnityParallelEnv
from drillyard.errors import InputError, RunError
from drillyard.specs import TERMINATED, TRUNCATED, Actions, ActionSpec, Team
from tests.helpers import ONE_NUMBER, steps_of

pytestmark = pytest.mark.filterwarnings("ignore:.*(infinity|spec|possible_agents|Agent was given|No agents present)")


@pytest.fixture
def scene(launcher, free_port):
    with ExitStack() as stack:

        def start(make, name, options="{}", *more, **flags):
            env_args = ["--scene", name, "--options", options, *more]
            env = make(launcher, env_args=env_args, base_port=free_port, seed=5, **flags)
            stack.callback(env.close)
            return env

        yield start


def test_the_vector_env_gives_what_the_scene_does(scene):
    env, direct = RecordEpisodeStatistics(scene(drillyard.unity_vector_env, "match")), make_scene("match", 5, {})
    observations, infos = env.reset(seed=5)
    (expected,) = direct.reset().values()
    for _ in range(5):
        assert observations in env.observation_space
        np.testing.assert_array_equal(observations["obs_1"], expected.observations[1][-16:])
        np.testing.assert_array_equal(infos["action_mask"], expected.masks[-16:])
        lamps = observations["obs_1"]
        actions = observations["obs_0"] / 2, np.column_stack([lamps[:, :3].argmax(1), lamps[:, 3:].argmax(1)])
        assert actions in env.action_space
        observations, rewards, terminated, truncated, infos = env.step(actions)
        (expected,) = direct.step({Team("Match"): Actions(*actions)}).values()
        np.testing.assert_allclose(rewards, expected.rewards[:16])
        np.testing.assert_array_equal([each["obs_0"] for each in infos["final_obs"]], expected.observations[0][:16])
        assert terminated.all()
        assert not truncated.any()
    if Version(version("gymnasium")) >= Version("1.4"):  # Before, its wrapper ignored the autoreset mode.
        np.testing.assert_allclose(infos["episode"]["r"], rewards)
    assert env.unwrapped.stats == {"Match/Lamps Right": 1}

    env.unwrapped.set_parameters({"bonus": 10})
    env.unwrapped.reset(seed=6)
    masks = env.unwrapped.action_masks()
    choices = np.column_stack([masks[:, :3].argmax(1), masks[:, 3:].argmax(1)])
    assert (env.unwrapped.step((np.full((16, 2), 7.0), choices))[1] > 9.5).all()
    for wrong in [(actions[0], choices + 5), (actions[0] * np.nan, choices), actions[0], None]:
        with pytest.raises(InputError, match="needs an action in Tuple"):
            env.unwrapped.step(wrong)


class Script:
    """A game that reports as it is told: each round is its ends and then its decisions, as rows of `steps_of`."""

    def __init__(self, *rounds):
        team = Team("Agent")
        self._rounds = (
            Round([(team, steps_of(row)) for row in ends], {team: steps_of(*rows)}) for ends, rows in rounds
        )
        self.specs, self.stats, self.sent, self.latest = {"Agent": ONE_NUMBER}, {}, [], next(self._rounds)

    def reset(self, seed):
        return self.latest

    def step(self, actions):
        self.sent.append(actions[Team("Agent")].continuous.ravel().tolist())
        self.latest = next(self._rounds)
        return self.latest

    def close(self):
        pass


def test_agents_keep_their_slots_whatever_their_order_and_newcomers_take_those_that_have_ended():
    game = Script(
        ([], [(7, 10, 0, 0), (8, 20, 0, 0), (9, 30, 0, 0)]),
        ([(7, 11, 1, TRUNCATED), (7, 99, 9, TERMINATED)], [(9, 31, 3, 0), (7, 12, 5, 0), (8, 21, 2, 0)]),
        ([(8, 22, 4, TERMINATED)], [(5, 40, 0, 0), (9, 32, 0, 0), (7, 13, 0, 0)]),
        ([], [(5, 41, 0, 0), (9, 33, 0, 0), (6, 50, 0, 0)]),
    )
    env, actions = UnityVectorEnv(game), (np.array([[-1], [0], [1]]), np.zeros(3, int))
    env.reset()
    observations, rewards, terminated, truncated, infos = env.step(actions)
    assert (observations.ravel().tolist(), rewards.tolist()) == ([12, 21, 31], [1, 2, 3])
    assert (truncated.tolist(), terminated.any(), infos["final_obs"][0]) == ([True, False, False], False, [11])
    observations, rewards, terminated, *_ = env.step(actions)
    assert (observations.ravel().tolist(), rewards[1], terminated.tolist()) == ([13, 40, 32], 4, [False, True, False])
    with pytest.raises(InputError, match=r"take turns.*unity_parallel_env"):
        env.step(actions)
    assert game.sent == [[-1, 0, 1], [1, -1, 0], [0, 1, -1]]


def test_the_single_env_passes_gymnasiums_check_and_tells_a_time_limit_from_an_end(scene):
    env = scene(drillyard.unity_env, "patience", "agents: 1")
    check_env(env)
    env.reset()
    assert [env.step(0)[1:4] for _ in range(2)] == [
        (pytest.approx(0.2), False, False),
        (pytest.approx(0.2), False, True),
    ]
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    env.reset()
    env.step(0)
    env.reset()  # In the middle of an episode, so Unity must restart it.
    assert env.step(0)[2:4] == (False, False)
    assert env.step(1)[1:4] == (pytest.approx(0.8), True, False)


@pytest.mark.parametrize("name", ["latecomer", "sacrifice", "contest"])
def test_the_parallel_env_passes_pettingzoos_check(scene, name):
    """Its actions are sampled with the masks, and the scene fails on a masked one."""
    parallel_api_test(scene(drillyard.unity_parallel_env, name), num_cycles=60)


def test_names_are_stable_and_an_agent_that_has_ended_idles_until_the_reset():
    game = Script(
        ([], [(8, 20, 0, 0), (7, 10, 0, 0)]),
        ([(7, 11, 1, TERMINATED)], [(9, 90, 0, 0), (8, 21, 2, 0)]),  # 7 comes back as 9.
        ([(9, 91, 5, TERMINATED)], [(9, 92, 0, 0), (8, 22, 0, 0), (12, 30, 0, 0)]),  # 12 is a newcomer.
        ([(8, 23, 3, TRUNCATED), (12, 31, 4, TERMINATED)], [(9, 93, 0, 0), (13, 40, 0, 0), (14, 50, 0, 0)]),
    )
    env, names = UnityParallelEnv(game, None), ["Agent_0", "Agent_1", "Agent_2"]
    assert env.possible_agents == names[:2]
    env.reset()
    actions = {name: ([value], 0) for name, value in zip(names, (-1, 1, 0.5), strict=True)}
    assert [env.step(actions)[1] for _ in range(3)] == [
        {"Agent_0": 1, "Agent_1": 2},
        {"Agent_1": 0, "Agent_2": 0},
        {"Agent_1": 3, "Agent_2": 4},
    ]
    assert (game.sent, env.agents) == ([[1, -1], [0, 1], [0, 1, 0.5]], [])
    assert list(env.reset()[0]) == env.possible_agents == names


def test_supersuit_wraps_and_vectorizes_the_parallel_env(scene):
    import supersuit

    env = scene(drillyard.unity_parallel_env, "patience", "agents: 2")
    vector = supersuit.pettingzoo_env_to_vec_env_v1(supersuit.frame_stack_v1(supersuit.black_death_v3(env), 3))
    for _ in range(2):
        assert vector.reset()[0].shape == (2, 3)
        rewards, ends = zip(*(vector.step(np.array([0, 1]))[1:3] for _ in range(3)), strict=True)
        np.testing.assert_allclose(rewards, [[0.2, 0.8], [0.2, 0], [0, 0]])
        assert np.array(ends).all(1).tolist() == [False, False, True]


@pytest.mark.filterwarnings("ignore:PettingZoo in TorchRL")
def test_torchrl_gets_the_rewards_ends_and_last_observations_of_both(scene):
    torch, rl = pytest.importorskip("torch"), pytest.importorskip("torchrl.envs")

    def play(env, key, actions):
        played = env.rollout(4, lambda tensordict: tensordict.set(key, actions), break_when_any_done=False)["next"]
        env.close()
        return played

    env, actions = scene(drillyard.unity_parallel_env, "patience", "agents: 2"), torch.tensor([0, 1])
    teams = play(rl.PettingZooWrapper(env, use_mask=True, done_on_any=False), ("Patience", "action"), actions)
    np.testing.assert_allclose(teams["Patience", "reward"][..., 0], [[0.2, 0.8], [0.2, 0]] * 2)
    assert teams["done"].ravel().tolist() == [False, True] * 2
    env = scene(drillyard.unity_vector_env, "patience", "agents: 2")
    step, given = env.step, []
    env.step = lambda actions: given.append(step(actions)) or given[-1]
    slots = play(rl.GymWrapper(env, categorical_action_encoding=True), "action", actions)
    np.testing.assert_allclose(slots["reward"][..., 0], [[0.2] * 4, [0.8] * 4])
    assert slots["truncated"][..., 0].tolist() == [[False, True] * 2, [False] * 4]
    assert slots["terminated"][..., 0].tolist() == [[False] * 4, [True] * 4]
    np.testing.assert_array_equal(slots["observation"][:, -1], np.stack(given[-1][-1]["final_obs"]))

    game = Script(([], [(7, 10, 0, 0)]))
    game.specs = {"Agent": replace(ONE_NUMBER, actions=ActionSpec(0, (2, 3)))}
    game.latest.decisions[Team("Agent")].masks = masks = np.array([[0, 1, 1, 0, 1]], bool)
    env = rl.PettingZooWrapper(UnityParallelEnv(game, None, flat_masks=True))
    np.testing.assert_array_equal(env.reset()["Agent", "action_mask"], masks)


def test_each_reward_reaches_the_agent_that_earned_it_however_they_take_turns(scene):
    env = scene(drillyard.unity_parallel_env, "churn", max_cycles=100, rejoin=True)
    observations, infos = env.reset()
    totals, waits = {}, 0
    while env.agents:
        # Odd agents answer wrongly.
        deciding = [agent for agent in env.agents if infos[agent]["decides"]]
        actions = {agent: int(observations[agent][0] > 0) ^ int(agent[-1]) % 2 for agent in deciding}
        waits += len(env.agents) - len(deciding)
        observations, rewards, terminations, _, infos = env.step(actions)
        totals |= {agent: rewards[agent] for agent in rewards if terminations[agent]}
        assert not any(rewards[agent] for agent in env.agents)
    assert min(waits, len(totals)) > 100
    assert all(total == 1 - int(agent[-1]) % 2 for agent, total in totals.items())
    env.reset()
    with pytest.raises(InputError, match="waits for an action of Churn_"):
        env.step({})


@pytest.mark.parametrize(
    ("make", "name", "options", "advice"),
    [
        ("unity_env", "balance", "{}", "has 12 agents.*unity_vector_env"),
        ("unity_vector_env", "contest", "asymmetric: true", "behaviors Contest, Rival.*unity_parallel_env"),
    ],
)
def test_a_scene_that_does_not_fit_is_refused_with_the_interface_that_does(scene, make, name, options, advice):
    before = psutil.Process().children()
    with pytest.raises(InputError, match=advice):
        scene(getattr(drillyard, make), name, options)
    assert psutil.Process().children() == before


def test_a_crash_is_an_error_and_reset_starts_the_game_again(scene):
    before = psutil.Process().children()
    env = scene(drillyard.unity_vector_env, "patience", "{}", "--crash-after", "20")
    env.reset()
    env.step(np.zeros(16, int))
    with pytest.raises(RunError, match="exited with status 139"):
        env.step(np.zeros(16, int))
    for _ in range(2):
        assert env.reset()[0].shape == (16, 1)
        env.close()
        assert psutil.Process().children() == before


def test_a_mistyped_option_is_refused():
    with pytest.raises(InputError, match="Did you mean 'no_graphics'"):
        drillyard.unity_env("Game", nographics=True)


def test_they_load_no_torch_and_a_script_that_forgets_to_close_still_ends(launcher, free_port):
    script = (
        "import sys, drillyard\n"
        "drillyard.unity_parallel_env\n"
        f"env = drillyard.unity_vector_env(sys.argv[1], base_port={free_port}, env_args=['--scene', 'spot'])\n"
        "print(env.reset()[0].dtype, 'torch' in sys.modules)"
    )
    ran = subprocess.run([sys.executable, "-c", script, launcher], capture_output=True, timeout=60, check=True)
    assert ran.stdout.split() == [b"uint8", b"False"]
