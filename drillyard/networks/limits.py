"""`action_limits` in training. export/limits.py writes the same into a model, and a test holds the two together."""

import math
from collections.abc import Sequence

import numpy as np

from drillyard.config.network import ActionLimits
from drillyard.specs import BehaviorSpec, ObservationSpec

OWN_ACTIONS = "<own actions>"
_PULL_PER_CHANGE = 2  # An action moves at the limit while it is over 1 / this from the policy's, and then eases in.


def membership(branches: Sequence[int]) -> np.ndarray:
    """[choices of all branches, branches]. A product with it sums each branch, and one with its transpose spreads."""
    return np.eye(len(branches), dtype=np.float32).repeat(np.array(branches, int), 0)


class Limiter:
    """Stands between a game and a policy. Call `see` and `move` in turn, on a state that starts as zeros.

    The state has the observations that are under way, oldest first, and then what the policy sees as one more sensor:
    whether the agent has acted, how long each choice must still be held, and its latest actions, newest first.

    Unity may run a model once before an episode's first decision, and no model can tell. So from a blank state the
    continuous actions rest and a choice is held once more, which keeps the limits either way.
    """

    def __init__(self, spec: BehaviorSpec, limits: ActionLimits) -> None:
        self.limits, self.actions = limits, spec.actions
        self.sensor_sizes = [math.prod(sensor.shape) for sensor in spec.observations]
        self.queue_size = limits.delay * sum(self.sensor_sizes)
        # With a delay, the policy needs every action whose effect it has not seen yet.
        self.own_sizes = [1, len(spec.actions.branches), *[spec.actions.encoded_size] * max(limits.delay, 1)]
        self.sensor = ObservationSpec(OWN_ACTIONS, (sum(self.own_sizes),))
        self.size = self.queue_size + sum(self.own_sizes)
        self.scales = np.ones(self.sensor.shape, np.float32)
        self.scales[1 : 1 + len(spec.actions.branches)] = 1 / limits.min_hold
        # Without the easing, a policy's noise would always move an action by the whole limit.
        self.pull = min(_PULL_PER_CHANGE * (limits.max_change or 1), 1)
        self._members = membership(spec.actions.branches)

    def see(
        self, observations: Sequence[np.ndarray], masks: np.ndarray | None, state: np.ndarray
    ) -> tuple[list[np.ndarray], np.ndarray | None]:
        """What the policy observes, and what it may choose. It advances `state` in place."""
        seen = list(observations)
        if self.limits.delay:
            flat = [values.reshape(len(state), size) for values, size in zip(seen, self.sensor_sizes, strict=True)]
            *oldest, state[:, : self.queue_size] = np.split(
                np.hstack([state[:, : self.queue_size], *flat]), np.cumsum(self.sensor_sizes), 1
            )
            seen = [old.reshape(new.shape).astype(new.dtype) for old, new in zip(oldest, seen, strict=True)]
        if self.limits.min_hold > 1 and self.actions.branches:
            _, hold_left, _, held = self._parts(state)
            masks = np.ones(held.shape, bool) if masks is None else masks
            is_bound = ((masks * held) @ self._members) * (hold_left > 0)  # Not where the game forbids that choice.
            masks = masks & ((is_bound @ self._members.T == 0) | (held > 0))
        return [*seen, state[:, self.queue_size :] * self.scales], masks

    def move(self, wanted: np.ndarray, choices: np.ndarray, state: np.ndarray) -> np.ndarray:
        """The continuous actions that the game gets. It notes them, and the choices, in `state`."""
        has_acted, hold_left, last, held = self._parts(state)
        if most := self.limits.max_change:
            wanted = last + has_acted * np.clip(self.pull * (wanted - last), -most, most)
        chosen = np.zeros_like(held)
        np.put_along_axis(chosen, choices + self._members.argmax(0) if held.size else choices, 1, 1)
        is_kept = (chosen * held) @ self._members
        hold_left[:] = np.where(is_kept, np.maximum(hold_left - 1, 0), self.limits.min_hold - has_acted)
        has_acted[:] = 1
        latest = state[:, self.queue_size + 1 + hold_left.shape[1] :]
        latest[:] = np.hstack([wanted, chosen, latest[:, : -self.actions.encoded_size]])
        return wanted

    def wanted_for(self, continuous: np.ndarray, state: np.ndarray) -> np.ndarray:
        """What `move` must be given to come nearest to these actions."""
        last = self._parts(state)[2]
        return np.clip(last + (continuous - last) / self.pull, -1, 1)

    def _parts(self, state: np.ndarray) -> list[np.ndarray]:
        """Views: whether it has acted, the holds, the last continuous actions, and the last choices one-hot."""
        sizes = [self.queue_size, *self.own_sizes[:2], self.actions.continuous_size, len(self._members)]
        return np.split(state, np.cumsum(sizes), 1)[1:5]
