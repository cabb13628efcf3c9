"""How rare the game's own rewards are, which is how much a behavior should explore."""

import math
from dataclasses import dataclass

import numpy as np

from drillyard.experience.chunk import Chunk
from drillyard.specs import TERMINATED

_ENOUGH_GAINS = 10  # Lately, to learn from.
_ENOUGH_PENALTIES = 300  # Ever. A game may be all about avoiding them.
_SHORTEST_MEMORY_STEPS, _MEMORY_EPISODES = 20_000, 50  # "Lately" is the longer of the two.
_ROUNDING = 1e-3


@dataclass
class RewardRarity:
    """A gain is a step that pays, that costs less than most do, or that ends a costly episode before its time.

    So a time penalty is no reward, and the goal that ends it is one even if it pays nothing.
    """

    gains: float = 0.0  # Older ones count for less.
    steps: float = 0.0  # Likewise.
    penalties: int = 0
    usual: float = 0.0  # The median reward of a step.
    longest_episode: int = 0

    @property
    def share(self) -> float:
        """1 while there are no gains, and 0 once they are common."""
        return max(1 - self.gains / _ENOUGH_GAINS - self.penalties / _ENOUGH_PENALTIES, 0.0)

    @property
    def is_dense(self) -> bool:
        """Where rewards vary at every step, half of the steps are gains."""
        return self.gains > self.steps / 4

    def observe(self, chunk: Chunk) -> None:
        if not len(rows := chunk.transitions):
            return
        rewards = chunk.columns["reward"][rows] + chunk.columns["group_reward"][rows]
        lengths = chunk.columns["step"][rows] + 1
        if len(rows) > 2 or not self.longest_episode:  # In a smaller chunk, a gain would be the median.
            self.usual = float(np.median(rewards))
        self.longest_episode, margin = max(self.longest_episode, int(lengths.max())), _ROUNDING * abs(self.usual)
        is_penalty = rewards < min(self.usual - margin, 0)
        ends_early = (chunk.columns["ending"][rows] == TERMINATED) & (lengths + 1 < self.longest_episode)
        is_gain = (rewards > min(self.usual + margin, 0)) | (ends_early & ~is_penalty & (self.usual < 0))
        kept = math.exp(-len(rows) / max(_SHORTEST_MEMORY_STEPS, _MEMORY_EPISODES * self.longest_episode))
        self.gains, self.steps = kept * self.gains + int(is_gain.sum()), kept * self.steps + len(rows)
        self.penalties += int(is_penalty.sum())
