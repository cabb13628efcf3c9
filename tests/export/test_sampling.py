"""onnxruntime seeds its draws itself, so each tolerance here is more than six standard errors."""

import numpy as np
import torch

from drillyard.export.model import build_model
from drillyard.specs import ActionSpec
from tests.export.models import Model
from tests.networks.actors import decide, make_actor, sensor

DRAWS = 40_000
SEEN = np.array([[0.5, -1.0, 2.0]], np.float32)


def sample(actor, allowed=()):
    model = Model(build_model(actor, "Agent", "sentis"))
    return model(obs_0=SEEN.repeat(DRAWS, 0), action_masks=np.tile(allowed, (DRAWS, 1)))


def shares(choices, size):
    return np.bincount(choices, minlength=size) / len(choices)


def with_stds(actor, *stds):
    with torch.no_grad():
        actor.continuous.log_std.copy_(torch.tensor(stds).log())
    return actor


def test_continuous_draws_are_independent_and_have_the_learned_deviations():
    outputs = sample(with_stds(make_actor([sensor(3)], ActionSpec(2)), 0.15, 0.45))
    noise = outputs["continuous_actions"] - outputs["deterministic_continuous_actions"]
    np.testing.assert_allclose(noise.mean(0), 0, atol=0.006)
    np.testing.assert_allclose(noise.std(0), [0.05, 0.15], rtol=0.03)
    assert abs(np.corrcoef(noise.T)[0, 1]) < 0.04


def test_wide_draws_are_clipped_to_the_unit_range():
    actions = sample(with_stds(make_actor([sensor(3)], ActionSpec(1)), 5.0))["continuous_actions"]
    assert (actions.min(), actions.max()) == (-1, 1)


def test_choices_come_as_often_as_the_network_says_and_branches_are_independent():
    actor, allowed = make_actor([sensor(3)], ActionSpec(0, (3, 5))), np.array([1, 1, 1, 1, 0, 1, 1, 0], bool)
    with torch.no_grad():
        actor.discrete.logits.bias += torch.tensor([1, 0, -1, 200, 200, 201, 199, 200])
    first, second = decide(actor, [SEEN], allowed[None])[0].discrete.log_probs.exp()[0]
    pairs = sample(actor, allowed)["discrete_actions"] @ [5, 1]
    np.testing.assert_allclose(shares(pairs, 15), np.outer(first[:3], second).ravel(), atol=0.016)


def test_forbidden_choices_of_a_wide_branch_are_never_taken_even_when_they_are_the_favourites():
    actor, legal = make_actor([sensor(3)], ActionSpec(0, (210,))), [3, 100, 208]
    with torch.no_grad():
        actor.discrete.logits.bias[[0, 209]] = 1e4
        actor.discrete.logits.bias[legal] = -1e3
    outputs = sample(actor, np.isin(np.arange(210), legal))
    assert np.unique(outputs["discrete_actions"]).tolist() == legal
    assert outputs["deterministic_discrete_actions"][0, 0] in legal


def test_a_branch_with_every_choice_forbidden_is_uniform():
    choices = sample(make_actor([sensor(3)], ActionSpec(0, (3, 5))), [0, 0, 0, 0, 0, 0, 1, 0])["discrete_actions"]
    np.testing.assert_allclose(shares(choices[:, 0], 3), [1 / 3] * 3, atol=0.016)
    assert (choices[:, 1] == 3).all()
