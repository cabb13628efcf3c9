"""Models of Stable-Baselines3, exported, against Stable-Baselines3 itself."""

import json
import pickle
import zipfile

import gymnasium
import numpy as np
import onnx
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import drillyard
from drillyard.cli import main
from drillyard.envs.spaces import ActionCodec
from drillyard.errors import InputError
from tests.export.contract import assert_unity_loads

VECTOR = spaces.Box(-20, 30, (5,))
LOPSIDED = spaces.Box(np.float32([-2, 0]), np.float32([2, 0.7]))
MANY = spaces.Dict({f"obs_{index}": spaces.Box(-9, 9, (1 + index % 2,)) for index in range(11)})
MIXED = spaces.Dict(
    {
        "rays": spaces.Box(np.float32([0, 1]), 9, dtype=np.float32),
        "lamp": spaces.Discrete(3),
        "near": spaces.Box(0, 1, (3, 2)),
    }
)
CASES = {
    "ppo": (PPO, VECTOR, LOPSIDED, {}),
    "ppo with branches": (
        PPO,
        VECTOR,
        spaces.MultiDiscrete([2, 4]),
        {"policy_kwargs": {"activation_fn": torch.nn.ELU}},
    ),
    "ppo without layers": (PPO, spaces.Discrete(4), spaces.Discrete(3), {"policy_kwargs": {"net_arch": []}}),
    "ppo on eleven sensors": (PPO, MANY, spaces.Discrete(3), {"policy_kwargs": {"net_arch": {"pi": [7], "vf": [3]}}}),
    "ppo on a mixed dict": (PPO, MIXED, LOPSIDED, {}),
    "ppo with gsde": (PPO, VECTOR, LOPSIDED, {"use_sde": True, "policy_kwargs": {"full_std": False}}),
    "sac": (SAC, VECTOR, LOPSIDED, {"buffer_size": 9}),
    "sac with gsde": (SAC, VECTOR, LOPSIDED, {"buffer_size": 9, "use_sde": True, "policy_kwargs": {"clip_mean": 0.1}}),
}


class Noise(gymnasium.Env):
    def __init__(self, observations=VECTOR, actions=LOPSIDED):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


def saved_model(path, kind=PPO, observations=VECTOR, actions=LOPSIDED, options=None, normalized=False):
    env = DummyVecEnv([lambda: Noise(observations, actions)])
    is_dict = isinstance(observations, spaces.Dict)
    observations.seed(0)
    if normalized:
        keys = [key for key, part in observations.items() if isinstance(part, spaces.Box)] if is_dict else None
        env = VecNormalize(env, clip_obs=1.2, epsilon=0.01, norm_obs_keys=keys)
    own = {"n_steps": 16, "batch_size": 16, "n_epochs": 1} if kind is PPO else {}
    model = kind("MultiInputPolicy" if is_dict else "MlpPolicy", env, seed=0, device="cpu", **own, **(options or {}))
    model.learn(16)
    with torch.no_grad():
        for parameter in model.policy.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    model.save(path)
    return model, env


@pytest.mark.parametrize("name", CASES)
def test_the_model_has_the_distribution_of_the_original(tmp_path, name):
    kind, observations, actions, options = CASES[name]
    is_normalized = not isinstance(observations, spaces.Discrete)
    model, env = saved_model(tmp_path / "a.zip", kind, observations, actions, options, is_normalized)
    path = drillyard.export_onnx(tmp_path / "a.zip", normalization=env if is_normalized else None)["a"]
    policy = drillyard.load_policy(path, deterministic=True)
    assert_unity_loads(onnx.load(path), policy.backend.spec)
    for _ in range(10):
        raw = observations.sample()
        seen = env.normalize_obs(raw) if is_normalized else raw
        np.testing.assert_allclose(policy.act(raw), model.predict(seen, deterministic=True)[0], atol=1e-4)
        tensor, _ = model.policy.obs_to_tensor(seen)
        if kind is SAC:
            model.actor(tensor)
        theirs = (model.actor.action_dist if kind is SAC else model.policy.get_distribution(tensor)).distribution
        if isinstance(actions, spaces.Box):
            above = (theirs.mean + 0.3 * theirs.stddev).numpy(force=True)[0]
            above = (
                model.policy.unscale_action(np.tanh(above)) if kind is SAC else above.clip(actions.low, actions.high)
            )
            np.testing.assert_allclose(policy.quantiles(raw, 0.617911)[0], above, atol=1e-4)
        else:
            chances = [each.probs.numpy(force=True)[0] for each in (theirs if isinstance(theirs, list) else [theirs])]
            np.testing.assert_allclose(np.hstack(policy.probabilities(raw)), np.hstack(chances), atol=1e-5)
    if observations is MANY:
        assert [sensor.name for sensor in policy.backend.spec.observations] == [f"obs_{i}" for i in range(11)]


