"""An expert's experience, in the same columns as the trainer's own."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from drillyard.errors import InputError
from drillyard.experience.chunk import Columns, observation_column
from drillyard.specs import GOES_ON, ActionSpec, BehaviorSpec, ObservationSpec

log = logging.getLogger(__name__)


class _MismatchError(Exception):
    """A recording does not fit a spec. The message, if any, adds what printing both specs would not show."""


@dataclass
class Demonstrations:
    """Each episode's rows lie together and in order, closed by a row that has only an observation."""

    source: str  # For messages.
    behavior: str
    spec: BehaviorSpec
    columns: Columns
    # A recording does not list the branches of actuator components, so their sizes are only the least they can be.
    declared_branches: int

    @staticmethod
    def from_rows(
        source: str, behavior: str, spec: BehaviorSpec, rows: Columns, is_final: np.ndarray, declared_branches: int
    ) -> "Demonstrations":
        """`rows` has the observations, and the actions with the `reward` and `ending` that they led to."""
        positions = np.arange(len(is_final))
        episodes = np.cumsum(is_final) - is_final
        columns = {name: values for name, values in rows.items() if values.size or name.startswith("obs_")}
        columns["next"] = np.where(is_final, -1, positions + 1)
        columns["episode"] = episodes
        columns["step"] = positions - np.searchsorted(episodes, episodes)
        columns.setdefault("group", np.zeros(len(is_final), np.int64))
        columns.setdefault("group_reward", np.zeros(len(is_final), np.float32))
        if choices := sum(spec.actions.branches):
            columns.setdefault("masks", np.ones((len(is_final), choices), bool))
        found = Demonstrations(source, behavior, spec, columns, declared_branches)
        if not len(found.transitions):
            raise InputError(f"{source} holds no step to learn from. Record for longer.")
        if not all(np.isfinite(values).all() for values in columns.values()):
            raise InputError(f"{source} holds NaN or infinity. Mend the sensor or reward, and record again.")
        if "continuous" in columns and (outside := np.abs(columns["continuous"]) > 1).any():
            # Unity records a heuristic's values before the game clamps them, and no policy can act beyond that range.
            log.info(f"{outside.mean():.1%} of the continuous actions in {source} lie outside -1..1, and are clipped.")
            columns["continuous"] = columns["continuous"].clip(-1, 1)
        return found

    @staticmethod
    def join(source: str, parts: Sequence["Demonstrations"]) -> "Demonstrations":
        """Episodes never run on from one recording into the next."""
        if len(parts) == 1:
            return parts[0]
        first = parts[0]
        own, declared = first.spec.actions.branches, first.declared_branches
        widest = [max(sizes) for sizes in zip_longest(*(part.spec.actions.branches for part in parts), fillvalue=0)]
        actions = replace(first.spec.actions, branches=(*own[:declared], *widest[declared : len(own)]))
        ranged = [part.spec.actions for part in parts if part.spec.actions.low]
        if ranged and all((len(each.low), each.names) == (actions.continuous_size, ranged[0].names) for each in ranged):
            low = np.min([each.low for each in ranged], 0)
            high = np.max([each.high for each in ranged], 0)
            actions = replace(actions, low=tuple(low.tolist()), high=tuple(high.tolist()))  # So that none is clipped.
        spec = replace(first.spec, actions=actions)
        parts = [part.fitted_to(spec, first.source) for part in parts]
        rows = {name: np.concatenate([part.columns[name] for part in parts]) for name in first.columns}
        return Demonstrations.from_rows(source, first.behavior, spec, rows, rows["next"] < 0, declared)

    @property
    def transitions(self) -> np.ndarray:
        return np.flatnonzero(self.columns["next"] >= 0)

    def fitted_to(self, spec: BehaviorSpec, owner: str) -> "Demonstrations":
        """In the order, types and ranges of `spec`. Refuses a recording of other sensors or actions."""
        own = self.spec.observations
        try:
            columns = self.columns | self._actions_for(spec.actions)
            for index, found in enumerate(_sensor_order(own, spec.observations)):
                values = self.columns[observation_column(found)]
                columns[observation_column(index)] = _converted(values, own[found], spec.observations[index])
        except _MismatchError as error:
            raise InputError(
                f"The demonstration {self.source} has {self.spec}, but {owner} has {spec}. {error}"
                "Record it again with the present sensors, stacking and actions."
            ) from None
        return Demonstrations(self.source, self.behavior, spec, columns, len(spec.actions.branches))

    def _actions_for(self, wanted: ActionSpec) -> Columns:
        own = self.spec.actions
        columns = {}
        if (own.continuous_size, len(own.branches)) != (wanted.continuous_size, len(wanted.branches)):
            raise _MismatchError
        values, branches = _action_order(own, wanted)
        if own.continuous_size:
            continuous = self.columns["continuous"]
            if own.low and wanted.low and (own.low, own.high, own.names) != (wanted.low, wanted.high, wanted.names):
                columns["continuous"] = wanted.from_own_range(own.to_own_range(continuous)[:, values])
            else:  # Without a range, -1..1 stands for all that the game allows.
                columns["continuous"] = continuous[:, values]
        if own.branches:
            for branch, size in zip(branches, wanted.branches, strict=True):
                if own.branches[branch] > size or (branch < self.declared_branches and own.branches[branch] < size):
                    raise _MismatchError
            shift = np.take(own.starts, branches) - wanted.starts if own.starts and wanted.starts else 0
            discrete = self.columns["discrete"][:, branches] + shift
            columns["discrete"] = discrete.clip(0, np.subtract(wanted.branches, 1))  # Those of final rows are unused.
            is_same = own.branches == wanted.branches and branches == sorted(branches) and not np.any(shift)
            columns["masks"] = (
                self.columns["masks"] if is_same else np.ones((len(discrete), sum(wanted.branches)), bool)
            )
            if (columns["discrete"] != discrete)[self.transitions].any():
                raise _MismatchError(f"Its choices start at {list(own.starts)}, not at {list(wanted.starts)}. ")
        return columns

    def describe(self) -> dict[str, Any]:
        """An episode that the recording broke off counts under `episodes`, but has no return."""
        rows = self.transitions
        episodes = self.columns["episode"][rows]
        finished = episodes[self.columns["ending"][rows] != GOES_ON]
        returns = np.bincount(episodes, (self.columns["reward"] + self.columns["group_reward"])[rows])[finished]
        sensors = [{"name": each.name, "shape": list(each.shape)} for each in self.spec.observations]
        return {
            "behavior": self.behavior,
            "observations": sensors,
            "continuous_actions": self.spec.actions.continuous_size,
            "discrete_branches": list(self.spec.actions.branches),
            "transitions": len(rows),
            "episodes": len(np.unique(episodes)),
            "returns": returns.tolist(),
            "mean_return": float(returns.mean()) if len(returns) else None,
        }


