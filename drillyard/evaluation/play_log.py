"""What one team did while it was scored, beyond its returns."""

import heapq
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from drillyard.acting.episodes import Episode
from drillyard.evaluation.results import Steadiness, Tape
from drillyard.specs import Actions, Stat, Steps

_WORST_KEPT = 3
_ROWS_PER_STEP, _MOST_ROWS, _MOST_BYTES = 8, 4000, 50_000_000


class PlayLog:
    def __init__(self, is_detailed: bool) -> None:
        """Without `is_detailed` it only follows how the actions change."""
        self._is_detailed, self._rng = is_detailed, np.random.default_rng(0)
        self._last: dict[int, np.ndarray] = {}  # By agent.
        self._continuous_size = self._pairs = 0
        self._changes = self._largest = np.zeros(0)
        self._tapes: dict[int, Tape] = defaultdict(lambda: Tape([], []))
        self.worst: list[Tape] = []
        self.ends: list[tuple[list[Episode], list[Stat]]] = []  # Those of each step, with the statistics that came.
        self.samples: list[list[np.ndarray]] = []  # Observations from all over the play.
        self._offered = 0

    def add(self, steps: Steps, actions: Actions | None, ended: list[Episode], stats: list[Stat]) -> None:
        agents = steps.agents.tolist()
        for agent in agents[: steps.ended]:
            self._last.pop(agent, None)
        taken = np.zeros((0, 0)) if actions is None else np.hstack(actions)
        if actions is not None:
            self._continuous_size = actions.continuous.shape[1]
            self._follow(agents[steps.ended :], taken)
        if self._is_detailed:
            self.ends += [(ended, stats)] if ended else []
            self._record(steps, taken)
            self._sample(steps)

    @staticmethod
    def steadiness(logs: Sequence["PlayLog"]) -> Steadiness:
        """Of several teams of one behavior. Its lists are empty if no episode had two decisions."""
        if not (logs := [each for each in logs if each._pairs]):
            return Steadiness([], [], [])
        size = logs[0]._continuous_size
        means = np.sum([each._changes for each in logs], 0) / sum(each._pairs for each in logs)
        largest = np.max([each._largest for each in logs], 0)
        return Steadiness(means[:size].tolist(), largest[:size].tolist(), means[size:].tolist())

    def _follow(self, agents: list[int], taken: np.ndarray) -> None:
        if rows := [row for row, agent in enumerate(agents) if agent in self._last]:
            changes = np.abs(taken[rows] - [self._last[agents[row]] for row in rows])
            changes[:, self._continuous_size :] = changes[:, self._continuous_size :] > 0
            self._changes = changes.sum(0) + (self._changes if self._pairs else 0)
            self._largest = np.maximum(changes.max(0), self._largest if self._pairs else 0)
            self._pairs += len(rows)
        self._last.update(zip(agents, taken, strict=True))

    def _record(self, steps: Steps, taken: np.ndarray) -> None:
        rewards, ended = steps.rewards + (0 if steps.group_rewards is None else steps.group_rewards), steps.ended
        for row, agent in enumerate(steps.agents.tolist()):
            if agent in self._tapes:
                self._tapes[agent].rewards.append(float(rewards[row]))
            if row >= ended:
                self._tapes[agent].actions.append(taken[row - ended].tolist())
            elif tape := self._tapes.pop(agent, None):
                self.worst = heapq.nsmallest(_WORST_KEPT, [*self.worst, tape], key=lambda each: sum(each.rewards))

    def _sample(self, steps: Steps) -> None:
        """A reservoir, so that each row that is offered has the same chance to stay."""
        for row in steps.ended + self._rng.permutation(len(steps) - steps.ended)[:_ROWS_PER_STEP]:
            seen, self._offered = [values[row].copy() for values in steps.observations], self._offered + 1
            if len(self.samples) < min(_MOST_ROWS, _MOST_BYTES / sum(each.nbytes for each in seen)):
                self.samples.append(seen)
            elif (place := self._rng.integers(self._offered)) < len(self.samples):
                self.samples[place] = seen