def test_the_command_asks_for_statistics_takes_them_as_numbers_and_unpickles_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model, env = saved_model("a.zip", normalized=True)
    env.save("vecnormalize.pkl")
    for name in ("load", "loads"):
        monkeypatch.setattr(pickle, name, lambda *_, **__: pytest.fail("It unpickled."))
    np.savez("other.npz", mean=np.zeros(4), var=np.ones(4), clip=10, epsilon=0)
    refusals = {(): "behind VecNormalize", ("vecnormalize.pkl",): "is a pickle", ("other.npz",): "does not fit"}
    for given, words in refusals.items():
        assert main(["export", "a.zip", *(["--normalization", *given] if given else [])]) == 2
        advice = capsys.readouterr().err
        assert words in advice
    exec(advice.splitlines()[1].strip(), {"numpy": np, "env": env})
    command = ["export", "a.zip", "--normalization", "normalization.npz", "--out", "Assets", "--behavior", "Ball"]
    assert main([*command, "--sensors", "2", "3"]) == 0
    raw = VECTOR.sample()
    acted = drillyard.load_policy("Assets/Ball.onnx", deterministic=True).act([raw[:2], raw[2:]])
    np.testing.assert_allclose(acted, model.predict(env.normalize_obs(raw), deterministic=True)[0], atol=1e-5)
    assert main([*command, "--sensors", "2", "4"]) == 2


@pytest.mark.parametrize("is_switched_off_later", [False, True])
def test_a_vecnormalize_of_rewards_alone_leaves_the_observations_as_they_are(tmp_path, is_switched_off_later):
    """One that has normalized observations before still holds their statistics."""
    env = VecNormalize(DummyVecEnv([Noise]), norm_obs=is_switched_off_later)
    env.reset()
    env.norm_obs = False
    model = PPO("MlpPolicy", env, seed=0, device="cpu", n_steps=16, batch_size=16, n_epochs=1).learn(16)
    model.save(tmp_path / "a.zip")
    policy = drillyard.load_policy(
        drillyard.export_onnx(tmp_path / "a.zip", normalization=env)["a"], deterministic=True
    )
    for raw in np.random.default_rng(0).uniform(-20, 30, (10, 5)).astype(np.float32):
        np.testing.assert_allclose(policy.act(raw), model.predict(raw, deterministic=True)[0], atol=1e-5)


def test_sac_must_be_told_whether_it_was_normalized(tmp_path):
    saved_model(tmp_path / "a.zip", SAC, options={"buffer_size": 9})
    with pytest.raises(InputError, match="--normalization none"):
        drillyard.export_onnx(tmp_path / "a.zip")
    assert drillyard.export_onnx(tmp_path / "a.zip", normalization="none")["a"].exists()


def test_what_would_give_another_policy_is_refused(tmp_path):
    class Planted:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    saved_model(tmp_path / "dqn.zip", DQN, actions=spaces.Discrete(2), options={"buffer_size": 9})

    class HalvingFlattenExtractor(FlattenExtractor):
        def forward(self, observations):
            return observations / 2

    saved_model(tmp_path / "own.zip", options={"policy_kwargs": {"features_extractor_class": HalvingFlattenExtractor}})
    saved_model(tmp_path / "gelu.zip", options={"policy_kwargs": {"activation_fn": torch.nn.GELU}})
    saved_model(tmp_path / "pixels.zip", observations=spaces.Box(0, 255, (8, 8, 3), np.uint8))
    with zipfile.ZipFile(tmp_path / "planted.zip", "w") as archive:
        archive.writestr("data", json.dumps({}))
        archive.writestr("policy.pth", pickle.dumps(Planted(), 2))
    reasons = {
        "dqn": "dqn.policies",
        "gelu": "GELU",
        "pixels": "an image",
        "own": "features extractor",
        "planted": "damaged",
        "none": "does not exist",
    }
    for name, words in reasons.items():
        with pytest.raises(InputError, match=words):
            drillyard.export_onnx(tmp_path / f"{name}.zip")
    assert not (tmp_path / "ran").exists()


def test_it_learns_a_unity_scene_whose_time_limit_it_must_see_through(tmp_path, launcher, free_port):
    """Going on scores less, and is right only to a learner that is told of the truncation and its last observation."""
    env = drillyard.unity_vector_env(launcher, env_args=["--scene", "patience"], base_port=free_port, seed=1).to_sb3()
    try:
        options = {"n_steps": 16, "n_epochs": 4, "gamma": 0.9, "learning_rate": 0.003, "ent_coef": 0.1}
        PPO("MlpPolicy", env, seed=1, device="cpu", **options).learn(4000).save(tmp_path / "a.zip")
        assert np.array(env.env_method("action_masks")).shape == (16, 2)
    finally:
        env.close()
    model = drillyard.export_onnx(tmp_path / "a.zip")["a"]
    assert drillyard.evaluate(model, "builtin:patience", deterministic=True).mean == pytest.approx(0.4)


def test_wide_bounds_do_not_shift_the_actions(tmp_path, caplog):
    wide = spaces.Box(np.float32([0, -1e6, -1, -1e6, -3e38, 0]), np.float32([1e6, 1e6, 1e6, 2, 3e38, 9e4]))
    model, _ = saved_model(tmp_path / "a.zip", actions=wide)
    (path,) = drillyard.export_onnx(tmp_path / "a.zip").values()
    policy, observations = (
        drillyard.load_policy(path, deterministic=True),
        np.stack([VECTOR.sample() for _ in range(20)]),
    )
    np.testing.assert_allclose(policy.act(observations), model.predict(observations, deterministic=True)[0], atol=1e-5)
    ActionCodec(wide, policy.backend.spec.actions)
    assert caplog.messages == []
