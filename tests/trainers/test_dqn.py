import numpy as np
import pytest
import torch

import drillyard
from drillyard.experience.batch import Tensors
from drillyard.export.model import build_model
from drillyard.specs import ActionSpec, BehaviorSpec, ObservationSpec
from tests.export.contract import assert_unity_loads
from tests.export.models import Model
from tests.helpers import final_score, make_collector, make_optimizer

TWO_BRANCHES = BehaviorSpec((ObservationSpec("x", (1,)),), ActionSpec(0, (2, 3)))
LEARNING, TARGET = [1.0, 2.0, 5.0, 3.0, 4.0], [30.0, 10.0, 20.0, 60.0, 40.0]


def constant_dqn(**own):
    """Its two networks give the same values in every state."""
    dqn = make_optimizer(TWO_BRANCHES, trainer_type="dqn", hyperparameters=own)
    for layer, values in ((dqn.actor.discrete.logits, LEARNING), (dqn.target_total, TARGET)):
        layer.weight.data.zero_()
        layer.bias.data = torch.tensor(values)
    return dqn


def one_step(allowed=(1, 1, 1, 1, 1), reward=1.0, discount=0.5):
    later = {"later/obs_0": torch.zeros(1, 1), "later/masks": torch.tensor([allowed]).bool()}
    given = {"returns": torch.tensor([[reward]]), "discounts": torch.tensor([[discount]])}
    return Tensors(later, obs_0=torch.zeros(1, 1), discrete=torch.tensor([[0, 2]]), **given)


@pytest.mark.parametrize(
    ("double", "allowed", "later_value"),
    [
        (False, (1, 1, 1, 1, 1), (30 + 60) / 2),
        (True, (1, 1, 1, 1, 1), (10 + 20) / 2),
        (False, (0, 1, 1, 0, 1), (10 + 40) / 2),
        (True, (1, 0, 0, 1, 1), (30 + 40) / 2),
    ],
)
def test_the_target_is_the_best_allowed_choice_of_each_branch(double, allowed, later_value):
    loss, measured = constant_dqn(double=double, loss="squared").forward(one_step(allowed))
    error = 1 + 0.5 * later_value - (1 + 4) / 2
    assert measured["errors"].item() == pytest.approx(error)
    assert loss.item() == pytest.approx(error**2 / 2)


@pytest.mark.parametrize(("reward", "cost"), [(3.0, 0.125), (7.5, 4.5)])
def test_the_huber_loss_is_square_up_to_1_and_then_linear_and_importance_weighs_it(reward, cost):
    tensors = one_step(reward=reward, discount=0.0)
    assert constant_dqn().forward(tensors)[0].item() == pytest.approx(cost)
    tensors["importance"] = torch.tensor([0.2])
    assert constant_dqn().forward(tensors)[0].item() == pytest.approx(0.2 * cost)


def test_a_hard_update_has_a_long_interval_unless_one_is_given():
    assert [constant_dqn(**own).target_interval for own in ({}, {"tau": 1})] == [1, 250]


def shares_of_first_branch(dqn, step, allowed=(1, 1, 1, 1, 1)):
    policy = make_collector(dqn).policy
    policy.exploration = dqn.exploration(step)
    masks = np.tile(np.array(allowed, bool), (20000, 1))
    return policy.decide([np.zeros((20000, 1), np.float32)], masks, None)["discrete"].mean(0)[0]


def test_epsilon_falls_linearly_and_random_choices_respect_masks():
    dqn = constant_dqn(exploration_end=0.2, exploration_fraction=0.5)
    shares = [shares_of_first_branch(dqn, step) for step in (0, 125_000, 250_000, 400_000)]
    assert shares == pytest.approx([0.5, 0.7, 0.9, 0.9], abs=0.015)
    assert shares_of_first_branch(dqn, 0, (1, 0, 1, 1, 1)) == 0


def test_boltzmann_samples_the_softmax_of_values_over_the_temperature():
    dqn = constant_dqn(exploration="boltzmann", exploration_start=2, exploration_end=0.5)
    shares = [shares_of_first_branch(dqn, step) for step in (0, 500_000)]
    assert shares == pytest.approx([1 / (1 + np.exp(-0.5)), 1 / (1 + np.exp(-2))], abs=0.015)


