"""Scenes about actions, observation scales and the two kinds of ending."""

import numpy as np

from drillyard.envs.scenes.scene import LockstepScene
from drillyard.errors import RunError
from drillyard.specs import GOES_ON, TERMINATED, TRUNCATED, Actions, ActionSpec, BehaviorSpec, ObservationSpec, Stat


class Match(LockstepScene):
    """Copy two dials and two lamps in one hybrid action, some of whose choices are masked. Best 1.

    Exposes actions that reach the wrong agent, swapped branches and ignored masks. The environment parameter `bonus`
    is added to each reward.
    """

    def __init__(self, seed: int, agents: int = 16) -> None:
        sensors = (ObservationSpec("dials", (2,)), ObservationSpec("lamps", (8,)))
        super().__init__(seed, agents, BehaviorSpec(sensors, ActionSpec(2, (3, 5))))
        self._dials, self._lamps = np.zeros((agents, 2)), np.zeros((agents, 2), np.int64)
        self._allowed = np.ones((agents, 8), bool)

    def begin(self, rows: np.ndarray) -> None:
        self._dials[rows] = self.rng.uniform(-0.7, 0.7, (len(rows), 2))
        self._lamps[rows] = self.rng.integers(0, (3, 5), (len(rows), 2))
        self._allowed[rows] = (self.rng.random((len(rows), 8)) < 0.7) | self._one_hot(self._lamps[rows])

    def observe(self) -> list[np.ndarray]:
        return [self._dials, self._one_hot(self._lamps)]

    def masks(self) -> np.ndarray:
        return self._allowed.copy()

    def advance(self, actions: Actions) -> tuple[np.ndarray, np.ndarray]:
        if (self._one_hot(actions.discrete) & ~self._allowed).any():
            raise RunError("An agent of the scene 'match' was sent a masked action.")
        right = (actions.discrete == self._lamps).mean(1)
        self.stats.append(Stat("Match/Lamps Right", float(right.mean())))
        rewards = (right + 1 - np.abs(actions.continuous - self._dials).mean(1)) / 2
        return rewards + self.parameters.draw().get("bonus", 0), np.full(self.count, TERMINATED)

    @staticmethod
    def _one_hot(choices: np.ndarray) -> np.ndarray:
        return np.hstack([choices[:, :1] == np.arange(3), choices[:, 1:] == np.arange(5)])


class Scales(LockstepScene):
    """Say whether a reading near 1800 is above it, beside noise a thousand times as large. Best 1, chance 0.5.

    Solved only with `normalize: true`, and only if the moments are numerically sound.
    """

    def __init__(self, seed: int, agents: int = 16) -> None:
        super().__init__(seed, agents, BehaviorSpec((ObservationSpec("readings", (2,)),), ActionSpec(0, (2,))))
        self._readings = np.zeros((agents, 2))

    def begin(self, rows: np.ndarray) -> None:
        self._readings[rows] = self.rng.normal((1800, 0), (0.5, 500), (len(rows), 2))

    def observe(self) -> list[np.ndarray]:
        return [self._readings]

    def advance(self, actions: Actions) -> tuple[np.ndarray, np.ndarray]:
        return actions.discrete[:, 0] == (self._readings[:, 0] > 1800), np.full(self.count, TERMINATED)


class Patience(LockstepScene):
    """Take 0.2 and go on (choice 0), or take 0.8 and stop. A time limit, which the agent cannot see, allows two steps.

    Going on for ever is worth 2 at gamma 0.9, so a trainer that bootstraps at time limits learns to go on and scores
    0.4. One that takes the limit for a real end, as `limit_is_terminal` makes it, learns to stop.
    """

    def __init__(self, seed: int, agents: int = 16, limit_is_terminal: bool = False) -> None:
        super().__init__(seed, agents, BehaviorSpec((ObservationSpec("noise", (1,)),), ActionSpec(0, (2,))))
        self._at_limit = TERMINATED if limit_is_terminal else TRUNCATED

    def begin(self, rows: np.ndarray) -> None:
        pass

    def observe(self) -> list[np.ndarray]:
        return [self.rng.uniform(-1, 1, (self.count, 1))]

    def advance(self, actions: Actions) -> tuple[np.ndarray, np.ndarray]:
        stops = actions.discrete[:, 0] == 1
        return np.where(stops, 0.8, 0.2), np.where(stops, TERMINATED, np.where(self.ages >= 2, self._at_limit, GOES_ON))
