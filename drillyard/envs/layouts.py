"""Decides how one space is read as a sensor."""

import logging
import math
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from drillyard.errors import InputError
from drillyard.specs import ObservationSpec

log = logging.getLogger(__name__)

# Shortest sides. A board fits the smallest convolution, and a picture the default one. Below a camera's, values that
# are declared up to 255 are as often small codes as they are pixels, so the networks find their scale.
_BOARD, _PICTURE, _CAMERA = 5, 20, 40


def read_sensor(
    name: str,
    space: spaces.Space[Any],
    layout: str | None = None,
    record: ObservationSpec | None = None,
    normalized: bool = False,
    is_image: bool = False,
) -> ObservationSpec:
    """As a model's record says if the space still fits it, or else as `layout` does, or else as the space suggests."""
    shape = tuple(map(int, space.shape or ()))
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        if record and (kept := _recorded_layout(record, shape, layout)):
            if layout not in (None, kept):
                log.warning(f"The model reads '{name}' as {kept}, so observation_layouts has no effect on it.")
            sensor = _array_sensor(name, space, kept)
            if record.is_image and not record.pixel_range:
                sensor = replace(sensor, dtype="float32", pixel_range=())
        else:
            sensor = _array_sensor(name, space, layout or _likely_layout(name, space, is_image))
    elif (choices := choices_of(space)) is None or layout:
        raise InputError(
            f"The observation '{name}' is a {type(space).__name__} space. Drillyard reads Box and MultiBinary, which "
            "may have a layout, Discrete and MultiDiscrete, and Dicts and Tuples of them. Convert it with a wrapper, "
            f"or leave it out: --ignored-observations {name}"
        )
    else:
        sizes, starts = (tuple(map(int, each)) for each in choices)
        sensor = ObservationSpec(
            name, (sum(sizes),), layout="one_hot", source_shape=shape, choices=sizes, starts=starts
        )
    if record and record.shape == sensor.shape:
        return replace(sensor, normalized=record.normalized)
    return replace(sensor, normalized=sensor.normalized or normalized)


def choices_of(space: spaces.Space[Any]) -> tuple[np.ndarray, np.ndarray] | None:
    """The size and first value of each whole-number entry."""
    if isinstance(space, spaces.Discrete):
        return np.array([space.n]), np.array([space.start])
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.ravel(), space.start.ravel()
    if isinstance(space, spaces.MultiBinary):
        return np.full(math.prod(space.shape), 2), np.zeros(math.prod(space.shape), int)
    if isinstance(space, spaces.Box) and np.dtype(space.dtype).kind in "iub":
        low = space.low.ravel().astype(np.int64)
        return space.high.ravel().astype(np.float64) - low + 1, low
    return None


def layout_between(source: tuple[int, ...], shape: tuple[int, ...]) -> str | None:
    """The layout that turns arrays of one shape into a sensor of the other, if there is one."""
    if len(shape) != 3:
        return "flat" if source == shape or (math.prod(source),) == shape else None
    fitting = (each for each in ("chw", "hwc", "hw") if len(each) == len(source) and _shape(source, each) == shape)
    return next(fitting, None)


def _recorded_layout(record: ObservationSpec, shape: tuple[int, ...], wanted: str | None) -> str | None:
    if record.layout not in ("", "one_hot"):
        return record.layout if record.source_shape == shape else None
    layout = layout_between(shape, record.shape)
    return (wanted or "hwc") if layout == "chw" and len(set(shape)) == 1 else layout  # A cube fits either way.


def _shape(source: tuple[int, ...], layout: str) -> tuple[int, ...]:
    if layout == "flat":
        return (math.prod(source),)
    return tuple(math.prod(n for n, axis in zip(source, layout, strict=True) if axis == each) for each in "chw")


def _array_sensor(name: str, space: spaces.Box | spaces.MultiBinary, layout: str) -> ObservationSpec:
    source = tuple(map(int, space.shape))
    if layout != "flat" and len(layout) != len(source):
        raise InputError(f"'{name}' has the shape {source}, so observation_layouts needs {len(source)} letters for it.")
    sensor = ObservationSpec(name, _shape(source, layout), layout=layout, source_shape=source)
    if not sensor.is_image:
        return sensor
    pixels = _pixel_range(space)
    sensor = replace(sensor, normalized=not pixels or (pixels == (0, 255) and min(sensor.shape[1:]) < _CAMERA))
    if pixels == (0, 255) and space.dtype == np.uint8:
        return replace(sensor, dtype="uint8")
    return replace(sensor, pixel_range=pixels)


def _pixel_range(space: spaces.Box | spaces.MultiBinary) -> tuple[float, ...]:
    low, high = (space.low.min(), space.high.max()) if isinstance(space, spaces.Box) else (0, 1)
    if low >= -1 and high <= 1:
        return (0, 1) if low >= 0 else (-1, 1)
    return (0, 255) if low >= 0 and high == 255 else ()


def _likely_layout(name: str, space: spaces.Box | spaces.MultiBinary, is_image: bool) -> str:
    """Two neighbouring axes are the picture, and all others are channels."""
    shape, pixels = space.shape, _pixel_range(space)
    if len(shape) < 3:
        return "hw" if len(shape) == 2 and pixels and min(shape) >= _PICTURE else "flat"
    sides = [sorted(shape[axis : axis + 2]) for axis in range(len(shape) - 1)]
    # Other small arrays of floats are as often tables, such as frames of entities.
    is_board = pixels or space.dtype.kind != "f" or any(short == long >= _BOARD for short, long in sides)
    shortest = _BOARD if is_board else _PICTURE
    if not is_image and max(short for short, _ in sides) < shortest:
        return "flat"
    axes = [axis for axis, (short, _) in enumerate(sides) if short >= _BOARD]
    if len(shape) > 3:  # Frames are stacked in front.
        axes = [axis for axis in axes if axis] or axes
    stretch = {axis: math.log(long / short) for axis, (short, long) in enumerate(sides)}
    largest = max(axes or stretch, key=lambda axis: math.prod(sides[axis]))
    axis = min(axes or [largest], key=lambda axis: (stretch[axis], axis != largest))
    layouts = {each: "c" * each + "hw" + "c" * (len(shape) - each - 2) for each in (axis, largest)}
    # A board may have more planes than rows. It is then known by being far squarer than the largest face.
    if axis != largest and stretch[largest] <= 3 * stretch[axis]:
        raise InputError(
            f"It is unclear which axes of the observation '{name}', {shape}, are channels. Set "
            f"env_settings.observation_layouts to {{{name}: {layouts[largest]}}} or {{{name}: {layouts[axis]}}}."
        )
    return layouts[axis] if is_image or sides[axis][0] >= shortest else "flat"
