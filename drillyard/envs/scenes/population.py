"""Scenes whose agents and behaviors come and go."""

from collections.abc import Mapping

import numpy as np

from drillyard.envs.scenes.basics import Match
from drillyard.envs.scenes.scene import Scene
from drillyard.specs import GOES_ON, TERMINATED, Actions, ActionSpec, BehaviorSpec, ObservationSpec, Steps, Team


class Churn(Scene):
    """Answer a cue, and be paid for it `delay` decisions later. Best 1, chance 0.5.

    Agents decide at random times and in a changing order, each episode has a new id, and some steps have no agent at
    all. Exposes rewards that reach the wrong agent or decision, and state that is kept for agents who have left.
    """

    def __init__(self, seed: int, agents: int = 16, delay: int = 2) -> None:
        super().__init__(seed)
        self._team = Team("Churn")
        self._count = agents
        self._delay = delay
        self.specs["Churn"] = BehaviorSpec((ObservationSpec("cue", (3,)),), ActionSpec(0, (2,)))
        self._ids, self._ages = np.arange(agents), np.zeros(agents, np.int64)
        self._cues, self._answers = np.zeros(agents, np.int64), np.zeros(agents, np.int64)
        self._deciding = np.zeros(0, np.int64)

    def reset(self) -> dict[Team, Steps]:
        self._respawn(np.arange(self._count))
        return self._report()

    def step(self, actions: Mapping[Team, Actions]) -> dict[Team, Steps]:
        if len(rows := self._deciding):
            is_first = self._ages[rows] == 0
            self._answers[rows[is_first]] = actions[self._team].discrete[is_first, 0]
            self._ages[rows] += 1
        return self._report()

    def _respawn(self, rows: np.ndarray) -> None:
        self._ids[rows] = (self._ids[rows] + self._count) % (2**31 // self._count * self._count)
        self._ages[rows], self._cues[rows] = 0, self.rng.integers(2, size=len(rows))

    def _report(self) -> dict[Team, Steps]:
        share = 0.0 if self.rng.random() < 0.05 else 0.6
        rows = self.rng.permutation(np.flatnonzero(self.rng.random(self._count) < share))
        ages, is_right = self._ages[rows], self._answers[rows] == self._cues[rows]
        is_over = ages > self._delay
        # The answer stays in view, so that the state says what the episode is worth.
        seen = np.column_stack([2 * self._cues[rows] - 1, (ages > 0) * (2 * self._answers[rows] - 1), ages / 4])
        endings = np.where(is_over, TERMINATED, GOES_ON).astype(np.int8)
        steps = Steps(self._ids[rows], [seen.astype(np.float32)], (is_over & is_right).astype(np.float32), endings)
        self._deciding = rows[~is_over]
        self._respawn(rows[is_over])
        return {self._team: steps.ends_first()} if len(rows) else {}


class Latecomer(Scene):
    """The behaviors of `match` and `churn` together, the second appearing only after `arrival` steps."""

    def __init__(self, seed: int, arrival: int = 20) -> None:
        super().__init__(seed)
        self._early, self._late = Match(seed), Churn(seed + 1)
        self.specs = self._early.specs | self._late.specs
        self._steps_to_arrival = arrival

    def reset(self) -> dict[Team, Steps]:
        return self._early.reset() | (self._late.reset() if self._steps_to_arrival <= 0 else {})

    def step(self, actions: Mapping[Team, Actions]) -> dict[Team, Steps]:
        self._steps_to_arrival -= 1
        steps = self._early.step(actions)
        self.stats, self._early.stats = self._early.stats, []
        if self._steps_to_arrival <= 0:
            steps |= self._late.reset() if self._steps_to_arrival == 0 else self._late.step(actions)
        return steps
