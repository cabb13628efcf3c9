import math

import numpy as np
import pytest
import torch
from torch import distributions

from drillyard.experience.chunk import row_bytes
from drillyard.networks.distributions import SquashedGaussian
from drillyard.optim.gradient_step import GradientStep
from drillyard.specs import GOES_ON, TERMINATED, TRUNCATED, ActionSpec, BehaviorSpec, ObservationSpec
from drillyard.trainers import losses
from tests.helpers import feed, make_collector, make_optimizer, play, update_once

LOG_TWO_PI = math.log(2 * math.pi)


def worked_example(monkeypatch, actions, q_values, target_q_values, ending=TRUNCATED):
    """One transition with reward 1 and first choices, under constant networks: a uniform policy, a standard normal
    whose noise is held at 0, gamma 0.5 and coefficients of 0.1."""
    monkeypatch.setattr(torch, "randn", lambda *shape, generator: torch.zeros(shape))
    sac = make_optimizer(
        BehaviorSpec((ObservationSpec("x", (1,)),), actions),
        trainer_type="sac",
        hyperparameters={"init_entcoef": 0.1, "batch_size": 1, "tau": 0.25},
        reward_signals={"extrinsic": {"gamma": 0.5}},
    )
    for parameter in sac.actor.parameters():
        parameter.data.zero_()
    for critic, values in ((sac.critic, q_values), (sac.target, target_q_values)):
        critic.heads["extrinsic"].weight.data.zero_()
        critic.heads["extrinsic"].bias.data.copy_(torch.tensor(values).unsqueeze(1))
    feed(collector := make_collector(sac), [(0, 0, 0, GOES_ON)], [(0, 0, 1, ending)])
    chunk = collector.flush()
    chunk.columns.get("discrete", np.zeros(1))[:] = 0
    sac.add(chunk)
    sac._starts_per_batch = 1
    update_once(sac, 1e-3)
    sac.report_logged()
    return sac, [sac.reported[f"Losses/{name} Loss"][0] for name in ("Q1", "Q2", "Policy")]


def test_continuous_losses_match_a_worked_example(monkeypatch):
    sac, losses = worked_example(monkeypatch, ActionSpec(3), [[2], [5]], [[8], [6]])
    bonus = 0.1 * 3 * LOG_TWO_PI / 2
    target = 1 + 0.5 * (6 + bonus)
    assert losses == pytest.approx([(2 - target) ** 2 / 2, (5 - target) ** 2 / 2, -(2 + bonus)], rel=1e-5)
    assert sac.target.heads["extrinsic"].bias.flatten().tolist() == pytest.approx([6.5, 5.75], abs=1e-3)
    assert sac.target_entropies(None, None).tolist() == [-3]


def test_a_termination_leaves_only_the_reward(monkeypatch):
    _, losses = worked_example(monkeypatch, ActionSpec(1), [[2], [5]], [[8], [6]], TERMINATED)
    assert losses[:2] == [0.5, 8]


@pytest.mark.parametrize("continuous_size", [0, 2])
def test_discrete_and_hybrid_losses_match_a_worked_example(monkeypatch, continuous_size):
    q, target_q = [[1, 3, 3, 6, 9], [0, 0, 8, 2, 2]], [[2, 2, 6, 6, 6], [9, 9, 9, 9, 9]]
    _, losses = worked_example(monkeypatch, ActionSpec(continuous_size, (2, 3)), q, target_q)
    bonus = 0.1 * (continuous_size * LOG_TWO_PI / 2 + (math.log(2) + math.log(3)) / 2)
    target = 1 + 0.5 * ((2 + 6) / 2 + bonus)
    taken, expected = [(1 + 3) / 2, (0 + 8) / 2], min((2 + 6) / 2, (0 + 4) / 2)
    assert losses == pytest.approx([*((value - target) ** 2 / 2 for value in taken), -(expected + bonus)], rel=1e-5)


def test_the_actors_loss_does_not_move_the_critics(monkeypatch):
    sac, _ = worked_example(monkeypatch, ActionSpec(1, (2,)), [[1, 1], [1, 1]], [[0, 0], [0, 0]], TERMINATED)
    assert sac.critic.heads["extrinsic"].bias.flatten().tolist() == [1] * 4
    assert sac.actor.continuous.log_std.bias.item() > 0
    assert (sac.log_coefficients.exp() < 0.1).all()


