"""Encoders for single sensors: ML-Agents' five for images, and the base class of users' own."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from drillyard.config.network import EncoderSettings, NetworkSettings
from drillyard.errors import InputError
from drillyard.networks.layers import linear
from drillyard.specs import ObservationSpec, find_sensor
from drillyard.system.plugins import import_subclass

_TRIAL_ROWS = 2


class Encoder(nn.Module):
    """Maps one sensor's observations, [batch, *shape], to features, [batch, any size].

    A subclass is built as `cls(shape, width, **options)`: the sensor's shape (images are channels first, in 0..1) and
    the network's first hidden width. The simplest ones only set `self.layers`, usually to an `nn.Sequential`, and are
    exported as they are. One that overrides `forward` also overrides `to_onnx`.
    """

    layers: nn.Module

    def __init__(self, shape: tuple[int, ...], width: int) -> None:
        super().__init__()

    def forward(self, observations: Tensor) -> Tensor:
        features: Tensor = self.layers(observations)
        return features

    def to_onnx(self, graph: Any, observations: str) -> str:
        """Adds what `forward` does to `graph`, and returns the name of the result.

        `graph.module(module, name)` adds a standard torch layer, and `graph.op("Add", a, b)` any operator of opset 9,
        with names, numbers or tensors as its inputs and keyword arguments as its attributes.
        """
        name: str = graph.module(self.layers, observations)
        return name


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        first, second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        self.layers = nn.Sequential(nn.SiLU(), first, nn.SiLU(), second)

    def forward(self, images: Tensor) -> Tensor:
        return images + self.layers(images)


def _plain(*convolutions: tuple[int, int, int]) -> Callable[[int], list[nn.Module]]:
    """From (channels, kernel, stride) for each layer."""

    def build(channels: int) -> list[nn.Module]:
        layers: list[nn.Module] = []
        for outputs, kernel, stride in convolutions:
            layers += [nn.Conv2d(channels, outputs, kernel, stride), nn.LeakyReLU()]
            channels = outputs
        return layers

    return build


def _resnet(channels: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for outputs in (16, 32, 32):
        layers += [nn.Conv2d(channels, outputs, 3, padding=1), nn.MaxPool2d(3, 2), Residual(outputs), Residual(outputs)]
        channels = outputs
    return [*layers, nn.SiLU()]


# The convolutions of each, and the smallest image side that they fit.
_IMAGE_ENCODERS: dict[str, tuple[Callable[[int], list[nn.Module]], int]] = {
    "simple": (_plain((16, 8, 4), (32, 4, 2)), 20),
    "nature_cnn": (_plain((32, 8, 4), (64, 4, 2), (64, 3, 1)), 36),
    "resnet": (_resnet, 15),
    "match3": (_plain((35, 3, 1), (144, 3, 1)), 5),
    "fully_connected": (_plain(), 1),
}


class ImageEncoder(Encoder):
    def __init__(self, shape: tuple[int, ...], width: int, kind: str) -> None:
        super().__init__(shape, width)
        convolutions = nn.Sequential(*_IMAGE_ENCODERS[kind][0](shape[0]), nn.Flatten())
        dense = linear(_try_out(convolutions, shape).shape[1], width, gain=1.41)
        self.layers = nn.Sequential(*convolutions, dense, nn.ReLU() if kind == "resnet" else nn.LeakyReLU())


def build_encoders(sensors: Sequence[ObservationSpec], settings: NetworkSettings) -> dict[int, tuple[Encoder, int]]:
    """By sensor position, each encoder and the size of its output. Vectors and entities need none."""
    own = {index: choice for choice in settings.encoders for index in _chosen_sensors(choice, sensors)}
    encoders = {}
    for index, sensor in enumerate(sensors):
        if index in own:
            encoders[index] = _build_own(own[index], sensor, settings.widths[0])
        elif sensor.is_image:
            _check_size(sensor, settings.vis_encode_type)
            encoders[index] = (
                ImageEncoder(sensor.shape, settings.widths[0], settings.vis_encode_type),
                settings.widths[0],
            )
    return encoders


def _check_size(sensor: ObservationSpec, kind: str) -> None:
    side = min(sensor.shape[1:])
    if side < _IMAGE_ENCODERS[kind][1]:
        fitting = [name for name, (_, smallest) in _IMAGE_ENCODERS.items() if side >= smallest]
        raise InputError(
            f"Sensor '{sensor.name}' is {sensor.shape[1]} by {sensor.shape[2]}, and vis_encode_type '{kind}' needs at "
            f"least {_IMAGE_ENCODERS[kind][1]} a side. Enlarge it, or set vis_encode_type to {' or '.join(fitting)}."
        )


def _chosen_sensors(choice: EncoderSettings, sensors: Sequence[ObservationSpec]) -> list[int]:
    named = [find_sensor(sensors, name, f"the encoder {choice.type}") for name in choice.sensors]
    chosen = named or [index for index, sensor in enumerate(sensors) if sensor.is_image]
    if not chosen:
        raise InputError(f"There is no image for the encoder {choice.type}. List its `sensors` by name or position.")
    return chosen


def _build_own(choice: EncoderSettings, sensor: ObservationSpec, width: int) -> tuple[Encoder, int]:
    encoder_class = import_subclass(choice.type, Encoder, "an encoder")
    try:
        encoder = encoder_class(sensor.shape, width, **choice.options)
        rows, size = _try_out(encoder, sensor.shape).shape
        if rows != _TRIAL_ROWS:
            raise ValueError(f"a batch of {_TRIAL_ROWS} became one of {rows}")
    except Exception as error:
        raise InputError(
            f"The encoder {choice.type} fails on sensor '{sensor.name}': {type(error).__name__}: {error}\n"
            f"It is built as cls(shape, width, **options), and must map [batch, *{sensor.shape}] to [batch, features]."
        ) from error
    return encoder, size


@torch.no_grad()
def _try_out(module: nn.Module, shape: tuple[int, ...]) -> Tensor:
    output: Tensor = module.eval()(torch.zeros(_TRIAL_ROWS, *shape))
    return output
