"""Dense layers, with ML-Agents' initialization as the default."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from drillyard.config.network import NetworkSettings

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "swish": functional.silu,
    "relu": torch.relu,
    "leaky_relu": functional.leaky_relu,
    "elu": functional.elu,
    "tanh": torch.tanh,
}


def linear(inputs: int, outputs: int, init: str = "lecun", gain: float = 1.0) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    if init == "orthogonal":
        nn.init.orthogonal_(layer.weight, gain)
    elif init == "xavier":
        nn.init.xavier_uniform_(layer.weight, gain)
    else:
        nn.init.normal_(layer.weight, std=gain / math.sqrt(max(inputs, 1)))
    nn.init.zeros_(layer.bias)
    return layer


class MLP(nn.Module):
    """Each layer is linear, then optionally normalized, then activated."""

    def __init__(self, inputs: int, widths: Sequence[int], settings: NetworkSettings) -> None:
        super().__init__()
        gain = math.sqrt(2) if settings.weight_init == "orthogonal" else 1.0
        sizes = [inputs, *widths]
        self.layers = nn.ModuleList(linear(*pair, settings.weight_init, gain) for pair in pairwise(sizes))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for width in widths if settings.layer_norm)
        self.activation = settings.activation
        self.output_size = sizes[-1]

    def forward(self, values: Tensor) -> Tensor:
        activate, norms = ACTIVATIONS[self.activation], iter(self.norms)
        for layer in self.layers:
            values = layer.forward(values)  # Past __call__, whose hooks cost as much as a small layer.
            if (norm := next(norms, None)) is not None:
                values = norm.forward(values)
            values = activate(values)
        return values


class HyperLayer(nn.Module):
    """A hidden layer whose weight matrix is generated from a goal (Ha et al. 2016, arXiv:1609.09106)."""

    def __init__(self, inputs: int, outputs: int, goal_size: int, settings: NetworkSettings) -> None:
        super().__init__()
        self.generator = MLP(goal_size, [outputs, outputs], settings)
        self.matrix = linear(outputs, inputs * outputs)
        bound = 1 / math.sqrt(outputs * inputs)
        nn.init.uniform_(self.matrix.weight, -bound, bound)
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.activation = settings.activation

    def forward(self, values: Tensor, goal: Tensor) -> Tensor:
        matrices = self.matrix(standardize(self.generator(goal))).view(*values.shape, -1)
        return ACTIVATIONS[self.activation](torch.bmm(values.unsqueeze(1), matrices).squeeze(1) + self.bias)


def standardize(values: Tensor) -> Tensor:
    """Layer normalization without a learned scale."""
    return functional.layer_norm(values, values.shape[-1:])
