"""Scenes that pay nothing on the way to their goal. Sensors for goals are named as in Gymnasium's goal envs."""

from typing import Any

import numpy as np

from drillyard.envs.scenes.scene import LockstepScene
from drillyard.specs import Actions, ActionSpec, Aggregation, BehaviorSpec, ObservationSpec, Stat, endings_of

_PLAN = [
    "#############",
    "#S....#.....#",
    "#####.#.###.#",
    "#.....#.#...#",
    "#.#####.#.###",
    "#.......#...#",
    "###########.#",
    "#.....#.....#",
    "#.###.#.#####",
    "#.#...#.....#",
    "#.#.#######.#",
    "#G#.........#",
    "#############",
]
_WALLS = np.array([[place == "#" for place in row] for row in _PLAN])
_START, _END = (np.argwhere([[place == mark for place in row] for row in _PLAN])[0] + 0.5 for mark in "SG")
_PIXELS_PER_CELL = 2


def _goal_sensors(size: int) -> tuple[ObservationSpec, ...]:
    return ObservationSpec("achieved_goal", (size,)), ObservationSpec("desired_goal", (size,))


class Bits(LockstepScene):
    """Flip one bit a step until the row equals the goal, within as many steps as there are bits.

    Each step costs 1 unless it succeeds, so the best mean is about 1 - bits / 2. Chance almost never succeeds.
    """

    def __init__(self, seed: int, agents: int = 16, bits: int = 20) -> None:
        super().__init__(seed, agents, BehaviorSpec(_goal_sensors(bits), ActionSpec(0, (bits,))))
        self._bits, self._goals = np.zeros((2, agents, bits), bool)

    def begin(self, rows: np.ndarray) -> None:
        self._bits[rows], self._goals[rows] = self.rng.random((2, len(rows), self._bits.shape[1])) < 0.5

    def observe(self) -> list[np.ndarray]:
        return [self._bits * 2 - 1, self._goals * 2 - 1]

    def advance(self, actions: Actions) -> tuple[np.ndarray, np.ndarray]:
        self._bits[np.arange(self.count), actions.discrete[:, 0]] ^= True
        is_solved, is_late = self.successes(), self.ages >= self._bits.shape[1]
        return is_solved - 1.0, endings_of(is_solved, is_late)

    def successes(self) -> np.ndarray:
        return self.compute_reward(self._bits, self._goals, {}) == 0

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        return (achieved_goal == desired_goal).all(-1) - 1.0


class Maze(LockstepScene):
    """Steer a point along one winding corridor of 71 cells, from its start to the goal at its far end.

    Each step away from the goal costs 1. What matters is how far it gets, which it reports as Maze/Cells Visited.
    """

    def __init__(self, seed: int, agents: int = 4, steps: int = 100, camera: bool = False) -> None:
        picture = ObservationSpec("camera", (1, *(side * _PIXELS_PER_CELL for side in _WALLS.shape)), "uint8")
        super().__init__(seed, agents, BehaviorSpec(_goal_sensors(2) + (picture,) * bool(camera), ActionSpec(2)))
        self._steps, self._has_camera = steps, camera
        self._places = np.zeros((agents, 2))
        self.visited = np.zeros_like(_WALLS)

    def begin(self, rows: np.ndarray) -> None:
        self._places[rows] = _START + self.rng.uniform(-0.2, 0.2, (len(rows), 2))

    def observe(self) -> list[np.ndarray]:
        vectors = [self._places, np.tile(_END, (self.count, 1))]
        return [*vectors, self._pictures()] if self._has_camera else vectors

    def advance(self, actions: Actions) -> tuple[np.ndarray, np.ndarray]:
        for axis in (0, 1):  # One at a time, so that it slides along walls. A step is too short to cross one.
            moved = self._places.copy()
            moved[:, axis] += 0.95 * actions.continuous[:, axis]
            self._places = np.where(_WALLS[tuple(moved.astype(int).T)][:, None], self._places, moved)
            self.visited[tuple(self._places.astype(int).T)] = True
        if (is_late := self.ages >= self._steps).any():
            self.stats.append(Stat("Maze/Cells Visited", float(self.visited.sum()), Aggregation.MOST_RECENT))
        return self.successes() - 1.0, endings_of(False, is_late)

    def successes(self) -> np.ndarray:
        return self.compute_reward(self._places, _END, {}) == 0

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> np.ndarray:
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) <= 0.5) - 1.0

    def _pictures(self) -> np.ndarray:
        walls = np.kron(_WALLS, np.full((_PIXELS_PER_CELL, _PIXELS_PER_CELL), 64))
        pictures = np.tile(walls, (self.count, 1, 1, 1))
        rows, columns = (self._places * _PIXELS_PER_CELL).astype(int).T
        pictures[np.arange(self.count), 0, rows, columns] = 255
        return pictures


class Corridor(LockstepScene):
    """Walk to the far end of a row of rooms, where the only reward is. Best 1.

    Which of three doors leads on differs from room to room, and the other two lead back, so a random walk almost never
    arrives. An episode lasts up to twice as many steps as there are rooms.
    """

    def __init__(self, seed: int, agents: int = 32, rooms: int = 24) -> None:
        super().__init__(seed, agents, BehaviorSpec((ObservationSpec("room", (rooms,)),), ActionSpec(0, (3,))))
        self._doors = np.random.default_rng(rooms).integers(3, size=rooms)  # The same in every copy.
        self._rooms = np.zeros(agents, np.int64)

    def begin(self, rows: np.ndarray) -> None:
        self._rooms[rows] = 0

    def observe(self) -> list[np.ndarray]:
        return [self._rooms[:, None] == np.arange(len(self._doors))]

    def advance(self, actions: Actions) -> tuple[np.ndarray, np.ndarray]:
        self._rooms = np.maximum(self._rooms + np.where(actions.discrete[:, 0] == self._doors[self._rooms], 1, -1), 0)
        self.stats.append(Stat("Corridor/Room", float(self._rooms.mean())))
        has_arrived, is_late = self._rooms == len(self._doors) - 1, self.ages >= 2 * len(self._doors)
        return has_arrived, endings_of(has_arrived, is_late)
