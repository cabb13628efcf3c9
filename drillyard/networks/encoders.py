"""Encoders for single sensors: ML-Agents' five for images, a small one, and the base class of users' own."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from drillyard.config.network import EncoderSettings, NetworkSettings
from drillyard.errors import InputError, either
from drillyard.networks.layers import linear
from drillyard.specs import ObservationSpec, find_sensor
from drillyard.system.plugins import import_subclass

_TRIAL_ROWS = 2
# By `vis_encode_type`: (channels, kernel, stride) of each convolution, and the smallest image side that they fit.
_CONVOLUTIONS = {
    "simple": [(16, 8, 4), (32, 4, 2)],
    "nature_cnn": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
    "resnet": [(16, 3, 1), (32, 3, 1), (32, 3, 1)],
    "match3": [(35, 3, 1), (144, 3, 1)],
    "fully_connected": [],
}
_SMALLEST_SIDE = {"simple": 20, "nature_cnn": 36, "resnet": 15, "small": 1, "match3": 5, "fully_connected": 1}
_LONGEST_UNSTRIDED_SIDE = 12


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
        return self.layers(observations)

    def to_onnx(self, graph: Any, observations: str) -> str:
        """Adds what `forward` does to `graph`, and returns the name of the result.

        `graph.module(module, name)` adds a standard torch layer, and `graph.op("Add", a, b)` any operator of opset 9,
        with names, numbers or tensors as its inputs and keyword arguments as its attributes.
        """
        return graph.module(self.layers, observations)


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        first, second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        self.layers = nn.Sequential(nn.SiLU(), first, nn.SiLU(), second)

    def forward(self, images: Tensor) -> Tensor:
        return images + self.layers(images)


class Convolution(nn.Conv2d):
    def forward(self, images: Tensor) -> Tensor:
        """A kernel that covers the image is a dense layer, which is seven times as fast."""
        if images.shape[2:] != self.kernel_size:
            return super().forward(images)
        return functional.linear(images.flatten(1), self.weight.flatten(1), self.bias)[..., None, None]


def _convolutions(kind: str, channels: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for outputs, kernel, stride in _CONVOLUTIONS[kind]:
        if kind == "resnet":  # Espeholt et al. 2018, arXiv:1802.01561.
            layers += [nn.Conv2d(channels, outputs, kernel, stride, padding=1), nn.MaxPool2d(3, 2)]
            layers += [Residual(outputs), Residual(outputs)]
        else:
            layers += [Convolution(channels, outputs, kernel, stride), nn.LeakyReLU()]
        channels = outputs
    return [*layers, nn.SiLU()] if kind == "resnet" else layers


class ImageEncoder(Encoder):
    """From [batch, channels, height, width] through convolutions and one dense layer to `width` features."""

    def __init__(self, shape: tuple[int, ...], width: int, kind: str) -> None:
        super().__init__(shape, width)
        convolutions = nn.Sequential(*_convolutions(kind, shape[0]), nn.Flatten())
        dense = linear(_try_out(convolutions, shape).shape[1], width, gain=1.41)
        self.layers = nn.Sequential(*convolutions, dense, nn.ReLU() if kind == "resnet" else nn.LeakyReLU())


class SmallImageEncoder(Encoder):
    """One convolution for a board, and two with strides for anything larger. Its features are standardized."""

    def __init__(self, shape: tuple[int, ...], width: int) -> None:
        super().__init__(shape, width)
        layers: list[nn.Module] = []
        for outputs, kernel, stride in (
            [(16, 3, 1)] if max(shape[1:]) <= _LONGEST_UNSTRIDED_SIDE else [(16, 4, 2), (32, 3, 2)]
        ):
            channels, *sides = _try_out(nn.Sequential(*layers), shape).shape[1:]
            # Kernels are widened where a stride would leave out the last row or column.
            height, breadth = (side if side <= kernel else kernel + (side - kernel) % stride for side in sides)
            layers += [Convolution(channels, outputs, (height, breadth), stride), nn.LeakyReLU()]
        inputs, features = _try_out(nn.Sequential(*layers), shape)[0].numel(), max(width // 2, 2)
        norm = nn.LayerNorm(features, elementwise_affine=False)
        self.layers = nn.Sequential(*layers, nn.Flatten(), linear(inputs, features), norm)


def reuses(encoder: nn.Module, shape: tuple[int, ...]) -> int:
    """Its multiplications for one row beyond one for each weight, since a kernel is used at every position."""
    counts: list[int] = []
    hooks = [
        layer.register_forward_hook(lambda layer, _, out: counts.append(layer.weight.numel() * (out[0, 0].numel() - 1)))
        for layer in encoder.modules()
        if isinstance(layer, nn.Conv2d)
    ]
    _try_out(encoder, shape)
    for hook in hooks:
        hook.remove()
    return sum(counts)


def build_encoders(sensors: Sequence[ObservationSpec], settings: NetworkSettings) -> dict[int, tuple[Encoder, int]]:
    """By sensor position, each encoder and the size of its output. Vectors and entities need none."""
    own = {index: choice for choice in settings.encoders for index in _chosen_sensors(choice, sensors)}
    kind, width = settings.vis_encode_type, settings.widths[0]
    encoders = {}
    for index, sensor in enumerate(sensors):
        if index in own:
            encoders[index] = _build_own(own[index], sensor, width)
        elif sensor.is_image:
            shape, fitting = sensor.shape, _fitting_kind(sensor, kind)
            encoder = SmallImageEncoder(shape, width) if kind == "small" else ImageEncoder(shape, width, fitting)
            encoders[index] = encoder, _try_out(encoder, shape).shape[1]
    return encoders


def _fitting_kind(sensor: ObservationSpec, kind: str) -> str:
    """The default, `simple`, serves an image of any size."""
    fitting = [name for name, smallest in _SMALLEST_SIDE.items() if min(sensor.shape[1:]) >= smallest]
    if kind in fitting:
        return kind
    if kind == "simple":
        return "match3" if "match3" in fitting else "fully_connected"
    raise InputError(
        f"Sensor '{sensor.name}' is {sensor.shape[1]} by {sensor.shape[2]}, and vis_encode_type '{kind}' needs at "
        f"least {_SMALLEST_SIDE[kind]} a side. Enlarge it, or set vis_encode_type to {either(fitting)}."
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
    return module.eval()(torch.zeros(_TRIAL_ROWS, *shape))
