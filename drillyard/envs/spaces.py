"""Translates Gymnasium spaces to sensors and actions, and values in both directions."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

from drillyard.envs.infos import read_mask
from drillyard.envs.layouts import choices_of, read_sensor
from drillyard.errors import InputError, suggest
from drillyard.specs import WIDE_RANGE, Actions, ActionSpec, BehaviorSpec, ObservationSpec, Team, centred_range

log = logging.getLogger(__name__)

Path = tuple[str | int, ...]
_MOST_CHOICES = 100_000
# From here on a bound stands for infinity, which some trainers refuse. It grows for a range that lies far from 0.
_NO_LIMIT = 1e5
_REACH = 3  # The bound of an unbounded action. PPO clips its draws at 3, so they reach the environment unscaled.


@dataclass(frozen=True)
class SpaceReader:
    """Makes the codecs for an environment's spaces, as earlier models and the settings say that they are read."""

    # The specs of the models that will play, by team or behavior. The one under None serves any other behavior.
    recorded: dict[Team | str | None, BehaviorSpec] = field(default_factory=dict)
    layouts: Mapping[str, str] = field(default_factory=dict)  # The setting observation_layouts.
    ignored: Sequence[str] = ()  # The setting ignored_observations.

    def record_of(self, team: Team) -> BehaviorSpec | None:
        return self.recorded.get(team) or self.recorded.get(team.behavior) or self.recorded.get(None)

    def codecs(
        self, team: Team, observations: spaces.Space[Any], actions: spaces.Space[Any], normalized: bool = False
    ) -> tuple["ObservationCodec", "ActionCodec"]:
        record = self.record_of(team)
        known = record.observations if record else ()
        ignored = [*self.ignored, *(unreadable_keys(observations) if record else ())]  # No model reads these keys.
        sensors = ObservationCodec(observations, known, self.layouts, normalized, ignored)
        acting = ActionCodec(actions, record.actions if record else None)
        if record is None:  # Its other teams and tasks may list their keys in another order.
            self.recorded[team.behavior] = BehaviorSpec(sensors.specs, acting.spec).without_range()
        return sensors, acting


def describe(observations: spaces.Space[Any], actions: spaces.Space[Any]) -> BehaviorSpec:
    """Equal for spaces that are equal but for the order of their keys, however they are then read."""

    def by_name(space: spaces.Space[Any]) -> list[spaces.Space[Any]]:
        return [leaf for _, leaf in sorted(_leaves(space), key=lambda each: _name(each[0], ""))]

    def sizes(leaf: spaces.Space[Any]) -> tuple[int, ...]:
        choices = None if isinstance(leaf, spaces.Box | spaces.MultiBinary) else choices_of(leaf)
        return (int(choices[0].sum()),) if choices else leaf.shape or ()

    def joined(arrays: Iterable[np.ndarray]) -> tuple[Any, ...]:
        return tuple(value for array in arrays for value in array.ravel().tolist())

    boxes = [leaf for leaf in by_name(actions) if isinstance(leaf, spaces.Box) and not choices_of(leaf)]
    choices = list(filter(None, map(choices_of, by_name(actions))))
    low, high = joined(box.low for box in boxes), joined(box.high for box in boxes)
    return BehaviorSpec(
        tuple(ObservationSpec("", sizes(leaf)) for leaf in by_name(observations)),
        ActionSpec(len(low), joined(each[0] for each in choices), low, high, joined(each[1] for each in choices)),
    )


def unreadable_keys(space: spaces.Space[Any]) -> list[str]:
    """The entries of a Dict or Tuple that are no numbers, such as text."""
    readable = spaces.Box | spaces.MultiBinary | spaces.Discrete | spaces.MultiDiscrete
    return [_name(path, "") for path, leaf in _leaves(space) if path and not isinstance(leaf, readable)]


