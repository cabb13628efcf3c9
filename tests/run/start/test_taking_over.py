"""A trained policy stays good when a run of another algorithm, or of an edited scene, takes it over."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import drillyard
from drillyard import InputError
from drillyard.checkpoints.mlagents import _twin_critic
from drillyard.checkpoints.transfer import Alignment
from drillyard.config.network import NetworkSettings
from drillyard.networks.critics import TwinCritic
from drillyard.run.start.trials import _find_gap, _gaps
from drillyard.trainers import off_policy
from tests.helpers import ONE_NUMBER
from tests.run.tiny import Pair, Probe, saved, settings, status, train

SEEN = np.random.default_rng(0).uniform(-1, 1, (200, 3)).astype(np.float32)
WEIGHTS = np.array([0.3, -0.2, 0.1])


class Aim(gymnasium.Env):
    """Give a weighted sum of three numbers. They lie at `places`, among others that look the same."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, places=(0, 1, 2), size=3, is_split=False):
        self._places, self._size, self._is_split = list(places), size, is_split
        self.observation_space = (
            spaces.Tuple([spaces.Box(-1, 1, (1,))] * size) if is_split else spaces.Box(-1, 1, (size,))
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._numbers = self.np_random.uniform(-1, 1, self._size).astype(np.float32)
        return self._seen(), {}

    def step(self, action):
        return self._seen(), -abs(float(action[0] - self._numbers[self._places] @ WEIGHTS)), True, False, {}

    def _seen(self):
        return tuple(self._numbers[:, None]) if self._is_split else self._numbers


def behavior(trainer, max_steps, **own):
    sizes = {"buffer_size": 256, "num_epoch": 4} if trainer == "ppo" else {"steps_per_update": 4}
    return {
        "trainer_type": trainer,
        "max_steps": max_steps,
        "hyperparameters": {"batch_size": 64, "learning_rate": 0.005, **sizes, **own},
        "network_settings": {"hidden_units": 16, "num_layers": 1},
    }


def actions(run, seen=SEEN):
    return drillyard.load_policy(run, deterministic=True).act(seen)[:, 0]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    train(folder / "ppo", Aim, behavior("ppo", 4000), num_envs=16)
    train(folder / "sac", Aim, behavior("sac", 1600, init_entcoef=0.02), num_envs=16)
    assert all(np.abs(actions(run) - SEEN @ WEIGHTS).mean() < 0.07 for run in folder.iterdir())
    return folder


@pytest.mark.parametrize(("source", "trainer"), [("ppo", "sac"), ("ppo", "td3"), ("sac", "ppo")])
def test_another_algorithm_starts_with_the_same_actions(trained, tmp_path, source, trainer):
    train(tmp_path / "run", Aim, behavior(trainer, 4), initialize_from=trained / source)
    np.testing.assert_allclose(actions(tmp_path / "run"), actions(trained / source), atol=0.02)


def test_sac_starts_with_the_noise_that_ppo_had(trained, tmp_path):
    train(tmp_path / "run", Aim, behavior("sac", 4), initialize_from=trained / "ppo")
    old, new = (drillyard.load_policy(run, seed=0).act(0 * SEEN).std() for run in (trained / "ppo", tmp_path / "run"))
    assert new == pytest.approx(old, rel=0.1)


def test_fresh_critics_and_coefficients_do_not_turn_a_loaded_actor_into_noise(trained, tmp_path, monkeypatch):
    def noise(run):
        own = behavior("sac", 800, steps_per_update=2)
        train(tmp_path / run, Aim, own, initialize_from=trained / "ppo", num_envs=16)
        return drillyard.load_policy(tmp_path / run, seed=0).act(0 * SEEN).std()

    kept = noise("with")
    monkeypatch.setattr(off_policy.OffPolicyOptimizer, "warm_start", lambda *_: None)
    assert noise("without") > 1.5 * kept


def test_a_new_state_predictor_does_not_have_trained_critics_fitted_again(trained, tmp_path, caplog):
    caplog.set_level("INFO", "drillyard")
    own = behavior("sac", 800, state_prediction=0.05)
    train(tmp_path / "run", Aim, own, initialize_from=trained / "sac", num_envs=16)
    assert "its prediction of the next state" in caplog.text
    assert "Fitting the critics" not in caplog.text


def test_full_strength_stays_full_strength(tmp_path):
    """A head that is only scaled would give tanh(1), which is 0.76."""
    run = train(tmp_path / "ppo", Aim, behavior("ppo", 4)).run_folder
    checkpoint = saved(run, "Aim")
    checkpoint.tensors["actor.continuous.mean.weight"].zero_()
    checkpoint.tensors["actor.continuous.mean.bias"].fill_(3)
    (run / "Aim/checkpoint.pt").write_bytes(checkpoint.to_bytes())
    train(tmp_path / "sac", Aim, behavior("sac", 4), initialize_from="ppo", num_envs=16)
    assert actions(tmp_path / "sac").min() > 0.98


@pytest.mark.parametrize(
    "places", [(2, 3, 4), (0, 3, 4), (0, 1, 2), (1, 2, 3)], ids=["front", "middle", "end", "both ends"]
)
def test_weights_follow_their_entries_wherever_new_ones_were_added(trained, tmp_path, places):
    train(tmp_path / "run", lambda: Aim(places, 5), behavior("ppo", 16), initialize_from=trained / "ppo", num_envs=16)
    seen = np.ones((len(SEEN), 5), np.float32)
    seen[:, places] = SEEN
    np.testing.assert_allclose(actions(tmp_path / "run", seen), actions(trained / "ppo"), atol=1e-6)


def test_of_places_that_score_alike_an_end_is_taken():
    def score(alignment):
        return noise.normal(alignment.gaps[0][0] < 3, 0.1)

    noise = np.random.default_rng(0)
    assert all(
        _find_gap(_gaps(Alignment(), 0, 10, 2), 0, 10, score, lambda _: False).gaps == {0: [0, 1]} for _ in range(10)
    )


def test_a_sensor_without_a_name_may_be_added_in_front(tmp_path):
    train(tmp_path / "old", lambda: Aim(is_split=True), behavior("ppo", 2000), num_envs=16)
    train(tmp_path / "new", lambda: Aim((1, 2, 3), 4, True), behavior("ppo", 16), initialize_from="old", num_envs=16)
    seen = list(SEEN.T[:, :, None])
    np.testing.assert_allclose(actions(tmp_path / "new", [seen[2], *seen]), actions(tmp_path / "old", seen), atol=1e-6)


def test_changed_entries_are_taken_as_written(trained, tmp_path):
    def start(entries):
        own = behavior("ppo", 4) | {"changed_entries": {"observation": entries}}
        return train(tmp_path / "run", Aim(size=5), own, initialize_from=trained / "ppo").run_folder

    with pytest.raises(InputError, match="must list 2 positions below 5"):
        start([0])
    np.testing.assert_allclose(
        actions(start([0, 3]), np.insert(SEEN, [0, 2], 1, 1)), actions(trained / "ppo"), atol=1e-6
    )


def test_a_behavior_that_the_scene_has_gained_starts_afresh_beside_the_old_one(tmp_path, caplog):
    old = train(tmp_path / "old")
    new = train(tmp_path / "new", Pair(), settings(max_steps=16), initialize_from="old")
    assert new.models["Match"].read_bytes() == old.models["Match"].read_bytes()
    assert "'Obey', so that one starts from scratch" in caplog.text


def test_the_scale_of_the_old_rewards_is_left_behind(tmp_path):
    own = settings(reward_signals={"extrinsic": {"reward_normalization": "standard"}})
    train(tmp_path / "old", Probe(reward=lambda step: 1000 * (step % 2)), own)
    train(tmp_path / "new", Probe(reward=lambda step: step % 2), own, initialize_from="old")
    assert saved(tmp_path / "new", "Probe").tensors["signals.scales.extrinsic.mean"] == pytest.approx(0.5)


@pytest.mark.parametrize("reward", [1, 10], ids=["edited", "unchanged"])
def test_the_best_model_is_chosen_anew_only_after_the_rewards_were_edited(tmp_path, reward):
    run, best = tmp_path / "run", tmp_path / "run/Probe/best.onnx"
    train(run, Probe(reward=lambda step: 10 + 5 * (step < 100)), settings(score_window=5, max_steps=192))
    old = best.read_bytes()
    train(run, Probe(reward=lambda _: reward), settings(score_window=5, max_steps=320), resume=True)
    retired = [path.read_bytes() for path in run.glob("Probe/best.*.onnx")]
    assert (best.read_bytes() == old, retired) == ((False, [old]) if reward == 1 else (True, []))


def test_a_self_play_run_of_mlagents_keeps_its_rating(tmp_path):
    run = shutil.copytree(Path(__file__).parents[2] / "checkpoints/mlagents_runs/match", tmp_path / "run")
    manifest = status(run)
    manifest["Match"]["elo"] = 1750.0
    (run / "run_logs/training_status.json").write_text(json.dumps(manifest), encoding="utf-8")
    own = {"trainer_type": "auto", "max_steps": 1, "self_play": {}}
    assert status(train(run, behavior=own, resume=True).run_folder)["Match"]["elo"] == 1750


def test_the_twin_critics_of_mlagents_give_their_own_values():
    torch.manual_seed(0)
    layers = {"network_body._body_endoder.seq_layers.0": (2, 4), "value_heads.value_heads.extrinsic": (4, 2)}
    twins = [{name: torch.nn.Linear(*sizes) for name, sizes in layers.items()} for _ in range(2)]
    theirs = {
        f"q{number}_network.{name}.{part}": tensor
        for number, twin in enumerate(twins, 1)
        for name, layer in twin.items()
        for part, tensor in layer.state_dict().items()
    }
    critic = TwinCritic(ONE_NUMBER, NetworkSettings(hidden_units=4, num_layers=1), ["extrinsic"], False)
    critic.load_state_dict(
        {name[7:]: each for name, each in _twin_critic(theirs).items() if name.startswith("critic.")}
    )
    state, action = torch.randn(2, 5, 1)
    expected = [
        head(torch.nn.functional.silu(body(torch.cat([state, action], 1)))) for body, head in map(dict.values, twins)
    ]
    torch.testing.assert_close(critic(state, action)[:, :, 0], torch.stack(expected))
