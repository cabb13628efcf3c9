"""From observations and masks as a user has them to a network's inputs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from drillyard.envs.infos import find_mask, parts_by_name, read_mask, split_infos
from drillyard.envs.layouts import layout_between
from drillyard.errors import InputError
from drillyard.specs import ActionSpec, BehaviorSpec, ObservationSpec


def read_inputs(observation: Any, mask: Any, spec: BehaviorSpec) -> tuple[list[np.ndarray], np.ndarray | None, bool]:
    """The observations and masks as a backend takes them, and whether they were given as a batch."""
    observations, is_batch = read_observation(observation, spec.observations)
    mask = find_mask(observation) if mask is None and spec.actions.branches else mask
    masks = None if mask is None else read_masks(mask, spec.actions, len(observations[0]), is_batch)
    return observations, masks, is_batch


def read_observation(observation: Any, sensors: Sequence[ObservationSpec]) -> tuple[list[np.ndarray], bool]:
    """[n, *shape] for each sensor, and whether it came as a batch."""
    converted = [_as_input(*pair) for pair in zip(sensors, _by_sensor(observation, sensors), strict=True)]
    if len(counts := {len(values) for values, _ in converted}) > 1:
        raise InputError(f"Each sensor needs a row for each agent, but they have {sorted(counts)} rows.")
    return [values for values, _ in converted], any(is_batch for _, is_batch in converted)


def read_masks(mask: Any, actions: ActionSpec, count: int, is_batch: bool) -> np.ndarray:
    """bool [count, sum of branches]. A batch's masks come as a vector environment gives them, or as one array."""
    if isinstance(mask, np.ndarray) and mask.dtype != object and mask.size == count * sum(actions.branches):
        return mask.reshape(count, -1).astype(bool)
    rows = [info["mask"] for info in split_infos({"mask": mask}, count)] if is_batch else [mask]
    return np.array([read_mask(row, actions, actions.names) for row in rows])


def _by_sensor(observation: Any, sensors: Sequence[ObservationSpec]) -> Sequence[Any]:
    names = [sensor.name for sensor in sensors]
    named = parts_by_name(observation)
    for keys in (names, [f"obs_{index}" for index in range(len(names))]):
        if set(keys) <= named.keys():
            return [named[key] for key in keys]
    is_listed = isinstance(observation, list | tuple) and len(observation) == len(sensors)
    # With one sensor, a list of one row is a batch, and a list of one batch is Unity's list of sensors.
    if is_listed and (len(sensors) > 1 or np.ndim(observation[0]) > len(sensors[0].shape)):
        return list(observation)
    if len(sensors) == 1 and not isinstance(observation, Mapping):
        return [observation]
    raise InputError(f"The policy has the sensors {names}. Give a list in that order, or a dictionary with those keys.")


def _as_input(sensor: ObservationSpec, given: Any) -> tuple[np.ndarray, bool]:
    try:
        values = np.asarray(given)
        values = values if values.dtype.kind in "iuf" else values.astype(np.float32)
    except (TypeError, ValueError) as error:
        hint = " Gymnasium's reset returns the pair (observation, info)." if isinstance(given, tuple) else ""
        raise InputError(
            f"Sensor '{sensor.name}' takes an array of numbers of the shape {sensor.shape}.{hint}"
        ) from error
    if sensor.is_image and sensor.pixel_range:  # Pixels may come as bytes or as floats, whichever they were.
        is_bytes = values.dtype == np.uint8 and (not sensor.layout or values.max() > 1)
        is_bytes |= values.dtype.kind in "iu" and sensor.dtype == "uint8"
        sensor = replace(sensor, dtype="uint8", pixel_range=()) if is_bytes else replace(sensor, dtype="float32")
    for reader, is_batch in _readers(sensor, values):
        with suppress(ValueError):
            return reader.read(values if is_batch else values[None]), is_batch
    raise InputError(f"Sensor '{sensor.name}' has the shape {sensor.shape}, but the observation has {values.shape}.")


def _readers(sensor: ObservationSpec, values: np.ndarray) -> Iterator[tuple[ObservationSpec, bool]]:
    """The ways to read these values, as one observation or a batch: as recorded, or else as their shape tells."""
    is_whole = values.dtype.kind in "iu" or not (sensor.choices and (values % 1).any())
    is_recorded = bool(sensor.layout) and is_whole
    if is_recorded and values.shape == sensor.source_shape:
        yield sensor, False
    # A batch of choices may be as long as one of them is when it is one-hot.
    is_ready = values.shape == sensor.shape and (not sensor.choices or sorted(values)[-2:] == [0, 1])
    if is_recorded and values.ndim and values.shape[1:] == sensor.source_shape and not is_ready:
        yield sensor, True
    if not sensor.layout and values.dtype.kind in "iu" and not values.ndim and sensor.is_vector and sensor.shape[0] > 1:
        yield replace(sensor, layout="one_hot", choices=sensor.shape, starts=(0,)), False
    forms = [(values.shape, False), (values.shape[1:], True)]
    for shape, is_batch in forms[::-1] if values.shape[1:] == sensor.shape else forms:
        if layout := layout_between(shape, sensor.shape):
            yield replace(sensor, layout=layout, source_shape=shape), is_batch