def test_the_squashed_density_is_torchs_and_stays_finite_at_the_limits():
    mean, log_std, noise = torch.randn(3, 50, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) / 2
    action, log_prob = SquashedGaussian(mean, log_std).sample(noise)
    base = distributions.Normal(mean, log_std.exp())
    torch.testing.assert_close(
        log_prob, distributions.TransformedDistribution(base, distributions.TanhTransform()).log_prob(action).sum(1)
    )
    assert SquashedGaussian(mean.float() * 1e3, log_std.float()).sample(noise.float())[1].isfinite().all()


def test_a_branchs_target_entropy_follows_its_mask():
    allowed = torch.tensor([[[1, 1, 1, 1], [1, 0, 0, 0]], [[0, 1, 1, 0], [0, 0, 0, 0]]], dtype=torch.bool)
    targets = losses.discrete_target_entropies(allowed, torch.tensor([4, 3]), 0.2)
    torch.testing.assert_close(targets, 0.2 * torch.tensor([[4.0, 1], [2, 3]]).log())


def test_two_branches_settle_at_their_own_coefficients_and_entropies():
    """In both branches choice 0 earns 1. Equal coefficients would put the wide branch far above its target."""
    spec = BehaviorSpec((ObservationSpec("x", (1,)),), ActionSpec(0, (2, 12)))
    own = {"learning_rate": 0.01, "batch_size": 128, "init_entcoef": 0.5, "learning_rate_schedule": "linear"}
    sac = make_optimizer(
        spec, trainer_type="sac", hyperparameters=own, max_steps=600, network_settings={"hidden_units": 4}
    )
    feed(
        collector := make_collector(sac),
        [(i, 1, 0, GOES_ON) for i in range(728)],
        [(i, 1, 0, TERMINATED) for i in range(728)],
    )
    chunk = collector.flush()
    chunk.columns["reward"] = (chunk.columns["discrete"] == 0).mean(1, np.float32)
    sac.add(chunk)
    for step in range(600):
        update_once(sac, sac.learning_rate(step))
        sac.report_logged()
    entropies, coefficients = (
        [sac.reported[f"Policy/Branch {b} Entropy{kind}"][-1] for b in (0, 1)] for kind in ("", " Coeff")
    )
    assert entropies == pytest.approx([0.2 * math.log(2), 0.2 * math.log(12)], rel=0.1)
    # A softmax has those entropies where the reward gap of 1 is 3.44 and 4.59 times the coefficient.
    assert coefficients == pytest.approx([1 / 3.44, 1 / 4.59], rel=0.1)


@pytest.mark.parametrize("steps_per_update", [0.5, 7])
def test_updates_follow_steps_per_update_after_buffer_init_steps(steps_per_update):
    own = {"steps_per_update": steps_per_update, "buffer_init_steps": 30, "batch_size": 4}
    sac = play("match", 8, options={"agents": 4}, trainer_type="sac", hyperparameters=own)
    assert sac.steps_until_update() > 2
    for _ in range(3):
        sac.play_on(3)
        sac.learn(0)
    assert sac.updates == (4 * 16 - 30) // steps_per_update


@pytest.mark.parametrize("scene", ["match", "remember", "spot", "crowd", "obey"])
def test_every_sensor_trains_with_memory_and_priorities(scene):
    own = {
        "batch_size": 8,
        "steps_per_update": 20,
        "prioritized_replay": True,
        "n_steps": 2,
        "burn_in": 1,
        "buffer_size": 60,
    }
    network = {"hidden_units": 8, "memory": {"sequence_length": 2, "memory_size": 4}, "normalize": True}
    sac = play(scene, 20, options={"agents": 3}, trainer_type="sac", hyperparameters=own, network_settings=network)
    before = {name: tensor.clone() for name, tensor in sac.named_parameters()}
    sac.learn(0)
    unchanged = [
        name for name, tensor in sac.named_parameters() if name.endswith("weight") and tensor.equal(before[name])
    ]
    assert not unchanged
    assert len(np.unique(sac.replay.tree.priorities)) > 3


