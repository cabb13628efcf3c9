import numpy as np
import pytest
import torch

from drillyard.acting.actor_backend import ActorBackend
from drillyard.acting.policy import Policy
from drillyard.specs import ActionSpec, BehaviorSpec, ObservationSpec
from tests.helpers import make_optimizer

SPEC = BehaviorSpec((ObservationSpec("x", (3,)),), ActionSpec(2, (2, 5)))
X = np.float32([[0.5, -1, 2]])


@pytest.fixture
def actor():
    actor = make_optimizer(SPEC).actor
    actor.discrete.logits.bias.data = torch.tensor([0.0, 1, 2, 0, -1, 1, 3])
    actor.continuous.log_std.data = torch.tensor([-1.0, 0.7])
    return actor


def test_samples_follow_the_distribution_that_the_loss_uses(actor):
    allowed = np.array([[1, 1, 1, 1, 1, 1, 0]], bool).repeat(20_000, 0)
    decided = Policy(ActorBackend(actor), np.random.default_rng(0)).decide([X.repeat(20_000, 0)], allowed, None)
    with torch.no_grad():
        distribution, _ = actor([torch.tensor(X.repeat(20_000, 0))], torch.tensor(allowed))
        expected = distribution.log_prob(torch.tensor(decided["raw_actions"]), torch.tensor(decided["discrete"]))
    np.testing.assert_allclose(decided["log_probs"], expected, atol=1e-4)
    np.testing.assert_allclose(decided["raw_actions"].std(0), np.exp([-1, 0.7]), rtol=0.03)
    np.testing.assert_allclose(decided["continuous"], decided["raw_actions"].clip(-3, 3) / 3, atol=1e-7)
    frequencies = np.bincount(decided["discrete"][:, 1], minlength=5) / 20_000
    np.testing.assert_allclose(frequencies, distribution.discrete.log_probs[0, 1].exp(), atol=0.01)
    assert frequencies[4] == 0


def test_a_branch_with_every_choice_masked_is_uniform_over_its_own_choices(actor):
    decided = Policy(ActorBackend(actor), np.random.default_rng(0)).decide(
        [X.repeat(500, 0)], np.zeros((500, 7), bool), None
    )
    assert [sorted(set(branch)) for branch in decided["discrete"].T] == [[0, 1], [0, 1, 2, 3, 4]]
    np.testing.assert_allclose(decided["log_probs"][:, 2:], np.log([[1 / 2, 1 / 5]] * 500), atol=1e-6)


def test_it_acts_the_same_after_many_calls_and_follows_new_weights_after_a_refresh(actor):
    policy = Policy(ActorBackend(actor), np.random.default_rng(0), deterministic=True)
    first, *_, last = (policy.decide([X], None, None)["raw_actions"] for _ in range(100))
    np.testing.assert_allclose(first, last, atol=1e-6)
    actor.continuous.mean.bias.data += 1
    policy.backend.refresh()
    np.testing.assert_allclose(policy.decide([X], None, None)["raw_actions"], first + 1, atol=1e-6)
