"""A scene for exploration."""

import numpy as np

from drillyard.envs.scenes.scene import LockstepScene
from drillyard.specs import GOES_ON, TERMINATED, TRUNCATED, Actions, ActionSpec, BehaviorSpec, ObservationSpec, Stat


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
        return has_arrived, np.where(has_arrived, TERMINATED, np.where(is_late, TRUNCATED, GOES_ON))
