import gymnasium
import numpy as np
import pytest

import drillyard
from tests.helpers import final_score

BITS = {"batch_size": 128, "learning_rate": 3e-3, "steps_per_update": 16, "tau": 0.05, "exploration_start": 0.2}


def train_bits(tmp_path, hindsight, env="builtin:bits", **flags):
    own = BITS | {"hindsight": hindsight}
    settings = {"trainer_type": "dqn", "hyperparameters": own, "max_steps": 30000}
    settings |= {"network_settings": {"hidden_units": [128], "activation": "relu"}}
    settings |= {"reward_signals": {"extrinsic": {"gamma": 0.9}}}
    drillyard.train({"default_settings": settings}, env=env, results_dir=tmp_path, seed=1, **flags)
    return drillyard.evaluate(tmp_path / "ppo", episodes=64)


@pytest.mark.parametrize("hindsight", [{"episodes_end": "first_success"}, None])
def test_hindsight_solves_bit_flipping_and_the_same_settings_without_it_do_not(tmp_path, hindsight):
    rate = train_bits(tmp_path, hindsight, env_kwargs={"bits": 12}).success_rate
    assert rate > 0.9 if hindsight else rate < 0.2


class Line(gymnasium.Env):
    """A goal env that pays 1 at the goal, and would not end there."""

    action_space = gymnasium.spaces.Box(-1, 1, (1,))
    observation_space = gymnasium.spaces.Dict(
        dict.fromkeys(("observation", "achieved_goal", "desired_goal"), gymnasium.spaces.Box(-9, 9, (1,)))
    )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        (self.place, self.goal), self.age = self.np_random.uniform(-1, 1, (2, 1)).astype(np.float32), 0
        return self.observe(), {}

    def step(self, action):
        self.place, self.age = (self.place + 0.3 * action).clip(-2, 2), self.age + 1
        reward = float(abs(self.place - self.goal)[0] < 0.1)
        return self.observe(), reward, False, self.age == 12, {"is_success": reward}

    def observe(self):
        return {"observation": self.place, "achieved_goal": self.place, "desired_goal": self.goal}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return abs(achieved_goal - desired_goal)[..., 0] < 0.1


class Unbatched(Line):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return float(np.linalg.norm(achieved_goal - desired_goal) < 0.1)


def train_line(tmp_path, env, trainer="sac", **own):
    own = {"hindsight": "future_4", "steps_per_update": 4, "learning_rate": 3e-3, "tau": 0.05, **own}
    settings = {"trainer_type": trainer, "hyperparameters": own, "network_settings": {"hidden_units": 32}}
    settings |= {"max_steps": 5000, "reward_signals": {"extrinsic": {"gamma": 0.8}}}
    return drillyard.train({"default_settings": settings}, env=env, results_dir=tmp_path, seed=1).run_folder


@pytest.mark.parametrize("trainer", ["sac", "td3"])
def test_a_gymnasium_goal_env_is_learned_through_its_own_compute_reward(tmp_path, trainer):
    run = train_line(tmp_path, Line, trainer)
    assert drillyard.evaluate(run, env=Line, episodes=30, deterministic=True).success_rate > 0.8


def test_a_compute_reward_that_cannot_take_rows_is_named(tmp_path):
    with pytest.raises(drillyard.InputError, match="compute_reward must return as many finite rewards"):
        train_line(tmp_path, Unbatched)


def test_a_unity_scene_needs_a_tolerance_and_learns_with_one(tmp_path, launcher, free_port):
    flags = {"env": launcher, "env_args": ["--scene", "bits", "--options", '{"bits": 8}'], "base_port": free_port}
    named = {"achieved_goal_sensor": "achieved_goal", "goal_sensor": "1", "episodes_end": "first_success"}
    with pytest.raises(drillyard.InputError, match=r"Set hindsight.tolerance"):
        train_bits(tmp_path, named, **flags)
    assert train_bits(tmp_path, named | {"tolerance": 0.5}, **flags).mean > -4.5


@pytest.mark.parametrize(
    ("scene", "settings", "message"),
    [
        ("corridor", {}, "hindsight needs a goal.*no sensor 'desired_goal'"),
        ("bits", {"network_settings": {"entries": {"desired_goal": []}}}, "hides the goal"),
        ("bits", {"trainer_type": "sac", "hyperparameters": {"hindsight": {"self_chosen_goals": True}}}, "Use td3"),
        ("bits", {"trainer_type": "ppo"}, "this trainer has none. Use sac, td3 or dqn"),
        ("bits", {"reward_signals": {"extrinsic": {"gamma": 1}}}, "gamma must be below 1"),
        ("bits", {"reward_signals": {"rnd": {}}}, "recomputes the extrinsic reward"),
        ("bits", {"reward_signals": {"extrinsic": {"reward_normalization": "return"}}}, "reward_normalization"),
        ("bits", {"hyperparameters": {"hindsight": {"goal_sensor": "0"}}}, "two vectors of one size"),
        ("bits", {"hyperparameters": {"hindsight": {"mode": {"real": 0}}}}, "needs a weight above 0"),
        ("bits", {"hyperparameters": {"hindsight": {"self_chosen_goals": {"by": "novelty"}}}}, "need the rnd signal"),
    ],
)
def test_what_cannot_work_is_refused_before_training(tmp_path, scene, settings, message):
    with pytest.raises(drillyard.InputError, match=message):
        final_score(tmp_path, scene, 100, **{"trainer_type": "dqn", "hyperparameters": {"hindsight": True}, **settings})
    assert not list(tmp_path.iterdir())