def _leaves(space: spaces.Space[Any], path: Path = ()) -> Iterator[tuple[Path, spaces.Space[Any]]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from _leaves(part, (*path, key))
    else:
        yield path, space


def _name(path: Path, default: str) -> str:
    return ".".join(map(str, path)) or default


def _pair(names: Sequence[str], recorded: Sequence[str]) -> list[tuple[int, int | None]]:
    """Each name's position with its recorded one, in the recorded order. Renamed ones pair up in their order."""
    known = {name: index for index, name in enumerate(recorded)}
    if len(names) != len(recorded):
        return [(index, known.get(name)) for index, name in enumerate(names)]
    if len(known) < len(recorded):
        return [(index, index) for index in range(len(names))]
    renamed = (index for index, name in enumerate(names) if name not in known)
    return [(names.index(name) if name in names else next(renamed), index) for name, index in known.items()]


class ObservationCodec:
    """Each leaf of a Dict or Tuple that holds anything is a sensor, in the recorded order or else the space's own."""

    def __init__(
        self,
        space: spaces.Space[Any],
        recorded: Sequence[ObservationSpec] = (),
        layouts: Mapping[str, str] | None = None,
        normalized: bool = False,
        ignored: Sequence[str] = (),
    ) -> None:
        leaves = list(_leaves(space))
        # A leaf is left out by its own name, or by that of any Dict or Tuple that holds it.
        keys = {path: {_name(path[: end + 1], "") for end in range(len(path))} for path, _ in leaves}
        for name in set(ignored).difference(*keys.values()):
            hint = suggest(name, sorted(set().union(*keys.values())))
            log.warning(f"The observation has no key '{name}' for ignored_observations. {hint}".rstrip())
        leaves = [
            (path, leaf) for path, leaf in leaves if 0 not in (leaf.shape or ()) and keys[path].isdisjoint(ignored)
        ]
        names, layouts = [_name(path, "observation") for path, _ in leaves], layouts or {}
        for name in layouts.keys() - set(names):
            log.warning(f"There is no sensor '{name}' for observation_layouts. {suggest(name, names)}")
        self._sensors: list[tuple[Path, ObservationSpec]] = []
        self.specs: tuple[ObservationSpec, ...] = ()
        for index, place in _pair(names, [sensor.name for sensor in recorded]):
            path, leaf = leaves[index]
            name = names[index]
            record = None if place is None else recorded[place]
            sensor = read_sensor(name, leaf, layouts.get(name), record, normalized)
            self._sensors.append((path, sensor))
            # A model with no recorded layout gets none now, since it may have learned behind a normalizing wrapper.
            is_unrecorded = record and not record.layout and record.shape == sensor.shape
            self.specs += (
                replace(sensor, layout="", source_shape=(), choices=(), starts=()) if is_unrecorded else sensor,
            )

    def encode(self, observations: Sequence[Any]) -> list[np.ndarray]:
        """One array for each sensor, with a row for each observation."""
        columns = []
        for path, sensor in self._sensors:
            try:
                values = observations
                for key in path:
                    values = [value[key] for value in values]
                columns.append(sensor.read(values))
            except (ValueError, LookupError, TypeError) as error:
                raise InputError(
                    f"The environment's '{sensor.name}' does not fit its observation_space ({error}). "
                    "Make the two agree; gymnasium.utils.env_checker.check_env tells where they differ."
                ) from error
        return columns


class ActionCodec:
    """Float Boxes become continuous actions, and every whole-number entry a discrete branch.

    A record gives the order of the parts, and the range that -1..1 stands for.
    """

    def __init__(self, space: spaces.Space[Any], recorded: ActionSpec | None = None) -> None:
        self._space = space
        leaves = {_name(path, "action"): (path, leaf, choices_of(leaf)) for path, leaf in _leaves(space)}
        self._own_order = list(leaves)
        names = sorted(leaves, key=lambda name: leaves[name][2] is not None)
        names = [names[index] for index, _ in _pair(names, recorded.names if recorded else ())]
        self._parts: dict[str, tuple[Path, spaces.Space[Any], bool, slice]] = {}
        low: list[float] = []
        high: list[float] = []
        branches: list[int] = []
        starts: list[int] = []
        for name in names:
            path, leaf, choices = leaves[name]
            if choices is not None and choices[0].max(initial=0) <= _MOST_CHOICES:
                self._parts[name] = path, leaf, False, slice(len(branches), len(branches) + len(choices[0]))
                branches += map(int, choices[0])
                starts += map(int, choices[1])
            elif choices is None and isinstance(leaf, spaces.Box):
                self._parts[name] = path, leaf, True, slice(len(low), len(low) + leaf.low.size)
                low += leaf.low.ravel().tolist()
                high += leaf.high.ravel().tolist()
            else:
                raise InputError(
                    f"The action '{name}' is {leaf}. Drillyard acts in float Boxes, and in Discrete, MultiDiscrete, "
                    f"MultiBinary and integer Boxes of up to {_MOST_CHOICES:,} choices. Convert it with a wrapper."
                )
        least, most = _action_range(np.array(low), np.array(high), recorded)
        sizes = tuple(entries.stop - entries.start for *_, entries in self._parts.values())
        ranges = tuple(least.tolist()), tuple(most.tolist())
        self.spec = ActionSpec(len(low), tuple(branches), *ranges, tuple(starts), tuple(names), sizes)
        self._low, self._high = np.clip(least, low, high), np.clip(most, low, high)
        self._middle = (most + least) / 2
        self._radius = (most - least) / 2
        self._starts = np.array(starts, np.int64)

    def decode(self, actions: Actions) -> list[Any]:
        """One member of the space for each row."""
        continuous, discrete = actions
        if self._low.size:
            continuous = np.minimum(np.maximum(self._middle + continuous * self._radius, self._low), self._high)
        discrete = discrete + self._starts
        columns = []
        for name in self._own_order:
            path, leaf, is_continuous, entries = self._parts[name]
            column = (continuous if is_continuous else discrete)[:, entries].reshape(len(discrete), *(leaf.shape or ()))
            columns.append(column.tolist() if isinstance(leaf, spaces.Discrete) else list(column.astype(leaf.dtype)))
            if not path:
                return columns[0]
        return [_assemble(self._space, iter(row)) for row in zip(*columns, strict=True)]

    def encode(self, members: Sequence[Any]) -> Actions:
        """The reverse of `decode`."""
        parts = {True: [np.zeros((len(members), 0))], False: [np.zeros((len(members), 0))]}
        for path, _, is_continuous, entries in self._parts.values():
            values = [reduce(getitem, path, member) for member in members]
            parts[is_continuous].append(np.reshape(values, (len(members), entries.stop - entries.start)))
        return Actions(
            self.spec.from_own_range(np.hstack(parts[True])), np.hstack(parts[False]).astype(np.int64) - self._starts
        )

    def mask(self, given: Any) -> np.ndarray | None:
        """bool [sum of branches], a new array, from a mask as the environment offers it."""
        return None if given is None or not self.spec.branches else read_mask(given, self.spec, self._own_order)


def _action_range(low: np.ndarray, high: np.ndarray, recorded: ActionSpec | None) -> tuple[np.ndarray, np.ndarray]:
    """What a policy's -1 and 1 stand for. Without a limit on one side, it reaches as far there as on the other."""
    limit = _NO_LIMIT * np.clip(abs(np.clip(0, low, high)), 1, 1000)
    has_low, has_high = low > -limit, high < limit
    if recorded and len(recorded.low) == len(low):
        is_imported = np.allclose(centred_range(low, high), (recorded.low, recorded.high))
        if ((has_low & (low != recorded.low)) | (has_high & (high != recorded.high))).any() and not is_imported:
            log.warning(
                f"The environment's actions range from {low} to {high}, and the model keeps the range that it was "
                f"trained with, {np.array(recorded.low)} to {np.array(recorded.high)}."
            )
        return np.array(recorded.low), np.array(recorded.high)
    least = np.where(has_low, low, np.where(has_high, np.minimum(np.minimum(high, 0) - _REACH, -high), -_REACH))
    most = np.where(has_high, high, np.maximum(np.maximum(least, 0) + _REACH, -least))
    if not (has_low & has_high).all() or (most - least > WIDE_RANGE).any():
        log.warning(
            f"The actions are unbounded or very wide, and the policy uses {least} to {most}. For others, give the Box "
            "the bounds that matter. To use all of a finite range, add the wrapper RescaleAction."
        )
    return least, most


def _assemble(space: spaces.Space[Any], leaves: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _assemble(part, leaves) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_assemble(part, leaves) for part in space.spaces)
    return next(leaves)
