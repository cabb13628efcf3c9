"""What makes on-policy learning against rivals settle, where plain gradients circle from rock to paper to scissors.

It is magnetic mirror descent (Sokota et al. 2023, arXiv:2206.05825), with a moving average of the policy's own weights
as the magnet. The pull damps the circling and does not move the point that it circles around. The entropy bonus does
move that point, so it fades. The average lies nearer to that point than the policy does, so it is the run's model.
"""

import math

from torch import Tensor

from drillyard.config.algorithms import MixingSettings
from drillyard.experience.batch import Tensors
from drillyard.networks.distributions import ActionDistribution
from drillyard.trainers import losses
from drillyard.trainers.averaging import WeightAverage


class Mixing(WeightAverage):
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
