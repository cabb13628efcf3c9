"""Training under `action_limits`."""

from itertools import groupby

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import drillyard
from drillyard.testing import assert_same_policy
from tests.helpers import ONE_NUMBER, feed, make_collector, make_optimizer
from tests.run.tiny import Probe, saved, settings, train

LIMITS = {"max_change": 0.15, "min_hold": 3, "delay": 2}
STICK, BUTTON = spaces.Box(-1, 1, (1,)), spaces.Discrete(3)


@pytest.mark.parametrize(
    ("trainer", "actions"),
    [(each, spaces.Tuple((STICK, BUTTON))) for each in ("ppo", "poca", "sac", "auto")]
    + [("td3", spaces.Tuple((STICK,))), ("dqn", spaces.Tuple((BUTTON,)))],
)
def test_every_trainer_keeps_them_while_it_explores_and_exports_them(tmp_path, trainer, actions):
    env, own = Probe(length=20, actions=actions), {"trainer_type": trainer, "max_steps": 300, "action_limits": LIMITS}
    sizes = {"ppo": {"buffer_size": 64}, "poca": {"buffer_size": 64}, "auto": {}}.get(
        trainer, {"buffer_init_steps": 200}
    )
    run = train(tmp_path / "a", env, own | {"hyperparameters": sizes and sizes | {"batch_size": 16}}).run_folder
    for space, taken in zip(actions, zip(*env.actions[:300], strict=True), strict=True):
        episodes = np.reshape(taken, (-1, 20))
        if space == STICK:
            assert 0.05 < np.abs(np.diff(episodes, prepend=0)).max() <= 0.15 + 1e-6
        else:
            assert min(length for each in episodes for length in [len(list(r)) for _, r in groupby(each)][:-1]) == 3
    (model,) = run.glob("*.onnx")
    assert_same_policy(model, run / model.stem / "checkpoint.pt", tolerance=1e-4)


def test_experience_has_what_the_policy_saw_and_might_choose():
    collector = make_collector(make_optimizer(ONE_NUMBER, action_limits=LIMITS))
    feed(collector, *([(0, step, 0, 0)] for step in range(1, 6)), [(0, 6, 0, 2), (0, 7, 0, 0)])
    columns = collector.flush().columns
    assert columns["obs_0"][:, 0].tolist() == [0, 0, 1, 2, 3, 4, 0]
    assert columns["obs_1"][:, 0].tolist() == [0, 1, 1, 1, 1, 1, 0]
    assert columns["masks"][:5].all(1).tolist() == [True, False, False, False, True]
    assert not columns["log_probs"][1:4, -1].any()


def test_the_zeros_of_a_delay_stay_out_of_the_normalizer(tmp_path):
    env = Probe(observe=lambda step: [1000 + step % 2])
    run = train(tmp_path / "a", env, settings(action_limits={"delay": 2})).run_folder
    (model,) = run.glob("*.onnx")
    moments = saved(run, model.stem).build_actor().preprocessor.normalizers["0"].moments
    assert (moments.mean.item(), moments.std.item()) == pytest.approx((1000.5, 0.5), abs=0.1)


class Target(gymnasium.Env):
    """The stick should point at a target that stands still for an episode."""

    observation_space = action_space = STICK

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target, self.age = self.np_random.uniform(-0.8, 0.8, 1).astype(np.float32), 0
        return self.target, {}

    def step(self, action):
        self.age += 1
        return self.target, -abs(float(action[0] - self.target[0])), self.age == 20, False, {}


@pytest.mark.parametrize("traces", [[], [0.5]])
def test_a_model_without_limits_keeps_its_aim_when_it_is_given_some(tmp_path, traces):
    own = settings({"traces": traces}, {"learning_rate": 0.02, "num_epoch": 4}, max_steps=2500)
    own["reward_signals"] = {"extrinsic": {"gamma": 0.0}}
    first = train(tmp_path / "a", Target, own).run_folder
    own |= {"max_steps": 10, "action_limits": LIMITS, "hyperparameters": {"learning_rate": 1e-9, "batch_size": 8}}
    policies = [
        drillyard.load_policy(each, deterministic=True)
        for each in (first, train(tmp_path / "b", Target, own, initialize_from="a").run_folder)
    ]
    free, limited = ([policy.act([[-0.6], [0.6]]) for _ in range(40)][-1] for policy in policies)
    assert np.sign(free[:, 0]).tolist() == [-1, 1]
    np.testing.assert_allclose(limited, free, atol=1e-3)


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"action_limits": {}}, "limits nothing"),
        ({"action_limits": {"max_change": 15}}, "max_change"),
        ({"action_limits": {"hold": 4}}, "min_hold"),
        ({"action_limits": LIMITS, "trainer_type": "sac", "hyperparameters": {"hindsight": {}}}, "action_limits"),
    ],
)
def test_limits_that_cannot_be_meant_are_refused(tmp_path, own, message):
    with pytest.raises(drillyard.InputError, match=message):
        train(tmp_path / "a", behavior=own)


def test_a_limit_on_actions_that_the_behavior_lacks_is_named(tmp_path, caplog):
    train(tmp_path / "a", Probe(), settings(action_limits={"min_hold": 4}))
    assert "min_hold has no effect" in caplog.text


def test_a_delay_that_outlasts_every_episode_is_blamed_and_not_the_sensor(tmp_path, caplog):
    train(tmp_path / "a", behavior=settings(action_limits={"delay": 1}, max_steps=4000, summary_freq=4000))
    assert "never sees the game" in caplog.text and "never changed" not in caplog.text


def test_a_resume_keeps_its_limits(tmp_path):
    train(tmp_path / "a", Probe(), settings(action_limits={"max_change": 0.2}))
    with pytest.raises(drillyard.InputError, match=r"max_change was 0\.2, and is 0\.1"):
        train(tmp_path / "a", Probe(), settings(action_limits={"max_change": 0.1}), resume=True)
