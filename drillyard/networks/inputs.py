"""Between what a game sends and what networks read: shrunk images, and own actions and traces as more sensors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from drillyard.config.network import ActionLimits, NetworkSettings
from drillyard.errors import InputError
from drillyard.networks.limits import OWN_ACTIONS, Limiter
from drillyard.specs import BehaviorSpec, ObservationSpec

_TRACES = "<traces>"
_TRACED_SIDE = 4


@dataclass(frozen=True)
class ShrunkImage(ObservationSpec):
    sent: ObservationSpec = field(kw_only=True)


def as_sent(spec: BehaviorSpec) -> BehaviorSpec:
    """As the game knows the behavior."""
    sensors = (sensor.sent if isinstance(sensor, ShrunkImage) else sensor for sensor in spec.observations)
    return replace(spec, observations=tuple(sensor for sensor in sensors if sensor.name not in (_TRACES, OWN_ACTIONS)))


def as_learned(spec: BehaviorSpec, settings: NetworkSettings, limits: ActionLimits | None = None) -> BehaviorSpec:
    """As its networks and its experience know it."""
    sensors = tuple(_shrunk(sensor, settings.image_side) for sensor in as_sent(spec).observations)
    sensors += (Limiter(as_sent(spec), limits).sensor,) if limits else ()
    if settings.traces:
        if not (size := Traced(sensors, settings.trace_images).size):
            raise InputError(
                f"traces follow vectors, and images with trace_images, and this behavior has {spec}. "
                "Set trace_images: true, or use `memory` instead."
            )
        sensors += (ObservationSpec(_TRACES, (size * len(settings.traces),), normalized=True),)
    return replace(spec, observations=sensors)


def _shrunk(sensor: ObservationSpec, most: int | None) -> ObservationSpec:
    if not (most and sensor.is_image and max(sensor.shape[1:]) > most):
        return sensor
    stride = math.ceil(max(sensor.shape[1:]) / most)
    shape = 2 * sensor.shape[0], *(max(side // stride, 1) for side in sensor.shape[1:])
    return replace(ShrunkImage(**vars(sensor), sent=sensor), shape=shape)


def _cells(sides: Sequence[int], counts: Sequence[int]) -> tuple[tuple[int, int], tuple[int, int]]:
    """The kernel and stride that make so many cells. Where sides do not divide, cells overlap and no edge is lost."""
    (height, width), (rows, columns) = sides, counts
    return (height // rows + height % rows, width // columns + width % columns), (height // rows, width // columns)


class Shrinking(nn.Module):
    """Each cell's mean, and then its contrast: the largest value less the smallest.

    A mean alone would dim an object of one pixel by the cell's area. Its contrast stays whole, bright or dark.
    """

    def __init__(self, sensor: ShrunkImage) -> None:
        super().__init__()
        self._channels = sensor.shape[0]
        cells = _cells(sensor.sent.shape[1:], sensor.shape[1:])
        self.mean, self.largest = nn.AvgPool2d(*cells), nn.MaxPool2d(*cells)

    def forward(self, images: Tensor) -> Tensor:
        """Experience is stored shrunk, and passes unchanged. Bytes stay bytes."""
        if images.shape[1] == self._channels:
            return images
        values = images.float().contiguous(memory_format=torch.channels_last)  # Pooling is several times as fast so.
        shrunk = torch.cat([self.mean(values), self.largest(values) + self.largest(-values)], 1).contiguous()
        return shrunk.round().byte() if images.dtype == torch.uint8 else shrunk


class Traced(nn.Module):
    """What traces follow, side by side: the vectors, and for each image its channels' means over a few cells."""

    def __init__(self, sensors: Sequence[ObservationSpec], with_images: bool) -> None:
        super().__init__()
        self.parts, self.size = nn.ModuleDict(), 0
        for index, sensor in enumerate(sensors):
            counts = [min(side, _TRACED_SIDE) for side in sensor.shape[1:]]
            if sensor.is_vector and sensor.name != OWN_ACTIONS:
                self.parts[str(index)] = nn.Identity()
            elif sensor.is_image and with_images:
                self.parts[str(index)] = nn.Sequential(nn.AvgPool2d(*_cells(sensor.shape[1:], counts)), nn.Flatten())
            else:
                continue
            self.size += sensor.shape[0] * math.prod(counts)

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        return torch.cat([part(inputs[int(index)]) for index, part in self.parts.items()], 1)


class Traces(nn.Module):
    """Memory traces (Eberhard et al. 2025, arXiv:2503.15200): running means of what an agent has observed.

    trace = decay x trace + (1 - decay) x input, from 0, for each decay and each traced value. No gradient flows
    through time, so training treats them as one more sensor, the last. The game keeps them as memory.
    """

    decays: Tensor

    def __init__(self, sensors: Sequence[ObservationSpec], settings: NetworkSettings) -> None:
        """`sensors` are as learned, without the traces themselves."""
        super().__init__()
        self.traced, self.count = Traced(sensors, settings.trace_images), len(settings.traces)
        decays = torch.tensor(settings.traces).repeat_interleave(self.traced.size)
        self.register_buffer("decays", decays, persistent=False)
        self.size = len(decays)

    def forward(self, inputs: Sequence[Tensor], traces: Tensor) -> Tensor:
        """From preprocessed observations and the traces before them, [batch, size], to those after."""
        return torch.lerp(self.traced.forward(inputs).repeat(1, self.count), traces, self.decays)
