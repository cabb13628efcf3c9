"""What makes on-policy learning against rivals settle, where plain gradients circle from rock to paper to scissors.

It is magnetic mirror descent (Sokota et al. 2023, arXiv:2206.05825), with a moving average of the policy's own weights
as the magnet. The pull damps the circling and does not move the point that it circles around. The entropy bonus does
move that point, so it fades. The average lies nearer to that point than the policy does, so it is the run's model.
"""

import math

import torch
from torch import Tensor, nn

from drillyard.config.algorithms import MixingSettings
from drillyard.experience.batch import Tensors
from drillyard.networks.actor import Actor
from drillyard.networks.distributions import ActionDistribution
from drillyard.optim import kernels
from drillyard.trainers import losses


class Mixing(nn.Module):
    """Its vectors hold an actor's weights, end to end. A checkpoint has the average as its actor, and `latest` too."""

    average: Tensor
    latest: Tensor  # Zeros, except between loading a checkpoint and `start`.

    def __init__(self, actor: Actor) -> None:
        super().__init__()
        size = sum(map(torch.numel, actor.parameters()))
        self.register_buffer("average", torch.zeros(size), persistent=False)
        self.register_buffer("latest", torch.zeros(size))

    @torch.no_grad()
    def start(self, actor: Actor) -> None:
        """Takes the actor's weights as the average, and gives it any that a checkpoint had as the latest."""
        self.average.copy_(nn.utils.parameters_to_vector(actor.parameters()))
        if self.latest.any():
            kernels.copy_all(list(actor.parameters()), list(_by_name(self.latest, actor).values()))
            self.latest.zero_()

    @torch.no_grad()
    def advance(self, actor: Actor, share: float) -> None:
        """After an update whose steps are this share of those that the average spans."""
        self.average.lerp_(nn.utils.parameters_to_vector(actor.parameters()), min(share, 1))

    def weights(self, actor: Actor) -> dict[str, Tensor]:
        """A copy of the average, by the names of the actor's parameters. Empty before `start`."""
        return _by_name(self.average.clone(), actor) if self.average.any() else {}

    def loss(self, distribution: ActionDistribution, log_probs: Tensor, tensors: Tensors) -> tuple[Tensor, Tensor]:
        """pull x KL(policy, average) - beta x the choices' entropy, and that KL. `log_probs` is [batch, parts].

        Both are means over the action's parts, as the clipped surrogate is. Half the squared log-ratio of the policy's
        own samples has the gradient of the KL, so one formula serves continuous actions and choices.
        """
        weights = tensors.get("weights")
        divergence = 0.5 * losses.squared_error(log_probs, tensors["average_log_probs"], weights)
        loss = tensors["pull"] * divergence
        if distribution.discrete is not None:
            entropy = losses.mean(distribution.discrete.entropy().sum(1), weights) / log_probs.shape[1]
            loss = loss - tensors["mixing_beta"] * entropy
        return loss, divergence


def loss_weights(settings: MixingSettings, step: int) -> dict[str, float]:
    """Those that `Mixing.loss` reads."""
    return {"pull": settings.pull, "mixing_beta": settings.entropy / math.sqrt(1 + step / settings.entropy_steps)}


def _by_name(vector: Tensor, actor: Actor) -> dict[str, Tensor]:
    own = dict(actor.named_parameters())
    parts = vector.split(list(map(torch.numel, own.values())))
    return {name: part.view_as(own[name]) for name, part in zip(own, parts, strict=True)}