def test_a_row_holds_at_most_48_bytes_beside_its_data():
    sac = play("balance", 2, trainer_type="sac", hyperparameters={"prioritized_replay": True})
    data = row_bytes({name: sac.replay.table.layout[name] for name in ("obs_0", "continuous", "reward")})
    assert sac.buffer_bytes(sac.setup.spec, sac.setup.settings) / 50000 - data <= 48


def bandit(**own):
    """Choice 1 of three earns 1, and the buffer has tried them all."""
    spec = BehaviorSpec((ObservationSpec("x", (1,)),), ActionSpec(0, (3,)))
    sac = make_optimizer(spec, trainer_type="sac", hyperparameters={"learning_rate": 0.03, "batch_size": 32, **own})
    feed(collector := make_collector(sac), *([(i, 1, 0, end) for i in range(200)] for end in (GOES_ON, TERMINATED)))
    chunk = collector.flush()
    chunk.columns["reward"] = (chunk.columns["discrete"][:, 0] == 1).astype(np.float32)
    sac.add(chunk)
    return sac


def test_a_policy_that_is_sure_of_the_wrong_choice_recovers():
    sac = bandit(init_entcoef=0.01)
    sac.actor.discrete.logits.bias.data[0] = 60
    for _ in range(200):
        update_once(sac, 0.03)
    assert sac.actor.forward([torch.ones(1, 1)])[0].discrete.log_probs.exp()[0, 0, 1] > 0.8


@pytest.mark.parametrize(("most", "is_held"), [(0.02, True), (None, False)])
def test_a_coefficient_stops_at_max_entcoef(most, is_held):
    sac = bandit(init_entcoef=0.01, max_entcoef=most)
    for _ in range(200):
        update_once(sac, 0.03)
    assert (sac.log_coefficients.exp().item() == pytest.approx(0.02)) == is_held


def test_a_coefficient_whose_entropy_stays_above_its_target_stops_falling():
    own = {"batch_size": 8, "discrete_target_entropy_scale": 0.001, "init_entcoef": 1.01e-6, "learning_rate": 0.1}
    sac = play("remember", 4, trainer_type="sac", hyperparameters=own)
    update_once(sac, 0.1)
    assert sac.log_coefficients.exp().item() == pytest.approx(1e-6, rel=1e-3)


@pytest.mark.parametrize("shared", [False, True])
def test_the_actor_has_a_rate_of_its_own_except_in_encoders_that_the_critics_train(shared):
    sac = make_optimizer(
        BehaviorSpec((ObservationSpec("grid", (2, 5, 5)),), ActionSpec(2)),
        trainer_type="sac",
        hyperparameters={"actor_rate_scale": 0.25, "shared_encoders": shared},
    )
    before = [each.detach().clone() for each in sac.adam.trained]
    sac.adam.step(sum(each.sum() for each in sac.adam.trained), 0.1)  # Adam's first step is as long as the rate.
    for name, old, new in zip(sac.adam.names, before, sac.adam.trained, strict=True):
        is_slow = name.startswith("actor.") and not (shared and ".sensors." in name)
        torch.testing.assert_close(old - new, torch.full_like(old, 0.025 if is_slow else 0.1))
    assert any(name.startswith("actor.") and ".sensors." in name for name in sac.adam.names)


def test_a_recorded_update_takes_up_another_twin_value():
    def trained(mode):
        torch.manual_seed(0)
        spec = BehaviorSpec((ObservationSpec("x", (1,)),), ActionSpec(1))
        sac = make_optimizer(spec, trainer_type="sac", hyperparameters={"twin_value": "mean", "batch_size": 2})
        sac.gradient_step = GradientStep(sac, sac.adam, mode)
        feed(collector := make_collector(sac), [(0, 0, 0, GOES_ON)], [(0, 1, 1, GOES_ON)], [(0, 2, 1, TRUNCATED)])
        sac.add(collector.flush())
        update_once(sac, 1e-3)
        own = sac.hyperparameters.model_copy(update={"twin_value": "lower", "weight_decay": 0.5})
        sac.retune(sac.setup.settings.model_copy(update={"hyperparameters": own}))
        update_once(sac, 1e-3)
        assert sac.adam.weight_decay == 0.5
        sac.report_logged()
        return sac.reported["Losses/Policy Loss"]

    assert trained("always") == pytest.approx(trained("never"), rel=1e-4)
