"""The last layers: action distributions and values."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from drillyard.networks.body import concatenate
from drillyard.networks.distributions import (
    LOG_STD_RANGE,
    Categorical,
    ClippedGaussian,
    Deterministic,
    SquashedGaussian,
)
from drillyard.networks.layers import linear

# Low enough for a probability of exactly 0, and finite, so that 0 x log 0 is 0. A branch with every choice forbidden
# becomes uniform over its choices, because padding lies lower still.
FORBIDDEN_LOGIT = -1e8
_PADDING_LOGIT = -1e9


def encode_actions(continuous: Tensor | None, discrete: Tensor | None, branches: tuple[int, ...]) -> Tensor:
    """[batch, continuous size + choices of all branches]: the continuous actions, then each choice one-hot."""
    parts = [] if continuous is None else [continuous]
    if discrete is not None:
        pairs = zip(discrete.split(1, 1), branches, strict=True)
        parts += [(column == torch.arange(size, device=column.device)).float() for column, size in pairs]
    return concatenate(parts)


class GaussianHead(nn.Module):
    """The std is learned but does not depend on the state."""

    def __init__(self, inputs: int, size: int, init: str) -> None:
        super().__init__()
        self.mean = linear(inputs, size, init, gain=0.2)
        self.log_std = nn.Parameter(torch.zeros(size))

    def forward(self, features: Tensor) -> ClippedGaussian:
        return ClippedGaussian(self.mean.forward(features), self.log_std)


class SquashedGaussianHead(nn.Module):
    def __init__(self, inputs: int, size: int, init: str) -> None:
        super().__init__()
        self.mean, self.log_std = (linear(inputs, size, init, gain=0.2) for _ in range(2))

    def forward(self, features: Tensor) -> SquashedGaussian:
        return SquashedGaussian(self.mean.forward(features), self.log_std.forward(features).clamp(*LOG_STD_RANGE))


class TanhHead(nn.Module):
    def __init__(self, inputs: int, size: int, init: str) -> None:
        super().__init__()
        self.mean = linear(inputs, size, init, gain=0.2)

    def forward(self, features: Tensor) -> Deterministic:
        return Deterministic(self.mean.forward(features))


class Branches(nn.Module):
    """From [..., choices of all branches] to [..., branches, choices of the largest], filled up with `padding`."""

    columns: Tensor
    is_padding: Tensor

    def __init__(self, sizes: tuple[int, ...]) -> None:
        super().__init__()
        self.sizes = sizes
        self._is_ragged = len(set(sizes)) > 1
        counts, choices = torch.tensor(sizes).unsqueeze(1), torch.arange(max(sizes))
        columns = counts.cumsum(0) - counts + torch.minimum(choices, counts - 1)
        self.register_buffer("columns", columns.flatten(), persistent=False)
        self.register_buffer("is_padding", choices >= counts, persistent=False)

    def forward(self, row: Tensor, padding: float) -> Tensor:
        if not self._is_ragged:
            return row.unflatten(-1, self.is_padding.shape)
        table = row.gather(-1, self.columns.expand(*row.shape[:-1], -1)).unflatten(-1, self.is_padding.shape)
        return table.masked_fill(self.is_padding, padding)


class CategoricalHead(nn.Module):
    """A greedy one acts by its largest output, such as a Q-value. Its softmax then serves only cloning."""

    def __init__(self, inputs: int, sizes: tuple[int, ...], init: str, is_greedy: bool = False) -> None:
        super().__init__()
        self.is_greedy = is_greedy
        self.logits = linear(inputs, sum(sizes), init, gain=0.1)
        self.branches = Branches(sizes)

    def forward(self, features: Tensor, allowed: Tensor | None) -> Categorical:
        return Categorical(self.by_branch(self.logits.forward(features), allowed).log_softmax(2))

    def by_branch(self, logits: Tensor, allowed: Tensor | None) -> Tensor:
        """[batch, branches, choices], in which padding and forbidden choices lie far below the rest."""
        if allowed is not None:
            logits = torch.where(allowed, logits, FORBIDDEN_LOGIT)
        return self.branches.forward(logits, _PADDING_LOGIT)


class ValueHeads(nn.ModuleDict):
    """One for each reward signal, by name, so that a checkpoint's heads find their signals."""

    def __init__(self, inputs: int, signals: Iterable[str]) -> None:
        # Values start near 0. At ML-Agents' gain of 1, their noise drowns a sparse reward in the first advantages.
        super().__init__({name: linear(inputs, 1, "xavier", gain=0.05) for name in signals})

    def forward(self, features: Tensor) -> Tensor:
        """[batch, signals]"""
        return concatenate([head.forward(features) for head in self.values()])
