"""What makes on-policy learning against rivals settle, where plain gradients circle from rock to paper to scissors.

It is magnetic mirror descent (Sokota et al. 2023, arXiv:2206.05825), with a moving average of the policy's own weights
as the magnet. The pull damps the circling and does not move the point that it circles around. The entropy bonus does
move that point, so it fades. The average lies nearer to that point than the policy does, so it is the run's model.
"""

import math
from copy import deepcopy

import torch
from torch import Tensor, nn

from drillyard.config.algorithms import MixingSettings
from drillyard.experience.batch import Tensors
from drillyard.networks.actor import Actor
from drillyard.networks.distributions import ActionDistribution
from drillyard.trainers import losses


class Mixing(nn.Module):
    average: Tensor  # The actor's weights, end to end. Zeros until the first update. Checkpoints hold it as `actor`.

    def __init__(self, actor: Actor) -> None:
        super().__init__()
        self.register_buffer("average", torch.zeros(sum(map(torch.numel, actor.parameters()))), persistent=False)

    @torch.no_grad()
    def advance(self, actor: Actor, settings: MixingSettings, step: int, new_steps: int) -> dict[str, float]:
        """Before an update. Moves the average, and gives the weights that `loss` reads."""
        rate = min(new_steps / (settings.average_span * max(step, 1)), 1) if self.average.any() else 1
        self.average.lerp_(nn.utils.parameters_to_vector(actor.parameters()), rate)
        return {"pull": settings.pull, "mixing_beta": settings.entropy / math.sqrt(1 + step / settings.entropy_steps)}

    def weights(self, actor: Actor) -> dict[str, Tensor]:
        """The average, by the names of the actor's parameters."""
        own = dict(actor.named_parameters())
        parts = self.average.split(list(map(torch.numel, own.values())))
        return {name: part.view_as(own[name]) for name, part in zip(own, parts, strict=True)}

    def averaged(self, actor: Actor) -> Actor:
        """A copy with the average as its weights."""
        copy = deepcopy(actor)
        if self.average.any():
            copy.load_state_dict(actor.state_dict() | self.weights(actor))
        return copy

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
