"""Scenes that each need one skill, such as memory or a kind of sensor, and two of Unity's sizes for timing."""

import numpy as np

from drillyard.envs.scenes.scene import LockstepScene
from drillyard.errors import RunError
from drillyard.specs import TERMINATED, Actions, ActionSpec, BehaviorSpec, ObservationSpec, Stat, endings_of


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
        self._limit_is_terminal = bool(limit_is_terminal)

    def begin(self, rows: np.ndarray) -> None:
        pass

    def observe(self) -> list[np.ndarray]:
        return [self.rng.uniform(-1, 1, (self.count, 1))]

    def advance(self, actions: Actions) -> tuple[np.ndarray, np.ndarray]:
        stops, is_late = actions.discrete[:, 0] == 1, self.ages >= 2
        return np.where(stops, 0.8, 0.2), endings_of(stops | (is_late & self._limit_is_terminal), is_late)


class Remember(LockstepScene):
    """Name one of three signs, shown only at the first step, 2 to `longest` steps later. Best 1, chance 1/3.

    Episodes differ in length, which exposes padding that is not masked and states that are a step off.
    """

    def __init__(self, seed: int, agents: int = 16, longest: int = 5) -> None:
        super().__init__(seed, agents, BehaviorSpec((ObservationSpec("sign", (4,)),), ActionSpec(0, (3,))))
        self._longest = longest
        self._signs, self._lengths = np.zeros(agents, np.int64), np.zeros(agents, np.int64)

    def begin(self, rows: np.ndarray) -> None:
        self._signs[rows] = self.rng.integers(3, size=len(rows))
        self._lengths[rows] = self.rng.integers(2, self._longest + 1, len(rows))

    def observe(self) -> list[np.ndarray]:
        shown = (self._signs[:, None] == np.arange(3)) & (self.ages[:, None] == 0)
        return [np.column_stack([shown, self.ages == self._lengths - 1])]

    def advance(self, actions: Actions) -> tuple[np.ndarray, np.ndarray]:
        is_over = self.ages == self._lengths
        return is_over & (actions.discrete[:, 0] == self._signs), endings_of(is_over, False)


class Spot(LockstepScene):
    """Say which third of a picture has a blue stripe, while another has a red one. Best 1, chance 1/3.

    The picture is wider than it is high, which exposes swapped axes and channels. With `floats` it is uncompressed.
    """

    def __init__(self, seed: int, agents: int = 8, height: int = 20, floats: bool = False) -> None:
        self._shape, self._brightest = (3, height, height + 4), 1 if floats else 255
        sensor = ObservationSpec("camera", self._shape, "float32" if floats else "uint8")
        super().__init__(seed, agents, BehaviorSpec((sensor,), ActionSpec(0, (3,))))
        self._thirds = np.zeros((agents, 2), np.int64)

    def begin(self, rows: np.ndarray) -> None:
        self._thirds[rows] = self.rng.random((len(rows), 3)).argsort(1)[:, :2]

    def observe(self) -> list[np.ndarray]:
        third_of_column = np.arange(self._shape[2]) * 3 // self._shape[2]
        pictures = np.zeros((self.count, *self._shape), np.uint8)
        pictures[:, [2, 0]] = (self._thirds[:, :, None, None] == third_of_column) * self._brightest
        return [pictures]

    def advance(self, actions: Actions) -> tuple[np.ndarray, np.ndarray]:
        return actions.discrete[:, 0] == self._thirds[:, 0], np.full(self.count, TERMINATED)


class Crowd(LockstepScene):
    """Among one to five entities in any order, name the colour of the one that waves. Best 1, chance 1/3."""

    def __init__(self, seed: int, agents: int = 16) -> None:
        sensors = (ObservationSpec("neighbours", (5, 4)), ObservationSpec("noise", (1,)))
        super().__init__(seed, agents, BehaviorSpec(sensors, ActionSpec(0, (3,))))
        self._entities, self._answers = np.zeros((agents, 5, 4)), np.zeros(agents, np.int64)

    def begin(self, rows: np.ndarray) -> None:
        counts, colours = self.rng.integers(1, 6, len(rows)), self.rng.integers(3, size=(len(rows), 5))
        waver = self.rng.integers(counts)
        features = np.dstack([colours[:, :, None] == np.arange(3), waver[:, None] == np.arange(5)])
        self._entities[rows] = features * (np.arange(5) < counts[:, None])[:, :, None]
        self._answers[rows] = colours[np.arange(len(rows)), waver]

    def observe(self) -> list[np.ndarray]:
        return [self._entities, self.rng.uniform(-1, 1, (self.count, 1))]

    def advance(self, actions: Actions) -> tuple[np.ndarray, np.ndarray]:
        return actions.discrete[:, 0] == self._answers, np.full(self.count, TERMINATED)


class Obey(LockstepScene):
    """Copy a dial or mirror it, as a goal signal says. Best 1; about 0.65 without the goal."""

    def __init__(self, seed: int, agents: int = 16) -> None:
        sensors = (ObservationSpec("dial", (1,)), ObservationSpec("order", (2,), is_goal=True))
        super().__init__(seed, agents, BehaviorSpec(sensors, ActionSpec(1)))
        self._dials, self._signs = np.zeros((agents, 1)), np.zeros((agents, 1))

    def begin(self, rows: np.ndarray) -> None:
        self._dials[rows] = self.rng.uniform(-0.7, 0.7, (len(rows), 1))
        self._signs[rows] = self.rng.choice((-1, 1), (len(rows), 1))

    def observe(self) -> list[np.ndarray]:
        return [self._dials, self._signs == np.array([1, -1])]

    def advance(self, actions: Actions) -> tuple[np.ndarray, np.ndarray]:
        return 1 - np.abs(actions.continuous - self._signs * self._dials)[:, 0], np.full(self.count, TERMINATED)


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
