"""From preprocessed observations to features. Actors, critics and reward signals each have one."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from drillyard.config.network import NetworkSettings
from drillyard.errors import InputError
from drillyard.networks.attention import ENTITY_WIDTH, EntityEncoder
from drillyard.networks.encoders import build_encoders, reuses
from drillyard.networks.layers import MLP, HyperLayer
from drillyard.networks.memory import Memory
from drillyard.networks.pooling import PooledEntityEncoder
from drillyard.specs import ObservationSpec

_USUAL_ENTITIES = 16  # The most that a list is taken to hold, where its padding is dropped.

Sensed = tuple[Tensor, Tensor | None]  # All sensors' features, and the goal signals' alone, for the hypernetwork.


def multiplications(networks: nn.Module) -> int:
    """For one row through each of their layers. It is the one measure of cost, for updates, threads and devices."""
    reused = sum(module.reuses for module in networks.modules() if isinstance(module, Sensors))
    return sum(map(torch.numel, networks.parameters())) + reused


def concatenate(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), 1)


class Sensors(nn.Module):
    """Encodes each sensor and joins the results in sensor order, with the entities' encoding last."""

    def __init__(self, sensors: Sequence[ObservationSpec], settings: NetworkSettings) -> None:
        super().__init__()
        built = build_encoders(sensors, settings)
        self.encoders = nn.ModuleDict({str(index): encoder for index, (encoder, _) in built.items()})
        self.entity_sensors = [i for i, sensor in enumerate(sensors) if sensor.is_entities and i not in built]
        # Of each other sensor, how many features it contributes.
        self.sizes = {
            index: built[index][1] if index in built else sensor.shape[0]
            for index, sensor in enumerate(sensors)
            if index not in self.entity_sensors and sensor.shape[0]
        }
        self.output_size = sum(self.sizes.values())
        self.reuses = sum(reuses(encoder, sensors[index].shape) for index, (encoder, _) in built.items())
        self.entities: EntityEncoder | PooledEntityEncoder | None = None
        if self.entity_sensors:
            kind = PooledEntityEncoder if settings.entity_encoder == "pooled" else EntityEncoder
            self.entities = kind({i: sensors[i].shape[1] for i in self.entity_sensors}, self.output_size)
            most = _USUAL_ENTITIES if kind is PooledEntityEncoder else math.inf
            slots = int(sum(min(sensors[index].shape[0], most) for index in self.entity_sensors))
            self.reuses += (slots - 1) * sum(
                weights.numel() for name, weights in self.entities.named_parameters() if not name.startswith("own.")
            )
            self.output_size += ENTITY_WIDTH
        if not self.output_size:
            raise InputError("A behavior has no observations to learn from. Give its agents a sensor.")
        uses_goals = settings.goal_conditioning_type == "hyper"
        self.goal_sensors = [index for index, sensor in enumerate(sensors) if sensor.is_goal and uses_goals]
        if both := set(self.goal_sensors) & set(self.entity_sensors):
            raise InputError(
                f"Sensor '{sensors[min(both)].name}' is a goal of variable length, which the hypernetwork cannot read. "
                "Set goal_conditioning_type to none."
            )

    def forward(self, observations: Sequence[Tensor]) -> Sensed:
        parts = {index: observations[index] for index in self.sizes}
        for index, encoder in self.encoders.items():
            parts[int(index)] = encoder(parts[int(index)])
        features = list(parts.values())
        if self.entities is not None:
            own = concatenate(features) if features else None
            features.append(self.entities([observations[index] for index in self.entity_sensors], own))
        goal = concatenate([parts[index] for index in self.goal_sensors]) if self.goal_sensors else None
        return concatenate(features), goal


class Body(nn.Module):
    """Sensors, hidden layers and optional memory. `extra_inputs`, such as actions, may join the sensors' features."""

    def __init__(self, sensors: Sequence[ObservationSpec], settings: NetworkSettings, extra_inputs: int = 0) -> None:
        super().__init__()
        self.sensors = Sensors(sensors, settings)
        goal_size = sum(self.sensors.sizes[index] for index in self.sensors.goal_sensors)
        widths = settings.widths
        self.trunk = MLP(self.sensors.output_size + extra_inputs, widths[:-1] if goal_size else widths, settings)
        self.hyper = HyperLayer(self.trunk.output_size, widths[-1], goal_size, settings) if goal_size else None
        self.memory = Memory(widths[-1], settings.memory) if settings.memory else None
        self.output_size = self.memory.output_size if self.memory else widths[-1]
        self.memory_size = self.memory.size if self.memory else 0

    def encode(self, observations: Sequence[Tensor], extra: Tensor | None = None) -> Tensor:
        """[rows, last width]: the layers before the memory, which treat each row on its own."""
        return self._hidden(self.sensors.forward(observations), extra)

    def forward(self, observations: Sequence[Tensor], memory: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """[rows, output_size] and the memory afterwards. With more rows than memories, the rows are sequences."""
        return self.after_sensors(self.sensors.forward(observations), memory)

    def after_sensors(self, sensed: Sensed, memory: Tensor | None) -> tuple[Tensor, Tensor | None]:
        features = self._hidden(sensed)
        return (features, None) if memory is None or self.memory is None else self.memory(features, memory)

    def _hidden(self, sensed: Sensed, extra: Tensor | None = None) -> Tensor:
        features, goal = sensed
        features = self.trunk.forward(features if extra is None else torch.cat([features, extra], 1))
        return features if self.hyper is None else self.hyper(features, goal)
