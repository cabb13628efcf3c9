"""From observations and masks as a user has them to a network's inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from drillyard.errors import InputError
from drillyard.specs import ObservationSpec


def read_observation(observation: Any, sensors: Sequence[ObservationSpec]) -> tuple[list[np.ndarray], bool]:
    """[n, *shape] for each sensor, and whether it came as a batch."""
    converted = [_as_input(*pair) for pair in zip(sensors, _by_sensor(observation, sensors), strict=True)]
    if len(counts := {len(values) for values, _ in converted}) > 1:
        raise InputError(f"Each sensor needs a row for each agent, but they have {sorted(counts)} rows.")
    return [values for values, _ in converted], any(is_batch for _, is_batch in converted)


def read_mask(mask: Any, count: int, choices: int) -> np.ndarray:
    """Gymnasium's masks come as a tuple, with an array for each branch."""
    allowed = np.hstack(mask) if isinstance(mask, tuple) else np.asarray(mask)
    if allowed.size != count * choices:
        raise InputError(f"The mask needs {choices} entries for each of {count} agent(s), and it has {allowed.size}.")
    return allowed.reshape(count, choices).astype(bool)


def _leaves(value: Any, prefix: str = "") -> dict[str, Any]:
    if not isinstance(value, Mapping | tuple):
        return {prefix: value}
    parts = value.items() if isinstance(value, Mapping) else enumerate(value)
    return {name: leaf for key, part in parts for name, leaf in _leaves(part, f"{prefix}.{key}".lstrip(".")).items()}


def _by_sensor(observation: Any, sensors: Sequence[ObservationSpec]) -> Sequence[Any]:
    names = [sensor.name for sensor in sensors]
    if set(names) <= (named := _leaves(observation)).keys():
        return [named[name] for name in names]
    is_listed = isinstance(observation, list | tuple) and len(observation) == len(sensors)
    # With one sensor, a list of one row is a batch, and a list of one batch is Unity's list of sensors.
    if is_listed and (len(sensors) > 1 or np.ndim(observation[0]) > len(sensors[0].shape)):
        return list(observation)
    if len(sensors) == 1 and not isinstance(observation, Mapping):
        return [observation]
    raise InputError(f"The policy has the sensors {names}. Give a list in that order, or a dictionary with those keys.")


def _as_input(sensor: ObservationSpec, given: Any) -> tuple[np.ndarray, bool]:
    shape = sensor.shape
    try:
        values = np.asarray(given)
        is_whole = values.dtype.kind in "iu"
        values = values if sensor.is_image and values.dtype == np.uint8 else values.astype(np.float32)
    except (TypeError, ValueError) as error:
        hint = " Gymnasium's reset returns the pair (observation, info)." if isinstance(given, tuple) else ""
        raise InputError(f"Sensor '{sensor.name}' takes an array of numbers of the shape {shape}.{hint}") from error
    if sensor.is_vector and is_whole and values.ndim == 0 and shape[0] > 1 and 0 <= values < shape[0]:
        values = (np.arange(shape[0]) == values).astype(np.float32)  # A Discrete observation.
    elif sensor.is_image and values.shape[-3:] != shape:
        if shape[0] == 1 and values.shape[-2:] == shape[1:]:
            values = np.expand_dims(values, -3)
        elif values.ndim >= 3:
            values = np.moveaxis(values, -1, -3)
    if values.shape[1:] == shape:
        return values, True
    if values.shape == shape or (sensor.is_vector and values.size == shape[0]):
        return values.reshape(1, *shape), False
    hint = " Give a MultiDiscrete observation, or a batch of Discrete ones, one-hot." * (is_whole and sensor.is_vector)
    raise InputError(f"Sensor '{sensor.name}' has the shape {shape}, but the observation has {np.shape(given)}.{hint}")
