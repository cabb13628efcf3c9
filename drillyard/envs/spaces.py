"""Translates Gymnasium spaces to sensors and actions, and values in both directions."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

from drillyard.errors import InputError
from drillyard.specs import Actions, ActionSpec, ObservationSpec

log = logging.getLogger(__name__)

Path = tuple[str | int, ...]
_MOST_CHOICES = 100_000


def _leaves(space: spaces.Space[Any], path: Path = ()) -> Iterator[tuple[Path, spaces.Space[Any]]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from _leaves(part, (*path, key))
    else:
        yield path, space


def _name(path: Path, default: str) -> str:
    return ".".join(map(str, path)) or default


def _choices(space: spaces.Space[Any]) -> tuple[np.ndarray, np.ndarray] | None:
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


class ObservationCodec:
    """Each leaf of a Dict or Tuple is a sensor, in the space's own order."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self._paths, leaves = zip(*_leaves(space), strict=True)
        sensors = [_sensor(_name(path, "observation"), leaf) for path, leaf in zip(self._paths, leaves, strict=True)]
        self.specs: tuple[ObservationSpec, ...] = tuple(spec for spec, _ in sensors)
        self._converters = [convert for _, convert in sensors]

    def encode(self, observations: Sequence[Any]) -> list[np.ndarray]:
        """One array for each sensor, with a row for each observation."""
        columns = []
        for path, spec, convert in zip(self._paths, self.specs, self._converters, strict=True):
            try:
                values = observations
                for key in path:
                    values = [value[key] for value in values]
                columns.append(convert(values).reshape(len(values), *spec.shape))
            except (ValueError, LookupError, TypeError) as error:
                raise InputError(
                    f"The environment's '{spec.name}' does not fit its observation_space ({error}). "
                    "Make the two agree; gymnasium.utils.env_checker.check_env tells where they differ."
                ) from error
        return columns


def _sensor(name: str, space: spaces.Space[Any]) -> tuple[ObservationSpec, Callable[[Sequence[Any]], np.ndarray]]:
    if isinstance(space, spaces.Box) and _is_image(space):
        dtype: Any = "uint8" if space.dtype == np.uint8 else "float32"
        if len(space.shape) == 3 and space.shape[2] <= space.shape[0]:
            height, width, channels = space.shape
            spec = ObservationSpec(name, (channels, height, width), dtype)
            return spec, lambda values: np.array(values, dtype).transpose(0, 3, 1, 2)
        return ObservationSpec(name, (1, *space.shape)[-3:], dtype), lambda values: np.array(values, dtype)
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return ObservationSpec(name, (math.prod(space.shape),)), lambda values: np.array(values, np.float32)
    if (choices := _choices(space)) is None:
        raise InputError(
            f"The observation '{name}' is a {type(space).__name__} space. Drillyard reads Box, Discrete, MultiDiscrete "
            "and MultiBinary, and Dicts and Tuples of them. Drop or convert it with an observation wrapper."
        )
    sizes, starts = choices
    offsets, width = np.cumsum(sizes) - sizes, int(sizes.sum())

    def one_hot(values: Sequence[Any]) -> np.ndarray:
        chosen = np.array(values, np.int64).reshape(len(values), len(sizes)) - starts
        if (chosen < 0).any() or (chosen >= sizes).any():
            raise ValueError(f"a value lies outside {space}")
        encoded = np.zeros((len(values), width), np.float32)
        np.put_along_axis(encoded, chosen + offsets, 1, axis=1)
        return encoded

    return ObservationSpec(name, (width,)), one_hot


def _is_image(box: spaces.Box) -> bool:
    if len(box.shape) == 2:
        return bool(box.dtype == np.uint8 and box.high.max() == 255 and min(box.shape) >= 20)
    pixels = box.high.max() == 255 if box.dtype == np.uint8 else box.low.min() >= 0 and box.high.max() <= 1
    return len(box.shape) == 3 and bool(pixels) and sorted(box.shape)[1] >= 5


