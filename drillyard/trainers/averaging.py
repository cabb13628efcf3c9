"""A moving average of an actor's weights, which then is the run's model in place of the latest ones."""

import torch
from torch import Tensor, nn

from drillyard.networks.actor import Actor
from drillyard.optim import kernels


class WeightAverage(nn.Module):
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
        share = min(share, 1) if self.average.any() else 1
        self.average.lerp_(nn.utils.parameters_to_vector(actor.parameters()), share)

    def weights(self, actor: Actor) -> dict[str, Tensor]:
        """A copy of the average, by the names of the actor's parameters. Empty until it has any."""
        return _by_name(self.average.clone(), actor) if self.average.any() else {}


def _by_name(vector: Tensor, actor: Actor) -> dict[str, Tensor]:
    own = dict(actor.named_parameters())
    parts = vector.split(list(map(torch.numel, own.values())))
    return {name: part.view_as(own[name]) for name, part in zip(own, parts, strict=True)}
