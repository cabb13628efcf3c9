"""Two Q-networks, computed as one."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn

from drillyard.config.network import NetworkSettings
from drillyard.networks.body import Sensors
from drillyard.networks.layers import ACTIVATIONS, MLP, linear, standardize
from drillyard.networks.memory import Memory
from drillyard.specs import BehaviorSpec

TWINS = 2
_MOST_PREDICTED = 64  # Numbers of a state. All of a large one would cost as much as the critics' first layer.


class TwinLinear(nn.Module):
    """The twins' layers are stored one above the other, and each is initialized on its own."""

    def __init__(self, inputs: int, outputs: int, init: str) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.cat([linear(inputs, outputs, init).weight.data for _ in range(TWINS)]))
        self.bias = nn.Parameter(torch.zeros(TWINS, 1, outputs))

    def forward(self, values: Tensor, frozen: bool) -> Tensor:
        """From [twins, batch, inputs]. If `frozen`, gradients reach the input and not the weights.

        Then the input may also be for the first twin alone.
        """
        weight, bias = self.weight.view(TWINS, -1, values.shape[2]), cast(Tensor, self.bias)
        if frozen:
            weight, bias = weight.detach()[: len(values)], bias.detach()[: len(values)]
        return torch.baddbmm(bias, values, weight.mT)


class TwinMLP(nn.Module):
    def __init__(self, inputs: int, settings: NetworkSettings, layer_norm: bool) -> None:
        super().__init__()
        sizes = pairwise([inputs, *settings.widths])
        self.layers = nn.ModuleList(TwinLinear(*pair, settings.weight_init) for pair in sizes)
        self._activate, self._layer_norm = ACTIVATIONS[settings.activation], layer_norm

    def forward(self, values: Tensor, frozen: bool) -> Tensor:
        for layer in self.layers:
            values = layer.forward(values, frozen)
            values = self._activate(standardize(values) if self._layer_norm else values)
        return values


class CriticRNN(nn.Module):
    """A memory of observations alone, so that one pass over a sequence serves every action that is asked about."""

    def __init__(self, inputs: int, settings: NetworkSettings) -> None:
        super().__init__()
        assert settings.memory is not None
        self.trunk = MLP(inputs, settings.widths[:1], settings)
        self.memory = Memory(self.trunk.output_size, settings.memory)


class TwinCritic(nn.Module):
    """Continuous actions are inputs, and each choice of each branch has an output of its own.

    The twins share the encoders of images and entities, and the memory. On vectors they share nothing.
    """

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: NetworkSettings,
        signals: Iterable[str],
        layer_norm: bool,
        shared: Sensors | None = None,
    ) -> None:
        """With the actor's `shared` sensors it has none of its own, and is given their features."""
        super().__init__()
        sensors = shared or Sensors(spec.observations, settings)
        self.sensors = None if shared else sensors
        self.recall = CriticRNN(sensors.output_size, settings) if settings.memory else None
        self.state_size = sensors.output_size + (self.recall.memory.output_size if self.recall else 0)
        self.trunk = TwinMLP(self.state_size + spec.actions.continuous_size, settings, layer_norm)
        outputs = sum(spec.actions.branches) or 1
        self.heads = nn.ModuleDict({name: TwinLinear(settings.widths[-1], outputs, "xavier") for name in signals})

    def state(self, observations: Sequence[Tensor], memory: Tensor | None) -> Tensor:
        return self.step(observations, memory)[0]

    def step(self, observations: Sequence[Tensor], memory: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The state, and the memory afterwards."""
        assert self.sensors is not None
        return self.after_sensors(self.sensors.forward(observations)[0], memory)

    def after_sensors(self, features: Tensor, memory: Tensor | None) -> tuple[Tensor, Tensor | None]:
        if self.recall is None:
            return features, None
        recalled, memory = self.recall.memory(self.recall.trunk.forward(features), memory)
        return torch.cat([features, recalled], 1), memory

    def forward(self, state: Tensor, continuous: Tensor | None, frozen: bool = False, twins: int = TWINS) -> Tensor:
        """[twins, batch, signals, choices of all branches], with one choice where there are no branches."""
        return self.values(self.hidden(state, continuous, frozen, twins), frozen)

    def hidden(self, state: Tensor, continuous: Tensor | None, frozen: bool = False, twins: int = TWINS) -> Tensor:
        """The last layer before the heads, [twins, batch, units]."""
        inputs = state if continuous is None else torch.cat([state, continuous], 1)
        return self.trunk.forward(inputs.expand(twins, -1, -1), frozen)

    def values(self, hidden: Tensor, frozen: bool = False) -> Tensor:
        values = [head.forward(hidden, frozen) for head in self.heads.values()]
        return values[0].unsqueeze(2) if len(values) == 1 else torch.stack(values, 2)


class StatePredictor(nn.Module):
    """A head that predicts a later state from the critics' last layer, as in Ota et al. 2020 (arXiv:2003.01629).

    A return is one noisy number, from which it takes long to learn what each of many actions does. A state is many.
    """

    projection: Tensor

    def __init__(self, units: int, state_size: int) -> None:
        super().__init__()
        size = min(state_size, _MOST_PREDICTED)
        self.head = TwinLinear(units, size, "xavier")
        self.register_buffer("projection", nn.init.orthogonal_(torch.empty(state_size, size)))

    def errors(self, hidden: Tensor, later_state: Tensor) -> Tensor:
        """[batch]: the mean square, over the twins and a fixed random projection of the state."""
        return (self.head.forward(hidden, frozen=False) - later_state @ self.projection).square().mean((0, 2))
