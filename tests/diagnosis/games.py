"""Small games, with beginners' mistakes to switch on."""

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


class Paid(Reach):
    """Pays `goal` and `fall` as pairs: before the episode ends, and with the next one's first record."""

    def __init__(self, goal=(1, 0), fall=(0, 0), bonus=lambda _: 0, to_group=False, **options):
        super().__init__(**options)
        self.goal, self.fall, self.bonus, self.to_group = goal, fall, bonus, to_group
        self.owed = np.zeros(self.count)

    def advance(self, actions):
        endings = super().advance(actions)[1]
        paid = np.outer(self.goal, self.has_won) + np.outer(self.fall, (endings == TERMINATED) & ~self.has_won)
        self.owed = paid[1] - 0.01  # The cost of the last step comes late in many sound games.
        return paid[0] - 0.01, endings

    def _report(self, rewards, endings):
        steps = super()._report(np.where(self.ages == 0, self.owed + self.bonus(self.rng), rewards), endings)
        if self.to_group:
            steps.groups, steps.group_rewards, steps.rewards = 1 + steps.agents, steps.rewards, 0 * steps.rewards
        return steps


class Riddle(Reach):
    """Every episode has one decision. `pay` gets the mark and the first action."""

    def __init__(self, pay, *mistakes, **options):
        super().__init__(*mistakes, **options)
        self.pay = pay

    def advance(self, actions):
        return self.pay(self.mark, actions.continuous[:, 0]), np.full(self.count, TERMINATED)


class Field(LockstepScene):
    """Walk from a random start to a flag. `place` gets a random place and gives the flag's, and `view` the entries."""

    def __init__(self, place, view, seed=0):
        size = np.column_stack(view(*np.zeros((2, 1, 2)))).shape[1]
        super().__init__(seed, 8, BehaviorSpec((ObservationSpec("state", (size,)),), ActionSpec(2)))
        self.place, self.view, (self.at, self.flag) = place, view, np.zeros((2, 8, 2))

    def begin(self, rows):
        self.at[rows], drawn = self.rng.uniform(-1, 1, (2, len(rows), 2))
        self.flag[rows] = self.place(drawn)

    def observe(self):
        return [np.column_stack(self.view(self.at, self.flag))]

    def advance(self, actions):
        self.at = np.clip(self.at + 0.25 * actions.continuous, -1, 1)
        has_won = np.linalg.norm(self.flag - self.at, axis=1) < 0.25
        return 1.0 * has_won, np.where(has_won, TERMINATED, np.where(self.ages >= LIMIT, TRUNCATED, GOES_ON))


class Fog(Field):
    """It always starts in the middle, and the flag is at the same distance."""

    def begin(self, rows):
        super().begin(rows)
        self.at[rows] = 0
        self.flag[rows] *= 0.9 / np.linalg.norm(self.flag[rows], axis=1, keepdims=True)


class Road(LockstepScene):
    """Change lanes before a barrier, which shows from `sight` steps away. The only reward is -1 for a crash."""

    def __init__(self, sight, is_fixed=False, seed=0):
        super().__init__(seed, 8, BehaviorSpec((ObservationSpec("state", (5,)),), ActionSpec(0, (3,))))
        self.sight, self.is_fixed, (self.lane, self.barrier) = sight, is_fixed, np.zeros((2, 8), int)

    def begin(self, rows):
        self.lane[rows], self.barrier[rows] = 1, 0 if self.is_fixed else self.rng.integers(3, size=len(rows))

    def observe(self):
        distance = 12 - self.ages % 12
        return [
            np.column_stack([self.lane, distance / 12, np.eye(3)[self.barrier] * (distance <= self.sight)[:, None]])
        ]

    def advance(self, actions):
        self.lane = np.clip(self.lane + actions.discrete[:, 0] - 1, 0, 2)
        is_there = self.ages % 12 == 0
        has_crashed = is_there & (self.lane == self.barrier)
        self.barrier[is_there] = (self.barrier[is_there] + 1) % 3
        return -1.0 * has_crashed, np.where(has_crashed, TERMINATED, GOES_ON)


class Garden(Reach):
    """The branch sows. Some of the seeds pay, after one of the `delays`. With "unwired" they sow themselves."""

    def __init__(self, delays, *mistakes, **options):
        super().__init__(*mistakes, **options)
        self.delays, self.due = delays, np.zeros((self.count, 200))

    def begin(self, rows):
        super().begin(rows)
        self.due[rows] = 0

    def advance(self, actions):
        self.at, self.lamp = actions.continuous.T.copy()
        sown = self.rng.integers(2, size=self.count) if "unwired" in self.on else actions.discrete[:, 0]
        rows, ripe = np.arange(self.count), self.ages + self.rng.choice(self.delays, self.count)
        self.due[rows, ripe] += sown * (self.rng.random(self.count) < 0.2)
        return self.due[rows, self.ages], np.where(self.ages >= 70, TRUNCATED, GOES_ON)
