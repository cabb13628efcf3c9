import numpy as np
import pytest
import torch

import drillyard
from drillyard.experience.batch import Tensors
from drillyard.specs import ActionSpec, BehaviorSpec, ObservationSpec
from tests.helpers import final_score, make_collector, make_optimizer, play

SPEC = BehaviorSpec((ObservationSpec("x", (1,)),), ActionSpec(1))


def linear_td3(**own):
    """The target twins are worth 2 + a and 4 - 3a for the action a, and the target actor does 0.25."""
    network = {"hidden_units": [1], "activation": "relu"}
    td3 = make_optimizer(SPEC, trainer_type="td3", hyperparameters=own, network_settings=network)
    hidden, head = td3.target.trunk.layers[0], td3.target.heads["extrinsic"]
    hidden.weight.data, hidden.bias.data = torch.tensor([[0.0, 1.0]] * 2), torch.ones(2, 1, 1)
    head.weight.data, head.bias.data = torch.tensor([[1.0], [-3.0]]), torch.tensor([1.0, 7.0]).view(2, 1, 1)
    td3.target_head.mean.weight.data.zero_()
    td3.target_head.mean.bias.data = torch.tensor([0.25]).atanh()
    return td3


def test_the_target_is_the_lower_twin_at_the_target_action_with_clipped_noise():
    later = Tensors(obs_0=torch.zeros(4, 1), noise=torch.tensor([[0.0], [-1.0], [2.0], [9.0]]))
    values = linear_td3()._later_values(later)
    assert values[:, 0].tolist() == pytest.approx([2.25, 2.05, 4 - 3 * 0.65, 4 - 3 * 0.75])
    assert linear_td3(target_noise_clip=5)._later_values(later)[3, 0] == pytest.approx(1)


def test_the_actor_and_the_targets_move_only_at_every_third_step():
    td3 = play("mimic", 6, trainer_type="td3", hyperparameters={"policy_delay": 3, "batch_size": 8})
    parts, moves = (td3.critic, td3.actor, td3.target, td3.target_body), []
    for _ in range(6):
        before = [next(part.parameters()).clone() for part in parts]
        td3._update(0.01, 0)
        moves.append([not next(part.parameters()).equal(old) for part, old in zip(parts, before, strict=True)])
    assert moves == [[True, False, False, False], [True, False, False, False], [True] * 4] * 2


def test_it_acts_at_random_until_its_first_update_and_then_with_noise():
    td3 = make_optimizer(SPEC, trainer_type="td3", hyperparameters={"exploration_noise": 0.2})
    states = [np.zeros((20000, 1), np.float32)]
    assert make_collector(td3).policy.act(states, None, None)["continuous"].std() == pytest.approx(3**-0.5, 0.02)
    td3.updates += 1
    assert make_collector(td3).policy.act(states, None, None)["continuous"].std() == pytest.approx(0.2, 0.02)


def test_discrete_actions_are_refused(tmp_path):
    with pytest.raises(drillyard.InputError, match="Use dqn for discrete actions"):
        final_score(tmp_path, "corridor", 100, trainer_type="td3")


def test_it_learns_and_its_model_and_checkpoint_play_without_noise(tmp_path):
    own = {"steps_per_update": 4, "learning_rate": 3e-3, "tau": 0.05, "buffer_init_steps": 500}
    settings = {"trainer_type": "td3", "hyperparameters": own, "network_settings": {"hidden_units": 32}}
    final_score(tmp_path, "balance", 6000, **settings)
    scores = [
        drillyard.evaluate(tmp_path / "ppo" / file, episodes=12, deterministic=deterministic).mean
        for file, deterministic in (("Balance.onnx", False), ("Balance.onnx", True), ("Balance/checkpoint.pt", False))
    ]
    assert scores[0] > 20
    assert scores == pytest.approx([scores[0]] * 3, rel=0.05)
