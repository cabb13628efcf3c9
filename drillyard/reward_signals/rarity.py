"""How rare the game's own rewards are, which is how much a behavior should explore."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from drillyard.experience.chunk import Chunk, Columns
from drillyard.specs import GOES_ON, TERMINATED, ActionSpec

_ENOUGH_GAINS = 10  # Recent rewards needed to turn the bonus off.
_ENOUGH_PENALTIES = 300  # Over the whole run. They turn it off too, since a game may be about avoiding them.
_SHORTEST_MEMORY_STEPS, _MEMORY_EPISODES = 20_000, 50  # A reward is recent for the longer of the two.
_ROUNDING, _NOTICEABLE = 1e-3, 0.25  # Of the mean cost of a step, and of its deviation.


class RunningCosts:
    """What a step usually costs, for its time and its effort: a least-squares fit to the actions alone.

    A gain is a step that pays, that costs less than that, or that ends a costly episode before its time. So neither a
    time penalty nor one for effort is a reward, and the goal that ends them is one even if it pays nothing.
    """

    def __init__(self, actions: ActionSpec, saved: Mapping[str, Any] | None = None) -> None:
        self._branches = actions.branches
        self._has_paid = bool(saved and saved["has_paid"])
        size = 4 + sum(actions.branches)
        # Of the features, with the reward as the last.
        self._products = np.array(saved["products"]) if saved else np.zeros((size, size))

    def state_dict(self) -> dict[str, Any]:
        return {"has_paid": self._has_paid, "products": self._products.tolist()}

    def classify(self, columns: Columns, rows: np.ndarray, longest_episode: int) -> tuple[np.ndarray, np.ndarray]:
        """Learns from these transitions, and says which are gains and which penalties."""
        rewards, endings = columns["reward"][rows] + columns["group_reward"][rows], columns["ending"][rows]
        effort = np.abs(columns["continuous"][rows]) if "continuous" in columns else np.zeros((len(rows), 0))
        choices = [columns["discrete"][rows, b, None] == np.arange(size) for b, size in enumerate(self._branches)]
        table = np.column_stack([np.ones(len(rows)), effort.sum(1), np.square(effort).sum(1), *choices, rewards])
        ordinary = table[(rewards <= 0) & (endings == GOES_ON)]
        self._products += ordinary.T @ ordinary
        count, total, squares = max(self._products[0, 0], 1), self._products[0, -1], self._products[-1, -1]
        surplus = rewards - table[:, :-1] @ np.linalg.lstsq(self._products[:-1, :-1], self._products[:-1, -1], 1e-9)[0]
        if len(ordinary) > 2:  # Penalties pull the fit down.
            surplus -= np.median(surplus[(rewards <= 0) & (endings == GOES_ON)])
        margin = max(
            -_ROUNDING * total / count, _NOTICEABLE * math.sqrt(max(squares / count - (total / count) ** 2, 0))
        )
        is_penalty = (rewards < 0) & (surplus < -margin)
        ends_early = (endings == TERMINATED) & (columns["step"][rows] + 2 < longest_episode) & ~is_penalty
        self._has_paid |= bool((rewards > 0).any())  # In a game that pays for its goal, other ends are failures.
        return (rewards > 0) | ((total < 0) & ((surplus > margin) | (ends_early & (not self._has_paid)))), is_penalty


@dataclass
class RewardRarity:
    gains: float = 0.0  # Older ones count for less.
    steps: float = 0.0  # Likewise.
    penalties: int = 0
    longest_episode: int = 0

    @property
    def share(self) -> float:
        """1 while there are no gains, and 0 once they are common."""
        return max(1 - self.gains / _ENOUGH_GAINS - self.penalties / _ENOUGH_PENALTIES, 0.0)

    @property
    def is_dense(self) -> bool:
        """Where rewards vary at every step, about four in ten are gains."""
        return self.gains > self.steps / 4

    def observe(self, chunk: Chunk, costs: RunningCosts) -> None:
        if not len(rows := chunk.transitions):
            return
        self.longest_episode = max(self.longest_episode, int(chunk.columns["step"][rows].max()) + 1)
        is_gain, is_penalty = costs.classify(chunk.columns, rows, self.longest_episode)
        kept = math.exp(-len(rows) / max(_SHORTEST_MEMORY_STEPS, _MEMORY_EPISODES * self.longest_episode))
        self.gains, self.steps = kept * self.gains + int(is_gain.sum()), kept * self.steps + len(rows)
        self.penalties += int(is_penalty.sum())
