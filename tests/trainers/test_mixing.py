import numpy as np
import pytest
import torch

from drillyard.config.algorithms import MixingSettings
from drillyard.config.network import NetworkSettings
from drillyard.networks.actor import Actor
from drillyard.networks.distributions import ActionDistribution, Categorical
from drillyard.trainers.mixing import Mixing, loss_weights
from tests.helpers import ONE_NUMBER


def test_the_loss_has_the_gradient_of_the_exact_divergence_and_entropy():
    """Each choice is sampled exactly as often as its chance says."""
    logits = torch.tensor([0.5, 0.3, 0.2]).log().requires_grad_()
    average, choices = torch.tensor([0.1, 0.6, 0.3]).log(), torch.tensor([0] * 5 + [1] * 3 + [2] * 2)[:, None]
    own = logits.log_softmax(0)
    distribution = ActionDistribution(None, Categorical(own.expand(10, 1, 3)))
    tensors = {"average_log_probs": average[choices], "pull": torch.tensor(2.0), "mixing_beta": torch.tensor(0.1)}
    mixing = Mixing(Actor(ONE_NUMBER, NetworkSettings()))
    loss, _ = mixing.loss(distribution, distribution.log_prob(None, choices), tensors)
    exact = 2 * own.exp() @ (own - average) + 0.1 * own.exp() @ own
    torch.testing.assert_close(*(torch.autograd.grad(each, logits, retain_graph=True) for each in (loss, exact)))


def test_the_average_starts_at_the_weights_and_then_moves_by_each_updates_share():
    actor = Actor(ONE_NUMBER, NetworkSettings())
    mixing, biases = Mixing(actor), []
    actor.continuous.mean.bias.data.fill_(1)
    mixing.start(actor)
    for share, bias in ((0.25, 5), (0.5, 8), (3, 9)):
        actor.continuous.mean.bias.data.fill_(bias)
        mixing.advance(actor, share)
        biases.append(mixing.weights(actor)["continuous.mean.bias"].item())
    np.testing.assert_allclose(biases, [2, 5, 9], rtol=1e-6)
    weights = loss_weights(MixingSettings(entropy_steps=1000, pull=2), 3000)
    assert weights == pytest.approx({"pull": 2, "mixing_beta": 0.1})
