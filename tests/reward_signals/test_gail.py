import math

import pytest
import torch

from drillyard.reward_signals.gail import bottleneck_kl, gradient_penalty
from tests.demos.recordings import match_expert, write_episodes
from tests.helpers import ONE_NUMBER, final_score
from tests.reward_signals.building import make_constant, signal_of, walk


@pytest.fixture
def gail(tmp_path):
    """Its expert took only three steps, each seeing 1 and doing 0.5."""
    path = write_episodes(tmp_path / "a.demo", "Toy", ONE_NUMBER, [[([[1]], [0.5], [1])] * 3])
    return lambda **settings: signal_of("gail", demo_path=path, **settings)


def test_the_penalty_takes_one_norm_over_all_inputs_and_all_their_axes():
    weight = torch.tensor(3.0, requires_grad=True)
    first, second = ([torch.randn(5, 1), torch.randn(5, 1, 2, 2)] for _ in range(2))
    penalty = gradient_penalty(lambda x: weight * x[0][:, 0] + 2 * x[1].sum((1, 2, 3)), first, second)
    assert penalty.item() == pytest.approx((5 - 1) ** 2)  # The gradient is (3, 2, 2, 2, 2).
    assert torch.autograd.grad(penalty, weight)[0].item() == pytest.approx(2 * 4 * 3 / 5)


def test_the_penalty_is_taken_evenly_between_the_two_batches():
    torch.manual_seed(0)
    ones = torch.ones(20_000, 1)
    penalty = gradient_penalty(lambda x: x[0][:, 0].square() / 2, [ones], [4 * ones])
    assert penalty.item() == pytest.approx(3, rel=0.03)  # The mean of u^2 for u from 0 to 3.


def test_a_flat_discriminator_gets_a_finite_gradient_from_the_penalty():
    weight = torch.zeros((), requires_grad=True)
    penalty = gradient_penalty(lambda x: weight * x[0][:, 0], [torch.ones(3, 1)], [torch.zeros(3, 1)])
    assert penalty.item() == pytest.approx(1, abs=1e-3)
    assert torch.autograd.grad(penalty, weight)[0].isfinite()


@pytest.mark.parametrize(("form", "expected"), [("positive", 4), ("neutral", 3), ("negative", 0.75)])
def test_the_reward_forms_where_the_discriminator_says_three_quarters(gail, form, expected):
    make_constant((signal := gail(reward_form=form)).head, math.log(3))
    assert signal.rewards(walk(0, 1)).item() == pytest.approx(math.log(expected))


def test_a_certain_discriminator_gives_a_bounded_reward(gail):
    make_constant((signal := gail()).head, 1e6)
    assert signal.rewards(walk(0, 1)).item() == pytest.approx(-math.log(1e-7))


def test_the_logged_losses_match_a_worked_example(gail):
    make_constant((signal := gail()).head, math.log(3))
    assert {tag: value.item() for tag, value in signal.update(walk(*range(9))).items()} == pytest.approx(
        {
            "Losses/GAIL Loss": -math.log(0.75) - math.log(0.25),
            "Policy/GAIL Expert Estimate": 0.75,
            "Policy/GAIL Policy Estimate": 0.75,
            "Policy/GAIL Grad Mag Loss": 10,
        },
        rel=1e-3,
    )


@pytest.mark.parametrize("use_actions", [False, True])
@pytest.mark.parametrize("change", [{"continuous": -0.5}, {"ending": 1}])
def test_actions_and_ends_count_only_with_use_actions(gail, use_actions, change):
    signal = gail(use_actions=use_actions)
    assert (signal.rewards(walk(1, 1)) != signal.rewards(walk(1, 1, **change))).item() == use_actions


def test_the_experts_own_action_is_paid_most(gail):
    signal = gail(use_actions=True, learning_rate=0.02, gradient_penalty=0)
    for _ in range(40):
        for action in (-0.5, 0.5 / 3, 1):
            signal.update(walk(*[1] * 9, continuous=action))
    rewards = {action: signal.rewards(walk(1, 1, continuous=action)).item() for action in (-0.5, 0.5 / 3, 0.5, 1)}
    assert max(rewards, key=rewards.get) == 0.5


def test_only_the_expert_sets_the_normalizer(gail):
    signal = gail(network_settings={"normalize": True})
    signal.observe(batch := walk(50, 60, 70))
    signal.update(batch)
    assert signal.preprocessor.forward([torch.ones(1, 1)])[0].item() == 0


def test_the_bottlenecks_divergence_matches_a_worked_example():
    kl = bottleneck_kl(torch.tensor([[1.0, 2.0], [0.0, 1.0]]), torch.tensor([1.0, 2.0]))
    assert kl.item() == pytest.approx((5 + 1) / 2 + 4 - math.log(4) - 1)


@pytest.mark.parametrize(("mean", "before", "after"), [(0.5, 0, 0.0005 * 31.5), (0, 0.1, 0.1 - 0.00025), (0, 0, 0)])
def test_beta_rises_above_the_information_limit_and_falls_below_it_down_to_zero(gail, mean, before, after):
    signal = gail(use_vail=True)
    make_constant(signal.latent, mean)
    shared = signal.beta.fill_(before)  # As Hogwild holds it.
    logged = signal.update(walk(0, 1, 2))
    assert logged["Losses/GAIL KL Loss"].item() == pytest.approx(128 * mean**2, abs=1e-3)
    assert logged["Policy/GAIL Beta"].item() == shared.item() == pytest.approx(after, abs=1e-6)


def test_beta_pulls_the_latent_towards_the_prior(gail):
    signal = gail(use_vail=True)
    make_constant(signal.latent, 0.5)
    signal.beta.fill_(100)
    signal.update(walk(0, 1, 2))
    assert (signal.latent.bias < 0.5).all()


def test_gail_teaches_what_no_reward_does(tmp_path):
    small = {"hidden_units": 32}
    gail = {
        "demo_path": match_expert(tmp_path / "a.demo"),
        "use_actions": True,
        "learning_rate": 0.01,
        "network_settings": small,
    }
    settings = {
        "hyperparameters": {"batch_size": 128, "buffer_size": 256, "learning_rate": 0.01},
        "network_settings": small,
    }
    without, taught = (
        final_score(tmp_path, "match", 16_000, {"agents": 64}, reward_signals=signals, **settings)
        for signals in ({"extrinsic": {"strength": 0}}, {"gail": gail})
    )
    assert without < 0.58 < 0.65 < taught
