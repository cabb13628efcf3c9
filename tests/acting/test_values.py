"""What a policy says of its chances and values, against its own samples and the true returns."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import drillyard
from drillyard.errors import InputError
from drillyard.experience.batch import Tensors
from tests.run.tiny import Probe, settings, train


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    return train(tmp_path_factory.mktemp("values") / "a", behavior=settings(hyperparameters={"learning_rate": 0.03}))


@pytest.mark.parametrize("name", ["Match.onnx", "Match/checkpoint.pt"])
def test_probabilities_and_quantiles_are_those_of_its_samples(hybrid, name):
    policy = drillyard.load_policy(hybrid.run_folder / name, seed=0)
    seen, mask = [np.float32([0.5, -0.5]), np.eye(8, dtype=np.float32)[1]], np.array([1, 1, 0, 1, 1, 0, 1, 1])
    values, choices = policy.act([np.tile(each, (20_000, 1)) for each in seen], np.tile(mask, (20_000, 1)))
    chances = policy.probabilities(seen, mask)
    assert chances[0][2] == chances[1][2] == 0
    for own, drawn in zip(chances, choices.T, strict=True):
        np.testing.assert_allclose(own, np.bincount(drawn, minlength=len(own)) / len(drawn), atol=0.015)
    np.testing.assert_allclose(policy.quantiles(seen), np.quantile(values, [0.16, 0.5, 0.84], 0), atol=0.015)
    assert [each.shape for each in policy.probabilities([each[None] for each in seen])] == [(1, 3), (1, 5)]


def test_a_model_says_where_the_values_are(hybrid):
    with pytest.raises(InputError, match=r"no critic.*checkpoint\.pt"):
        drillyard.load_policy(hybrid.run_folder).value([np.zeros(2), np.zeros(8)])


REPLAY = {"buffer_size": 1000, "buffer_init_steps": 32, "learning_rate": 0.01, "learning_rate_schedule": "linear"}
ROLLOUT = {"learning_rate": 0.02, "num_epoch": 8}
LEARNERS = {
    "ppo": ("ppo", ROLLOUT, None),
    "poca": ("poca", ROLLOUT, None),
    "sac": ("sac", REPLAY | {"tau": 0.1, "init_entcoef": 1e-4}, None),
    "td3": ("td3", REPLAY | {"tau": 0.1}, None),
    "dqn": ("dqn", REPLAY | {"tau": 0.1}, spaces.Discrete(2)),
}


@pytest.mark.parametrize("name", LEARNERS)
def test_the_value_is_the_games_own_discounted_return_whatever_scale_it_was_learned_in(tmp_path, name):
    """Each of two steps pays 100."""
    kind, own, actions = LEARNERS[name]
    game = Probe(lambda step: [step % 2], lambda _: 100, length=2, actions=actions)
    extrinsic = {"gamma": 0.5, "strength": 0.3, "reward_normalization": "bounded"}
    signals = {"rnd": {"strength": 0.1, "network_settings": {"hidden_units": 4}}, "extrinsic": extrinsic}
    behavior = settings({"hidden_units": 16}, trainer_type=kind, max_steps=640, reward_signals=signals)
    behavior["hyperparameters"] = {"batch_size": 32, "buffer_size": 64, **own}
    policy = drillyard.load_policy(train(tmp_path / "a", game, behavior).run_folder / "Probe/checkpoint.pt")
    assert [policy.value([0]), policy.value([1])] == pytest.approx([150, 100], rel=0.08)


@pytest.mark.parametrize(
    ("kind", "network"),
    [
        *((kind, {"memory": {"memory_size": 8, "sequence_length": 4}}) for kind in ("ppo", "poca", "sac", "dqn")),
        ("sac", {"traces": [0.5]}),
    ],
)
def test_asking_changes_no_memory_and_acting_advances_the_critics_too(tmp_path, kind, network):
    behavior = settings(network, trainer_type=kind) | {"hyperparameters": {"batch_size": 32, "buffer_size": 64}}
    path = train(tmp_path / "a", Probe(actions=spaces.Discrete(3)), behavior).run_folder / "Probe/checkpoint.pt"
    asked, silent = (drillyard.load_policy(path) for _ in range(2))
    episode, values = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32), []
    for seen in episode:
        values.append(asked.value(seen))
        assert asked.probabilities(seen).sum() == pytest.approx(1)
        assert asked.value(seen) == values[-1]
        asked.act(seen)
    for seen in episode[:-1]:
        silent.act(seen)
    assert silent.value(episode[-1]) == values[-1]
    silent.reset()
    assert silent.value(episode[-1]) != values[-1]
    if kind != "poca" and "memory" in network:  # As training reads the episode: whole, from a blank memory.
        whole = Tensors(obs_0=torch.tensor(episode), memory=torch.zeros(1, 8), critic_memory=torch.zeros(1, 8))
        expected, _ = asked.critic._optimizer.state_values(whole)
        np.testing.assert_allclose(values, expected.numpy(force=True)[:, 0], atol=1e-5)


def test_a_checkpoint_of_mlagents_has_values_too():
    policy = drillyard.load_policy("tests/checkpoints/mlagents_runs/match/Match/checkpoint.pt")
    assert np.isfinite(policy.value([np.zeros(2), np.zeros(8)]))
