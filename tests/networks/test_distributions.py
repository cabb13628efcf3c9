import math

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, Normal

from drillyard import InputError
from drillyard.specs import ActionSpec
from tests.networks.actors import decide, make_actor, observe, sensor

SENSORS = [sensor(4)]


def inputs(batch):
    return observe(SENSORS, batch, np.random.default_rng(1))


def test_probabilities_and_entropy_agree_with_torch_distributions():
    distribution, _ = decide(make_actor(SENSORS, ActionSpec(2, (3, 5))), inputs(4))
    draws, choices = torch.linspace(-4, 4, 8).view(4, 2), torch.tensor([[0, 4], [1, 0], [2, 2], [2, 3]])
    normal = Normal(distribution.continuous.mean, distribution.continuous.log_std.exp())
    branches = [Categorical(logits=distribution.discrete.log_probs[:, b, :size]) for b, size in enumerate((3, 5))]
    expected = [normal.log_prob(draws), *(branch.log_prob(choices[:, b]) for b, branch in enumerate(branches))]
    torch.testing.assert_close(distribution.log_prob(draws, choices), torch.column_stack(expected))
    torch.testing.assert_close(distribution.entropy(), normal.entropy().mean(1) + sum(b.entropy() for b in branches))


def test_draws_are_clipped_at_three_and_divided_by_three():
    continuous = decide(make_actor(SENSORS, ActionSpec(4)), inputs(1))[0].continuous
    noise = (torch.tensor([-9, -1.5, 3, 4]) - continuous.mean) / continuous.log_std.exp()
    assert continuous.action_at(noise)[0].tolist() == pytest.approx([-1, -0.5, 1, 1], abs=1e-5)


def test_forbidden_choices_of_a_wide_branch_have_no_probability_even_when_favoured():
    actor, legal = make_actor(SENSORS, ActionSpec(0, (210,))), [3, 100, 209]
    allowed = np.tile(np.isin(np.arange(210), legal), (20, 1))
    with torch.no_grad():
        actor.discrete.logits.bias[0] = 1e4
    discrete = decide(actor, inputs(20), allowed)[0].discrete
    assert not discrete.log_probs.exp()[:, 0][~allowed].any()
    torch.testing.assert_close(discrete.log_probs.exp().sum(2), torch.ones(20, 1))


def test_a_branch_with_every_choice_forbidden_is_uniform_over_its_own_choices():
    allowed = np.array([[0, 0, 0, 0, 1, 0, 0, 0]], bool)
    discrete = decide(make_actor(SENSORS, ActionSpec(0, (3, 5))), inputs(1), allowed)[0].discrete
    torch.testing.assert_close(discrete.log_probs.exp()[0], torch.tensor([[1 / 3] * 3 + [0, 0], [0, 1, 0, 0, 0]]))
    assert discrete.entropy()[0].tolist() == pytest.approx([math.log(3), 0])


def test_gradients_under_masks_are_finite_and_miss_the_forbidden_choices():
    actor = make_actor(SENSORS, ActionSpec(0, (3, 5)))
    allowed = torch.tensor([[0, 0, 0, 0, 1, 1, 0, 0]] * 4, dtype=torch.bool)
    distribution, _ = actor([torch.from_numpy(inputs(4)[0])], allowed)
    (distribution.log_prob(None, torch.tensor([[0, 1]] * 4)).sum() + distribution.entropy().sum()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in actor.parameters())
    assert torch.equal(actor.discrete.logits.bias.grad != 0, allowed[0])


@pytest.mark.parametrize("actions", [ActionSpec(), ActionSpec(1, (2, 0))])
def test_a_behavior_with_nothing_to_choose_is_refused(actions):
    with pytest.raises(InputError, match="nothing to choose"):
        make_actor(SENSORS, actions)
