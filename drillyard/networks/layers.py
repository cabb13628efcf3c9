"""Dense and recurrent layers, with ML-Agents' initialization as the default."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from drillyard.config.network import MemorySettings, NetworkSettings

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


class Memory(nn.Module):
    """Its state is one vector of `memory_size` numbers, as Unity keeps it. An LSTM's is h and then c."""

    def __init__(self, inputs: int, settings: MemorySettings) -> None:
        super().__init__()
        self.size = settings.memory_size
        self.burn_in = 0  # The steps of a sequence that only refresh its stored state, and so pass no gradient.
        is_lstm = settings.type == "lstm"
        self.output_size = self.size // 2 if is_lstm else self.size
        self.cell: nn.RNNBase = (nn.LSTM if is_lstm else nn.GRU)(inputs, self.output_size, batch_first=True)
        with torch.no_grad():
            for name, parameter in self.cell.named_parameters():
                gates = parameter.split(self.output_size)
                if name.startswith("weight"):
                    for gate in gates:
                        nn.init.xavier_uniform_(gate)
                else:
                    parameter.zero_()
                    gates[1].fill_(1)  # In both cells the second gate keeps the old state, so it starts open.

    def forward(self, values: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """`values` is [sequences x length, inputs], sequence after sequence, and `state` is [sequences, size]."""
        sequences = values.view(len(state), -1, values.shape[1])
        if 0 < self.burn_in < sequences.shape[1]:
            first, warm = self._run(sequences[:, : self.burn_in], state)
            # A blank state is an episode's exact start, from which every step is learned.
            warm = torch.where(state.any(1, keepdim=True), warm.detach(), warm)
            rest, after = self._run(sequences[:, self.burn_in :], warm)
            return torch.cat([first, rest], 1).flatten(0, 1), after
        outputs, after = self._run(sequences, state)
        return outputs.flatten(0, 1), after

    def _run(self, sequences: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        if isinstance(self.cell, nn.LSTM):
            outputs, after = self.cell(sequences, [half.contiguous() for half in state.unsqueeze(0).chunk(2, 2)])
            return outputs, torch.cat(after, 2)[0]
        outputs, after = self.cell(sequences, state.unsqueeze(0).contiguous())
        return outputs, after[0]
