"""A small game of reaching a mark on a line, with beginners' mistakes to switch on."""

import numpy as np

from drillyard.envs.scenes.scene import LockstepScene
from drillyard.specs import GOES_ON, TERMINATED, TRUNCATED, ActionSpec, BehaviorSpec, ObservationSpec

LIMIT = 30


class Reach(LockstepScene):
    """The first action moves, the second swings a lamp, and the branch switches it. Past either end the agent falls."""

    def __init__(self, *mistakes, seed=0, agents=8):
        self.on = set(mistakes)
        size = 4 + ("prepend" in self.on)
        super().__init__(seed, agents, BehaviorSpec((ObservationSpec("state", (size,)),), ActionSpec(2, (2,))))
        self.at, self.mark, self.lamp, self.light = np.zeros((4, agents))

    def begin(self, rows):
        self.at[rows], self.lamp[rows], self.light[rows] = 0, 0.5, 0
        drawn = self.rng.choice([-1, 1], len(rows)) * self.rng.uniform(0.5, 0.9, len(rows))
        self.mark[rows] = 0.7 if "fixed" in self.on else drawn

    def observe(self):
        is_seen = ("stale" not in self.on) * (self.ages >= ("late" in self.on))
        area = 10 * np.arange(self.count) * ("world" in self.on)
        seen = [self.at + area, (self.mark + area) * is_seen, self.lamp, self.light]
        return [np.column_stack([7 + self.rng.random(self.count)] * ("prepend" in self.on) + seen)]

    def advance(self, actions):
        before = np.abs(self.at - self.mark)
        self.at += 0.25 * actions.continuous[:, 0]
        self.lamp += 0.1 * actions.continuous[:, 1] * ("deaf" not in self.on)
        self.light[:] = actions.discrete[:, 0] * ("unwired" not in self.on)
        gap = np.abs(self.at - self.mark)
        self.has_won = gap < (0.001 if "tiny" in self.on else 0.06)
        rewards = self.has_won + 0.3 * (gap < 0.4) * ("farm" in self.on) - 0.3 * ("costly" in self.on) * ~self.has_won
        rewards = rewards + 0.2 * (before - gap) * ("shaped" in self.on) - 0.01 * ("timed" in self.on)
        endings = np.where(
            self.has_won | (np.abs(self.at) > 1), TERMINATED, np.where(self.ages >= LIMIT, TRUNCATED, GOES_ON)
        )
        return rewards * (1 - 2 * ("inverted" in self.on)), endings * ("endless" not in self.on)