def test_each_signal_learns_its_own_value_and_the_actor_gives_their_sum():
    dqn = make_optimizer(TWO_BRANCHES, trainer_type="dqn", reward_signals={"extrinsic": {}, "rnd": {}})
    tensors = one_step()
    tensors.update(returns=torch.tensor([[1.0, -3.0]]), discounts=torch.zeros(1, 2))
    for step in range(300):
        measured = dqn.gradient_step(tensors, 0.01 * (1 - step / 300))
    assert measured[dqn.value_tags].tolist() == pytest.approx([1, -3], abs=0.01)
    assert dqn.actor.raw_outputs([torch.zeros(1, 1)], None)["logits"][0, [0, 4]].mean().item() == pytest.approx(
        -2, 0.01
    )


def test_the_model_takes_the_best_allowed_choice_whichever_output_unity_reads():
    model = build_model(constant_dqn().actor, "Agent", "sentis")
    assert_unity_loads(model, TWO_BRANCHES, 0)
    outputs = Model(model)(obs_0=np.zeros((50, 1)), action_masks=np.tile([1, 1, 0, 1, 1], (50, 1)))
    assert outputs["discrete_actions"].tolist() == outputs["deterministic_discrete_actions"].tolist() == [[1, 2]] * 50


@pytest.mark.parametrize("change", [{"trainer_type": "ppo"}, {"network_settings": {"entries": {"room": [0]}}}])
def test_a_run_is_not_resumed_as_a_policy_that_reads_or_acts_differently(tmp_path, change):
    final_score(tmp_path, "corridor", 1600, trainer_type="dqn", hyperparameters={"steps_per_update": 500})
    config = {"default_settings": {"trainer_type": "dqn", **change}}
    with pytest.raises(drillyard.InputError, match="is not the one that was saved"):
        drillyard.train(config, env="builtin:corridor", results_dir=tmp_path, resume=True)


def test_continuous_actions_are_refused_before_anything_is_written(tmp_path):
    with pytest.raises(drillyard.InputError, match=r"dqn cannot learn continuous actions.*Use ppo, sac, poca or td3\."):
        final_score(tmp_path, "balance", 100, trainer_type="dqn")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("memory", [{"sequence_length": 8, "memory_size": 16}, None])
def test_it_remembers_a_cue_with_memory_and_not_without(tmp_path, memory):
    own = {"steps_per_update": 16, "learning_rate": 3e-3, "tau": 0.1, "exploration_end": 0, "n_steps": 3}
    network = {"hidden_units": 16, "memory": memory}
    own["prioritized_replay"] = True
    score = final_score(tmp_path, "remember", 12_000, trainer_type="dqn", hyperparameters=own, network_settings=network)
    assert score > 0.9 if memory else score < 0.7


def test_from_the_same_weights_and_batches_it_ends_where_stable_baselines3_does():
    """Fifty steps, so that the target's lag, Adam's moments and the limit on the gradient's norm all count."""
    sb3 = pytest.importorskip("stable_baselines3")
    shared = {"batch_size": 32, "max_grad_norm": 0.5, "tau": 1}
    theirs = sb3.DQN("MlpPolicy", "Acrobot-v1", seed=0, policy_kwargs={"net_arch": [16, 16]}, device="cpu", **shared)
    theirs.learning_starts = 1000
    theirs.learn(600)
    spec = BehaviorSpec((ObservationSpec("x", (6,)),), ActionSpec(0, (3,)))
    network = {"hidden_units": 16, "activation": "relu"}
    own = shared | {"double": False}
    ours = make_optimizer(spec, trainer_type="dqn", hyperparameters=own, network_settings=network)
    pairs = list(zip(ours.actor.parameters(), theirs.q_net.parameters(), strict=True))
    for mine, other in pairs:
        mine.data.copy_(other)
    ours.reset_targets()
    batches = [theirs.replay_buffer.sample(32) for _ in range(50)]
    for index, batch in enumerate(batches, 1):
        later = {"later/obs_0": batch.next_observations, "later/masks": torch.ones(32, 3, dtype=torch.bool)}
        given = {"returns": batch.rewards, "discounts": 0.99 * (1 - batch.dones)}
        ours.gradient_step(Tensors(later, obs_0=batch.observations, discrete=batch.actions, **given), 1e-4)
        theirs.replay_buffer.sample = lambda *_, batch=batch, **__: batch
        theirs.train(1)
        if index % 10 == 0:
            ours.reset_targets()
            theirs.q_net_target.load_state_dict(theirs.q_net.state_dict())
    for mine, other in pairs:
        torch.testing.assert_close(mine, other, atol=1e-6, rtol=0)
