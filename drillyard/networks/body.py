"""From preprocessed observations to features. Actors, critics and reward signals each have one."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from drillyard.config.network import NetworkSettings
from drillyard.errors import InputError
from drillyard.networks.attention import ENTITY_WIDTH, EntityEncoder
from drillyard.networks.encoders import build_encoders
from drillyard.networks.layers import MLP, HyperLayer
from drillyard.networks.memory import Memory
from drillyard.specs import ObservationSpec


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
        self.entities: EntityEncoder | None = None
        if self.entity_sensors:
            self.entities = EntityEncoder({i: sensors[i].shape[1] for i in self.entity_sensors}, self.output_size)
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

    def forward(self, observations: Sequence[Tensor]) -> tuple[Tensor, Tensor | None]:
        """[batch, output_size], and the goal signals' features alone, for the hypernetwork."""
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
        features, goal = self.sensors.forward(observations)
        features = self.trunk.forward(features if extra is None else torch.cat([features, extra], 1))
        return features if self.hyper is None else self.hyper(features, goal)

    def forward(self, observations: Sequence[Tensor], memory: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """[rows, output_size] and the memory afterwards. With more rows than memories, the rows are sequences."""
        features = self.encode(observations)
        return (features, None) if memory is None or self.memory is None else self.memory(features, memory)
