"""Scenes about who plays: agents and behaviors that come and go, groups, and self-play."""

from collections.abc import Mapping

import numpy as np

from drillyard.envs.scenes.basics import Match
from drillyard.envs.scenes.scene import Scene
from drillyard.specs import GOES_ON, TERMINATED, Actions, ActionSpec, BehaviorSpec, ObservationSpec, Stat, Steps, Team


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


class Sacrifice(Scene):
    """One member of each group carries a key, which opens the gate only if that member leaves for good (choice 1).

    After four steps those who remain share 1 if the gate is open, and 0.3 if not. The carrier is gone by then, so only
    a trainer that credits it with what its team earns later teaches it to leave. `Sacrifice/Won` is 1 at best.
    """

    def __init__(self, seed: int, groups: int = 6, fewest: int = 2, most: int = 4) -> None:
        super().__init__(seed)
        self._team, self._fewest = Team("Sacrifice"), fewest
        self.specs["Sacrifice"] = BehaviorSpec((ObservationSpec("state", (3,)),), ActionSpec(0, (2,)))
        self._present, self._carries = np.zeros((groups, most), bool), np.zeros((groups, most), bool)
        self._ages = np.zeros(groups, np.int64)

    def reset(self) -> dict[Team, Steps]:
        self._begin(np.arange(len(self._ages)))
        return {self._team: self._rows(self._present, 0, np.zeros(len(self._ages)))}

    def step(self, actions: Mapping[Team, Actions]) -> dict[Team, Steps]:
        before = self._present.copy()
        self._present[before] = actions[self._team].discrete[:, 0] == 0
        self._ages += 1
        remains = self._present.any(1)
        is_over = (self._ages == 4) | ~remains
        prizes = is_over * remains * np.where(self._is_open(), 1.0, 0.3)
        ends = self._rows(before & (~self._present | is_over[:, None]), TERMINATED, prizes)
        self.stats += [Stat("Sacrifice/Won", float(prize == 1)) for prize in prizes[is_over]]
        self._begin(np.flatnonzero(is_over))
        return {self._team: Steps.join([ends, self._rows(self._present, 0, np.zeros(len(prizes)))])}

    def _is_open(self) -> np.ndarray:
        return np.asarray((self._carries & ~self._present).any(1))

    def _begin(self, groups: np.ndarray) -> None:
        places = np.arange(self._present.shape[1])
        sizes = self.rng.integers(self._fewest, len(places) + 1, len(groups))
        self._present[groups] = places < sizes[:, None]
        self._carries[groups] = places == self.rng.integers(sizes)[:, None]
        self._ages[groups] = 0

    def _rows(self, chosen: np.ndarray, ending: int, prizes: np.ndarray) -> Steps:
        groups, count = np.nonzero(chosen)[0], int(chosen.sum())
        seen = np.column_stack([self._carries[chosen], self._is_open()[groups], self._ages[groups] / 4])
        endings = np.full(count, ending, np.int8)
        steps = Steps(np.flatnonzero(chosen), [seen.astype(np.float32)], np.zeros(count, np.float32), endings)
        steps.groups, steps.group_rewards = groups + 1, prizes[groups].astype(np.float32)
        return steps


class Contest(Scene):
    """Two teams aim at the same mark, and the nearer shot wins 1 and costs the other 1.

    With `asymmetric` the second team is a behavior of its own, `Rival`, and sees the mark mirrored. `Contest/Miss` is
    the mean distance of all shots: 0.45 at the start.
    """

    def __init__(self, seed: int, pairs: int = 8, asymmetric: bool = False) -> None:
        super().__init__(seed)
        self._views = {Team("Contest", 0): 1, Team("Rival" if asymmetric else "Contest", 1): -1 if asymmetric else 1}
        spec = BehaviorSpec((ObservationSpec("mark", (1,)),), ActionSpec(1))
        self.specs = {team.behavior: spec for team in self._views}
        self._marks = np.zeros((pairs, 1), np.float32)

    def reset(self) -> dict[Team, Steps]:
        self._marks = self.rng.uniform(-0.7, 0.7, self._marks.shape).astype(np.float32)
        return {team: self._rows(team, np.zeros(len(self._marks)), 0) for team in self._views}

    def step(self, actions: Mapping[Team, Actions]) -> dict[Team, Steps]:
        first, second = (np.abs(actions[team].continuous - self._marks)[:, 0] for team in self._views)
        self.stats.append(Stat("Contest/Miss", float(np.mean([first, second]))))
        ends = {
            team: self._rows(team, np.sign(second - first) * (1 - 2 * team.number), TERMINATED) for team in self._views
        }
        return {team: Steps.join([ends[team], steps]) for team, steps in self.reset().items()}

    def _rows(self, team: Team, rewards: np.ndarray, ending: int) -> Steps:
        agents = np.arange(len(rewards)) + team.number * len(rewards)
        endings = np.full(len(rewards), ending, np.int8)
        return Steps(agents, [self._marks * self._views[team]], rewards.astype(np.float32), endings)
