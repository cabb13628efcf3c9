"""Memory traces (Eberhard et al. 2025, arXiv:2503.15200): running means of what an agent has observed.

Nothing in them is learned, so a stored trace never goes stale and no gradient flows through time. Training therefore
treats the traces as one more sensor, the last. To the game they are the model's memory.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from drillyard.config.network import NetworkSettings
from drillyard.errors import InputError
from drillyard.specs import BehaviorSpec, ObservationSpec

_SENSOR = "<traces>"


def without_traces(spec: BehaviorSpec) -> BehaviorSpec:
    """As the game knows the behavior."""
    return replace(spec, observations=tuple(sensor for sensor in spec.observations if sensor.name != _SENSOR))


def with_traces(spec: BehaviorSpec, settings: NetworkSettings) -> BehaviorSpec:
    """As its networks and its experience know it."""
    sensors = without_traces(spec).observations
    if settings.traces:
        if not (size := traced_size(sensors)):
            raise InputError(f"traces follow vector observations, and this behavior has {spec}. Use `memory` instead.")
        sensors += (ObservationSpec(_SENSOR, (size * len(settings.traces),), normalized=True),)
    return replace(spec, observations=sensors)


def traced_size(sensors: Sequence[ObservationSpec]) -> int:
    return sum(sensor.shape[0] for sensor in sensors if sensor.is_vector)


class Traces(nn.Module):
    """trace = decay x trace + (1 - decay) x input, from 0, for each decay and each entry of the vector sensors."""

    decays: Tensor

    def __init__(self, sensors: Sequence[ObservationSpec], decays: Sequence[float]) -> None:
        super().__init__()
        self.sensors = [index for index, sensor in enumerate(sensors) if sensor.is_vector] * len(decays)
        self.register_buffer("decays", torch.tensor(decays).repeat_interleave(traced_size(sensors)), persistent=False)
        self.size = len(self.decays)

    def forward(self, inputs: Sequence[Tensor], traces: Tensor) -> Tensor:
        """From preprocessed observations and the traces before them, [batch, size], to those after."""
        return torch.lerp(torch.cat([inputs[index] for index in self.sensors], 1), traces, self.decays)
