"""Decodes one sensor's observations: floats or PNG, in either image layout."""

import io
import logging
import math
import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from drillyard.envs.unity.encoding import length_prefix
from drillyard.envs.unity.schema import message_class
from drillyard.errors import InputError
from drillyard.specs import ObservationSpec

log = logging.getLogger(__name__)

_PNG, _GOAL_SIGNAL = 1, 1
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PLAIN_RGB = bytes([8, 2, 0, 0, 0])  # In a PNG's header: 8 bits, three colours, not interlaced.
_MOST_VALUES = 2**28
_CLEARLY_ROUGHER = 2
_FEWEST_FILLED_CELLS = 16  # A few points may look any way.


class MalformedError(Exception):
    """The bytes do not follow the protocol. The caller knows whether a player or a file is to blame."""


@dataclass(frozen=True)
class ImageConventions:
    """What the data does not say about itself. `package` is the version of com.unity.ml-agents, where known."""

    package: tuple[int, ...] | None = None
    float_order: Literal["auto", "hwc", "chw"] = "auto"
    floats_as_bytes: bool = False

    def floats_come_channels_last(self, declared_channels_last: bool) -> bool:
        if self.float_order != "auto":
            return self.float_order == "hwc"
        # These packages declare C,H,W and still write H,W,C.
        return declared_channels_last or (self.package is not None and (3,) <= self.package <= (4, 0, 0))


def parse_version(text: str) -> tuple[int, ...] | None:
    numbers = re.match(r"(\d+)\.(\d+)(?:\.(\d+))?", text)
    return tuple(int(number or 0) for number in numbers.groups()) if numbers else None


def is_channels_last(dimension_properties: Sequence[int]) -> bool | None:
    """None for an image that does not label its axes."""
    labels: dict[tuple[int, ...], bool] = {(2, 2, 1): True, (1, 2, 2): False}
    return labels.get(tuple(map(int, dimension_properties)))


def from_channels_last(images: np.ndarray) -> np.ndarray:
    """The true pictures, where values in H,W,C order were given the shape [batch, C, H, W]."""
    count, channels, height, width = images.shape
    return images.reshape(count, height, width, channels).transpose(0, 3, 1, 2)


