"""Brings a signal's rewards to a steady scale."""

import numpy as np
from torch import Tensor

from drillyard.config.signals import SignalSettings
from drillyard.experience.chunk import Chunk
from drillyard.experience.links import accumulate, reverse
from drillyard.networks.normalizer import RunningMoments


class RewardScale(RunningMoments):
    """By the rewards' own mean and deviation, or by the deviation of their discounted sum along each episode."""

    def __init__(self, settings: SignalSettings) -> None:
        super().__init__(())
        self._is_by_return = settings.reward_normalization == "return"
        self._gamma, self._clip = settings.gamma, settings.reward_clip
        self._open_sums: dict[int, np.ndarray] = {}  # By source: the discounted sums so far, for its held rows.

    def forward(self, rewards: Tensor) -> Tensor:
        shift = 0.0 if self._is_by_return else float(self.moments.mean)
        return ((rewards - shift) / float(self.moments.std)).clamp(-self._clip, self._clip)

    def update(self, chunk: Chunk, rewards: np.ndarray) -> None:
        """`rewards` has an entry for each of the chunk's rows."""
        if not self._is_by_return:
            self.moments.update(rewards[chunk.transitions])
            return
        # The sum on arriving at a row is gamma times the sum at the row before, plus the reward between them.
        links = chunk.columns["next"]
        previous = reverse(links)
        arriving = np.where(previous >= 0, rewards[previous], 0).astype(np.float64)
        arriving[: chunk.carried] = self._open_sums.get(chunk.source, 0) if chunk.carried else 0
        sums = accumulate(arriving, np.array(self._gamma), previous)
        self._open_sums[chunk.source] = sums[chunk.held]
        self.moments.update(sums[links[links >= 0]])
