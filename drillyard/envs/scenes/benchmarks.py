"""Scenes with the sizes of Unity's examples, for timing."""

import numpy as np

from drillyard.envs.scenes.scene import LockstepScene, endings_of
from drillyard.specs import Actions, ActionSpec, BehaviorSpec, ObservationSpec


class Balance(LockstepScene):
    """3DBall's sizes: push a puck to keep it on top of a dome, in gusts of wind, for up to 500 steps. Best 50.

    The environment parameter `slope` (default 1) makes the dome steeper.
    """

    def __init__(self, seed: int, agents: int = 12) -> None:
        super().__init__(seed, agents, BehaviorSpec((ObservationSpec("puck", (8,)),), ActionSpec(2)))
        self._state = np.zeros((agents, 4, 2))  # Position, velocity, wind and the last push, on two axes.
        self._slopes = np.ones((agents, 1))

    def begin(self, rows: np.ndarray) -> None:
        self._state[rows] = 0
        self._state[rows, 0] = self.rng.uniform(-0.5, 0.5, (len(rows), 2))
        self._slopes[rows] = self.parameters.draw().get("slope", 1.0)

    def observe(self) -> list[np.ndarray]:
        return [self._state.reshape(self.count, 8)]

    def advance(self, actions: Actions) -> tuple[np.ndarray, np.ndarray]:
        position, velocity, wind, push = self._state.transpose(1, 0, 2)
        wind += 0.1 * (self.rng.normal(size=wind.shape) - wind)
        push[:] = actions.continuous
        velocity += 0.1 * (self._slopes * position + wind + 3 * push)
        position += 0.1 * velocity
        has_fallen = np.abs(position).max(1) > 2
        return np.where(has_fallen, -1, 0.1), endings_of(has_fallen, self.ages >= 500)


class Mimic(LockstepScene):
    """Walker's sizes: 39 joints follow a pose that 243 sensors show. Episodes last 50 steps. Best 50."""

    def __init__(self, seed: int, agents: int = 10, sensors: int = 243, joints: int = 39) -> None:
        super().__init__(seed, agents, BehaviorSpec((ObservationSpec("body", (sensors,)),), ActionSpec(joints)))
        anatomy = np.random.default_rng(1)  # The same in every copy.
        self._to_sensors = anatomy.normal(size=(6, sensors))
        self._to_joints = anatomy.uniform(-0.3, 0.3, (6, joints))
        self._pose = np.zeros((agents, 6))

    def begin(self, rows: np.ndarray) -> None:
        self._pose[rows] = self.rng.normal(size=(len(rows), 6))

    def observe(self) -> list[np.ndarray]:
        return [self._pose @ self._to_sensors]

    def advance(self, actions: Actions) -> tuple[np.ndarray, np.ndarray]:
        error = np.square(actions.continuous - np.clip(self._pose @ self._to_joints, -1, 1)).mean(1)
        self._pose = self.rng.normal(size=self._pose.shape)
        return 1 - 2 * error, endings_of(False, self.ages >= 50)