def roughness(images: np.ndarray) -> float:
    """Of [batch, C, H, W]. Read in the wrong order, a picture is noise from each pixel to the next."""
    sample = np.nan_to_num(images[:: len(images) // 64 + 1]).astype(np.float64)
    return float(np.abs(np.diff(sample, axis=2)).sum() + np.abs(np.diff(sample, axis=3)).sum())


class SensorDecoder:
    """Built from a sensor's first serialized ObservationProto. Images come out channels first."""

    def __init__(self, first: bytes, conventions: ImageConventions) -> None:
        self._parse = message_class("observation", "ObservationProto").FromString
        proto = self._parse(first)
        self._declared = shape = tuple(proto.shape)
        if not 1 <= len(shape) <= 3 or min(shape) < 0 or math.prod(shape) > _MOST_VALUES:
            raise MalformedError(f"sensor '{proto.name}' has the shape {shape}")
        self._is_png = proto.compression_type == _PNG
        self._transposed = self._quantized = channels_last = False
        if len(shape) == 3:
            channels_last = _declares_channels_last(proto, conventions)
            shape = (shape[2], *shape[:2]) if channels_last else shape
            self._transposed = conventions.floats_come_channels_last(channels_last)
            self._quantized = conventions.floats_as_bytes
        elif self._is_png:
            raise MalformedError(f"sensor '{proto.name}' sends PNG data but is not an image")
        dtype: Any = "uint8" if self._is_png or self._quantized else "float32"
        self.spec = ObservationSpec(proto.name, shape, dtype, proto.observation_type == _GOAL_SIGNAL)
        self._float_bytes = 4 * math.prod(shape)
        self._head, self._length = self._find_head(first), len(first)
        is_by_version = self._transposed and not (channels_last or self._is_png) and conventions.float_order == "auto"
        # A build may have the corrected order under an old version number. Its model would then fail in the game.
        if is_by_version and _is_board_as_declared(self._floats_of(proto).reshape(1, *shape)):
            self._transposed = False
            log.warning(
                f"Sensor '{proto.name}' looks channels first, unlike what its package's version sends, and is read so. "
                "Pass --float-image-order chw to read every player's images so, or hwc if this is wrong."
            )

    def decode(self, blobs: Sequence[bytes]) -> np.ndarray:
        if self._is_png:
            return np.stack([self._decode_png(self._parse_checked(blob)) for blob in blobs])
        values = self._slice_floats(blobs)
        if values is None:
            values = np.stack([self._floats_of(self._parse_checked(blob)) for blob in blobs])
        values = values.reshape(len(blobs), *self.spec.shape)
        values = from_channels_last(values) if self._transposed else values
        return self._to_bytes(values) if self._quantized else values

    def _find_head(self, first: bytes) -> bytes | None:
        """All that precedes the floats, which is the same in every record of a sensor."""
        inner = length_prefix(1, self._float_bytes)
        marker = length_prefix(4, len(inner) + self._float_bytes) + inner
        position = first.find(marker)
        return first[: position + len(marker)] if position >= 0 else None

    def _slice_floats(self, blobs: Sequence[bytes]) -> np.ndarray | None:
        """The fast way: the records as rows of one byte matrix. None if any differs from the first in form."""
        if self._head is None or set(map(len, blobs)) != {self._length}:
            return None
        start = len(self._head)
        records = np.frombuffer(b"".join(blobs), np.uint8).reshape(len(blobs), self._length)
        if start + self._float_bytes > self._length or records[:, :start].tobytes() != self._head * len(blobs):
            return None
        return records[:, start : start + self._float_bytes].copy().view("<f4")

    def _parse_checked(self, blob: bytes) -> Any:
        proto = self._parse(blob)
        if tuple(proto.shape) != self._declared or (proto.compression_type == _PNG) != self._is_png:
            raise MalformedError(
                f"sensor '{self.spec.name}' differs in shape or compression between agents: {self._declared} and "
                f"{tuple(proto.shape)}. Agents of one behavior need the same sensors"
            )
        return proto

    def _floats_of(self, proto: Any) -> np.ndarray:
        values = np.array(proto.float_data.data, np.float32)
        if values.nbytes != self._float_bytes:
            raise MalformedError(f"sensor '{self.spec.name}' has shape {self._declared} but sent {values.size} values")
        return values

    def _to_bytes(self, values: np.ndarray) -> np.ndarray:
        if not (values.min() >= 0 and values.max() <= 1):
            raise InputError(
                f"Sensor '{self.spec.name}' sent values from {values.min()} to {values.max()}, but "
                "float_images_as_bytes keeps only 0 to 1. Turn it off, or scale the sensor."
            )
        return (values * 255 + 0.5).astype(np.uint8)

    def _decode_png(self, proto: Any) -> np.ndarray:
        channels = self.spec.shape[0]
        planes = np.concatenate([self._planes(file) for file in _split_pngs(proto.compressed_data)])
        mapping = list(proto.compressed_channel_mapping or ([0, 0, 0] if channels == 1 else range(channels)))
        if len(mapping) > max(len(planes), 3 * channels):  # No blank frame needs more, so none is made up for it.
            raise MalformedError(f"the channel mapping of '{self.spec.name}' is too long for {channels} channels")
        if len(planes) < len(mapping):
            planes = _restore_blank_frames(planes, len(mapping))
        sources = [[plane for plane, target in enumerate(mapping) if target == each] for each in range(channels)]
        if not all(sources) or min(mapping) < -1 or max(mapping) >= channels:
            raise MalformedError(f"the channel mapping of '{self.spec.name}' does not cover its {channels} channels")
        if max(map(len, sources)) == 1:
            return planes.take([plane for (plane,) in sources], 0)
        return (np.stack([planes[each].mean(0, np.float32) for each in sources]) + 0.5).astype(np.uint8)

    def _planes(self, file: bytes) -> np.ndarray:
        from PIL import Image

        _, height, width = self.spec.shape
        if _png_size(file) != (height, width):
            raise MalformedError(
                f"sensor '{self.spec.name}' has shape {self._declared} but sent a {_png_size(file)} PNG"
            )
        try:
            if pixels := _plain_rgb_data(file):  # Opening a small file takes longer than decoding it.
                return np.asarray(Image.frombytes("RGB", (width, height), pixels, "zip", "RGB")).transpose(2, 0, 1)
            image = Image.open(io.BytesIO(file), formats=["PNG"])
            return np.asarray(image if image.mode == "RGB" else image.convert("RGB")).transpose(2, 0, 1)
        except (OSError, ValueError, SyntaxError) as error:
            raise MalformedError(f"sensor '{self.spec.name}' sent a damaged PNG ({error})") from error


def _is_board_as_declared(image: np.ndarray) -> bool:
    """Whether [1, C, H, W] is a board of 0 and 1 that would clearly be noise if it had come channels last.

    Other pictures do not tell. Greys, or any channels that change together, are smooth in the wrong order too.
    """
    if not np.isin(image, (0, 1)).all() or image.sum() < _FEWEST_FILLED_CELLS:
        return False
    changes = np.flatnonzero(np.diff(image.ravel())) + 1
    do_channels_agree = 2 * np.count_nonzero(changes % image.shape[1]) <= len(changes)
    return not do_channels_agree and roughness(from_channels_last(image)) > _CLEARLY_ROUGHER * roughness(image)


def _declares_channels_last(proto: Any, conventions: ImageConventions) -> bool:
    if (labelled := is_channels_last(proto.dimension_properties)) is not None:
        return labelled
    shape = tuple(proto.shape)
    if proto.compression_type == _PNG and shape[:2] != shape[1:]:
        return _png_size(proto.compressed_data) == shape[:2]
    return conventions.package < (3,) if conventions.package else shape[2] <= shape[0]


def _png_size(file: bytes) -> tuple[int, int]:
    if len(file) < 24 or not file.startswith(_PNG_SIGNATURE):
        raise MalformedError("compressed image data is not PNG")
    width, height = struct.unpack_from(">II", file, 16)
    return height, width


def _chunks(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """The kind, start and end of each chunk, in one PNG file or several in a row."""
    start = len(_PNG_SIGNATURE)
    while start + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, start)
        yield kind, start, (end := start + length + 12)
        start = end + len(_PNG_SIGNATURE) * (kind == b"IEND")


def _plain_rgb_data(file: bytes) -> bytes | None:
    """The compressed pixels of a sound PNG of the kind that Unity writes."""
    chunks = list(_chunks(file))
    is_sound = all(zlib.crc32(file[start + 4 : end - 4]).to_bytes(4) == file[end - 4 : end] for _, start, end in chunks)
    if not (is_sound and file[24:29] == _PLAIN_RGB):
        return None
    return b"".join(file[start + 8 : end - 4] for kind, start, end in chunks if kind == b"IDAT")


def _split_pngs(data: bytes) -> list[bytes]:
    """By their chunks, because the signature's bytes may also occur inside a file."""
    ends = [end for kind, _, end in _chunks(data) if kind == b"IEND"]
    if ends[-1:] != [len(data)]:
        raise MalformedError("PNG data is cut short")
    return [data[start:end] for start, end in pairwise([0, *ends])]


def _restore_blank_frames(planes: np.ndarray, expected: int) -> np.ndarray:
    """Early in an episode package 3.0.0 sends one blank PNG for each missing frame of a stack, however many it needs.

    Blank frames are the oldest, so the missing planes belong in front.
    """
    if planes[:3].any():
        raise MalformedError(f"an image has {len(planes)} planes where {expected} are needed")
    return np.concatenate([np.zeros((expected - len(planes), *planes.shape[1:]), np.uint8), planes])
