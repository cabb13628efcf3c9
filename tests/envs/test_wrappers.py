import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from drillyard.errors import InputError
from tests.envs.driving import only_steps, play


class Gauge(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 200, (1,)), spaces.Box(-2, 5, (1,))

    def reset(self, *, seed=None, options=None):
        return np.float32([80]), {}

    def step(self, action):
        return np.float32([120]), 30.0, False, False, {}


def normalized():
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(Gauge()))


def clipped_too():
    env = wrappers.TransformObservation(normalized(), lambda values: np.clip(values, -10, 10), None)
    return wrappers.FlattenObservation(wrappers.ClipReward(env, -10, 10))


def in_a_vector():
    env = wrappers.vector.NormalizeReward(wrappers.vector.NormalizeObservation(SyncVectorEnv([Gauge, Gauge])))
    return wrappers.vector.ClipReward(env, -10, 10)


@pytest.mark.parametrize(
    "make",
    [
        normalized,
        clipped_too,
        in_a_vector,
        lambda: wrappers.FrameStackObservation(normalized(), 1),
        lambda: SyncVectorEnv([clipped_too, clipped_too]),
    ],
)
def test_the_networks_normalize_in_place_of_a_wrapper_and_rewards_are_the_games(start_pool, make):
    pool = start_pool(make, num_envs=2)
    first, second = map(only_steps, play(pool, 2))
    assert (set(first.observations[0].flat), set(second.observations[0].flat)) == ({80}, {120})
    assert set(second.rewards) == {30}
    assert pool.specs.popitem()[1].observations[0].normalized


def test_a_normalizer_that_no_longer_learns_stays(start_pool):
    env = wrappers.NormalizeObservation(Gauge())
    env.update_running_mean, env.obs_rms.mean = False, 100
    assert only_steps(play(start_pool(lambda: env), 1)[0]).observations[0].item() == pytest.approx(-20)


@pytest.mark.parametrize(
    "make", [lambda: wrappers.TransformObservation(normalized(), np.tanh, None), lambda: AsyncVectorEnv([normalized])]
)
def test_a_normalizer_that_cannot_be_replaced_is_refused(start_pool, make):
    with pytest.raises(InputError, match=r"NormalizeObservation.* cannot be saved"):
        start_pool(make)


@pytest.mark.parametrize(
    ("make", "bounds"),
    [
        (lambda: wrappers.TimeLimit(wrappers.ClipAction(Gauge()), 9), (-2, 5)),
        (lambda: wrappers.ClipAction(wrappers.RescaleAction(Gauge(), np.float32(0), np.float32(1))), (0, 1)),
        (lambda: wrappers.vector.ClipAction(SyncVectorEnv([Gauge])), (-2, 5)),
        (lambda: SyncVectorEnv([lambda: wrappers.ClipAction(Gauge())]), (-2, 5)),
        (lambda: AsyncVectorEnv([lambda: wrappers.ClipAction(Gauge())]), (-2, 5)),
        (lambda: wrappers.TransformAction(Gauge(), np.tanh, spaces.Box(-np.inf, np.inf, (1,))), (-3, 3)),
    ],
)
def test_actions_span_what_clip_action_clips_to(start_pool, make, bounds):
    pool = start_pool(make)
    play(pool, 2)
    actions = pool.specs.popitem()[1].actions
    assert actions.low + actions.high == bounds