class ActionCodec:
    """Float Boxes become continuous actions, and every whole-number entry a discrete branch."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self._space = space
        self._parts: list[tuple[spaces.Space[Any], bool, slice]] = []
        low: list[float] = []
        high: list[float] = []
        branches: list[int] = []
        starts: list[int] = []
        names: dict[bool, list[str]] = {True: [], False: []}
        for path, leaf in _leaves(space):
            name = _name(path, "action")
            choices = _choices(leaf)
            if choices is not None and choices[0].max() <= _MOST_CHOICES:
                self._parts.append((leaf, False, slice(len(branches), len(branches) + len(choices[0]))))
                branches += map(int, choices[0])
                starts += map(int, choices[1])
            elif choices is None and isinstance(leaf, spaces.Box):
                self._parts.append((leaf, True, slice(len(low), len(low) + leaf.low.size)))
                bounds = _finite_bounds(name, leaf)
                low += bounds[0].tolist()
                high += bounds[1].tolist()
            else:
                raise InputError(
                    f"The action '{name}' is {leaf}. Drillyard acts in float Boxes, and in Discrete, MultiDiscrete, "
                    f"MultiBinary and integer Boxes of up to {_MOST_CHOICES:,} choices. Convert it with a wrapper."
                )
            names[choices is None].append(name)
        self.spec = ActionSpec(
            len(low), tuple(branches), tuple(low), tuple(high), tuple(starts), (*names[True], *names[False])
        )
        self._low, self._high, self._starts = np.array(low), np.array(high), np.array(starts, np.int64)
        self._middle, self._radius = (self._high + self._low) / 2, (self._high - self._low) / 2

    def decode(self, actions: Actions) -> list[Any]:
        """One member of the space for each row."""
        continuous, discrete = actions
        if self._low.size:
            continuous = np.minimum(np.maximum(self._middle + continuous * self._radius, self._low), self._high)
        discrete = discrete + self._starts
        columns = []
        for leaf, is_continuous, entries in self._parts:
            column = (continuous if is_continuous else discrete)[:, entries].reshape(-1, *(leaf.shape or ()))
            columns.append(column.tolist() if isinstance(leaf, spaces.Discrete) else list(column.astype(leaf.dtype)))
        if self._parts[0][0] is self._space:
            return columns[0]
        return [_assemble(self._space, iter(row)) for row in zip(*columns, strict=True)]

    def encode(self, members: Sequence[Any]) -> Actions:
        """The reverse of `decode`."""
        parts = {True: [np.zeros((len(members), 0))], False: [np.zeros((len(members), 0))]}
        for (path, _), (_, is_continuous, _) in zip(_leaves(self._space), self._parts, strict=True):
            values = [reduce(getitem, path, member) for member in members]
            parts[is_continuous].append(np.reshape(values, (len(members), -1)))
        return Actions(
            self.spec.from_own_range(np.hstack(parts[True])), np.hstack(parts[False]).astype(np.int64) - self._starts
        )

    def masks(self, given: Sequence[Any]) -> np.ndarray | None:
        """Action masks from what each agent offers: None, one array, or an array for each branch."""
        if not self.spec.branches or all(mask is None for mask in given):
            return None
        allowed = np.ones((len(given), sum(self.spec.branches)), bool)
        for row, mask in zip(allowed, given, strict=True):
            if mask is not None:
                flat = np.hstack(mask) if isinstance(mask, tuple | list) else np.ravel(mask)
                if flat.size != row.size:
                    raise InputError(
                        f"The environment's action_mask has {flat.size} entries, but its discrete actions have "
                        f"{row.size} choices in all. Give one entry for each, 1 where it is allowed."
                    )
                row[:] = flat
        return allowed


def _finite_bounds(name: str, box: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    low, high = box.low.ravel().astype(np.float64), box.high.ravel().astype(np.float64)
    if not box.is_bounded():
        log.warning(f"The action '{name}' is unbounded, so the policy uses a range of 2 there. Give its Box bounds.")
        low = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2, -1))
        high = np.where(np.isfinite(high), high, low + 2)
    return low, high


def _assemble(space: spaces.Space[Any], leaves: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _assemble(part, leaves) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_assemble(part, leaves) for part in space.spaces)
    return next(leaves)
