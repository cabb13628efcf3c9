"""A behavior's sensors and actions as Gymnasium's spaces, and values in both directions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from drillyard.errors import InputError
from drillyard.specs import Actions, BehaviorSpec, ObservationSpec


class BehaviorSpaces:
    """Several sensors are a Dict whose keys are the model's inputs. Both kinds of action are a Tuple."""

    def __init__(self, spec: BehaviorSpec) -> None:
        self._actions = actions = spec.actions
        self._keys = [f"obs_{index}" for index in range(len(spec.observations))]
        boxes = list(map(_box, spec.observations))
        parts: list[spaces.Space[Any]] = []
        if actions.continuous_size:
            parts.append(spaces.Box(-1, 1, (actions.continuous_size,)))
        if sizes := actions.branches:
            parts.append(spaces.MultiDiscrete(list(sizes)) if sizes[1:] else spaces.Discrete(sizes[0]))
        if not (boxes and parts):
            raise InputError(f"A behavior has {spec}. An environment needs both.")
        self.observation = spaces.Dict(list(zip(self._keys, boxes, strict=True))) if boxes[1:] else boxes[0]
        self.action = spaces.Tuple(parts) if parts[1:] else parts[0]
        self.is_hybrid = len(parts) == 2

    def observations(self, sensors: Sequence[np.ndarray]) -> Any:
        """From an array for each sensor, of one agent or with a row for each."""
        return dict(zip(self._keys, sensors, strict=True)) if len(sensors) > 1 else sensors[0]

    def observation_at(self, sensors: Sequence[np.ndarray], row: int) -> Any:
        return self.observations([values[row].copy() for values in sensors])

    def actions(self, given: Any, count: int) -> Actions:
        """From a batch, as a vector environment takes it. Unity checks nothing, so the range is kept here."""
        size, branches = self._actions.continuous_size, self._actions.branches
        try:
            values, choices = given if self.is_hybrid else (given, ()) if size else ((), given)
            continuous = np.asarray(values, np.float32).reshape(count, size)
            discrete = np.asarray(choices).reshape(count, len(branches))
            is_valid = not np.count_nonzero(np.isnan(continuous)) and not (
                branches and ((discrete < 0) | (discrete >= branches) | (discrete % 1 != 0)).any()
            )
        except (TypeError, ValueError):
            is_valid = False
        if not is_valid:
            raise InputError(f"Each of {count} agent(s) needs an action in {self.action}, but they got {given!r:.200}.")
        return Actions(np.minimum(np.maximum(continuous, -1), 1), discrete.astype(np.int64))

    def batch(self, actions: Sequence[Any]) -> Any:
        """From a list with each agent's action to what `actions` takes."""
        is_paired = self.is_hybrid and all(isinstance(each, tuple | list) and len(each) == 2 for each in actions)
        return tuple(zip(*actions, strict=True)) if is_paired else None if self.is_hybrid else actions

    def allowed(self, masks: np.ndarray | None, count: int) -> np.ndarray:
        """bool [count, choices of all branches]"""
        return np.ones((count, sum(self._actions.branches)), bool) if masks is None else masks

    def mask_info(self, allowed: np.ndarray) -> dict[str, Any]:
        """One agent's mask, as the action space's `sample` takes it."""
        if not (branches := [each[0].astype(np.int8) for each in self._actions.by_branch(allowed[None])]):
            return {}
        mask = tuple(branches) if branches[1:] else branches[0]
        return {"action_mask": (None, mask) if self.is_hybrid else mask}


def _box(sensor: ObservationSpec) -> spaces.Box:
    if sensor.dtype == "uint8":
        return spaces.Box(0, 255, sensor.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, sensor.shape)