def _sensor_order(own: Sequence[ObservationSpec], wanted: Sequence[ObservationSpec]) -> list[int]:
    """For each wanted sensor, its position among `own`. A lone sensor needs no name, and old recorders wrote none."""
    names, wanted_names = [sensor.name for sensor in own], [sensor.name for sensor in wanted]
    if len(own) != len(wanted):
        raise _MismatchError
    if len(own) == 1 or not (any(names) and any(wanted_names)):
        return list(range(len(own)))
    if sorted(names) != sorted(wanted_names):
        raise _MismatchError(f"Its sensors are named {names}, not {wanted_names}. ")
    # Sensors that share a name keep their order.
    return np.argsort(names, kind="stable")[np.argsort(np.argsort(wanted_names, kind="stable"))].tolist()


def _converted(values: np.ndarray, own: ObservationSpec, wanted: ObservationSpec) -> np.ndarray:
    if own.layout and wanted.layout:
        if (own.source_shape, own.choices, own.starts) != (wanted.source_shape, wanted.choices, wanted.starts):
            raise _MismatchError(f"Its sensor '{own.name}' comes from another space. ")
        if (own.layout, own.pixel_range) != (wanted.layout, wanted.pixel_range) and own.layout != "one_hot":
            return wanted.read(_as_given(values, own))
    if own.shape != wanted.shape:
        raise _MismatchError
    if values.dtype == wanted.dtype:
        return values
    return (values.clip(0, 1) * 255 + 0.5 if wanted.dtype == "uint8" else values / 255).astype(wanted.dtype)


def _as_given(values: np.ndarray, sensor: ObservationSpec) -> np.ndarray:
    """The reverse of `sensor.read`."""
    if not sensor.is_image:
        return values.reshape(len(values), *sensor.source_shape)
    channels = [size for size, axis in zip(sensor.source_shape, sensor.layout, strict=True) if axis == "c"]
    values = values.reshape(len(values), *channels, *sensor.shape[1:])
    low, high = sensor.pixel_range or (0, 1)
    return np.moveaxis(values, (-2, -1), [1 + sensor.layout.index(axis) for axis in "hw"]) * (high - low) + low


def _action_order(own: ActionSpec, wanted: ActionSpec) -> tuple[list[int], list[int]]:
    """For each wanted continuous action and each wanted branch, its position among `own`."""
    if min(len(own.names), len(wanted.names)) < 2 or own.names == wanted.names:
        return list(range(own.continuous_size)), list(range(len(own.branches)))
    have, want = _entries(own), _entries(wanted)
    if not have or sorted(have) != sorted(want):
        raise _MismatchError(f"Its actions are named {list(own.names)}, not {list(wanted.names)}. ")
    order = [have.index(entry) for entry in want]
    return order[: own.continuous_size], [position - own.continuous_size for position in order[own.continuous_size :]]


def _entries(spec: ActionSpec) -> list[tuple[str, int, bool]]:
    """Each continuous action, then each branch: its part, its place there, and whether it is a branch."""
    places = [(name, place) for name, size in zip(spec.names, spec.sizes, strict=False) for place in range(size)]
    return [(*entry, index >= spec.continuous_size) for index, entry in enumerate(places)]
