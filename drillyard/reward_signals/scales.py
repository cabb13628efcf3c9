"""The ways of `reward_normalization`. Rewards are stored raw, and scaled whenever they are read."""

import math
from collections import deque

import numpy as np
import torch
from torch import Tensor, nn

from drillyard.config.signals import SignalSettings
from drillyard.experience.chunk import Chunk, accumulate, reverse
from drillyard.networks.normalizer import RunningMoments

LARGEST_RETURN = 5.0
_RECENT_STEPS = 1000
_GLITCH = 100  # Times the largest sum so far.
_BURSTS, _BURST_STEPS, _BURSTS_SPAN_STEPS = 3, 1000, 50_000  # Such rewards are the game's own once they come so often.


class StandardScale(RunningMoments):
    """(r - mean) / std. Every scale then clips."""

    def __init__(self, settings: SignalSettings) -> None:
        super().__init__(())
        self.gamma, self._clip = settings.gamma, settings.reward_clip

    def forward(self, rewards: Tensor) -> Tensor:
        return self._normalized(rewards).clamp(-self._clip, self._clip)

    @property
    def slope(self) -> float:
        return float(self._normalized(torch.tensor([0, 1], dtype=torch.float64)).diff())

    def update(self, chunk: Chunk, rewards: np.ndarray) -> None:
        """`rewards` has an entry for each of the chunk's rows."""
        self.moments.update(rewards[chunk.transitions])

    def _normalized(self, rewards: Tensor) -> Tensor:
        return (rewards - float(self.moments.mean)) / float(self.moments.std)


class ReturnScale(StandardScale):
    """r / std of the discounted sums along each episode."""

    def __init__(self, settings: SignalSettings) -> None:
        super().__init__(settings)
        self._open_sums: dict[int, np.ndarray] = {}  # By stream: the discounted sums so far, for its held rows.

    def update(self, chunk: Chunk, rewards: np.ndarray) -> None:
        # The sum on arriving at a row is gamma times the sum at the row before, plus the reward between them.
        links = chunk.columns["next"]
        previous = reverse(links)
        arriving = np.where(previous >= 0, rewards[previous], 0).astype(np.float64)
        arriving[: chunk.carried] = self._open_sums.get(chunk.stream, 0) if chunk.carried else 0
        sums = accumulate(arriving, np.array(self.gamma), previous)
        self._open_sums[chunk.stream] = sums[chunk.held]
        self._add(sums[links[links >= 0]])

    def _add(self, sums: np.ndarray) -> None:
        self.moments.update(sums)

    def _normalized(self, rewards: Tensor) -> Tensor:
        return rewards / float(self.moments.std)


class BoundedScale(ReturnScale):
    """No sum so far comes to more than 5 (Lee et al. 2025, arXiv:2502.15280).

    A first reward after many steps without one hardly moves the std, and would come to a hundred times the values.
    """

    def __init__(self, settings: SignalSettings) -> None:
        super().__init__(settings)
        self.largest = nn.ParameterDict({"sum": nn.Parameter(torch.zeros(()), requires_grad=False)})
        self._bursts: deque[int] = deque(maxlen=_BURSTS)  # The steps at which huge rewards came.

    def update(self, chunk: Chunk, rewards: np.ndarray) -> None:
        """A glitch would set the scale for good, so it is left out here. Where it is read, it is clipped."""
        sizes, step = np.abs(rewards), int(self.moments.count)
        usual = np.median(sizes[rows]) / max(1 - self.gamma, 1 / _RECENT_STEPS) if len(rows := chunk.transitions) else 0
        limit = _GLITCH * (float(self.largest["sum"]) or usual or math.inf)
        if (sizes > limit).any():
            if not self._bursts or step - self._bursts[-1] >= _BURST_STEPS:
                self._bursts.append(step)
            if len(self._bursts) < _BURSTS or step - self._bursts[0] > _BURSTS_SPAN_STEPS:
                rewards = np.where(sizes > limit, 0, rewards)
        super().update(chunk, rewards)

    def _add(self, sums: np.ndarray) -> None:
        super()._add(sums)
        self.largest["sum"].clamp_(min=float(np.abs(sums).max(initial=0)))

    def _normalized(self, rewards: Tensor) -> Tensor:
        least = float(self.largest["sum"]) / LARGEST_RETURN
        return rewards / (max(float(self.moments.std), least) if self.moments.squares or not least else least)


class RecentScale(StandardScale):
    """r (1 - gamma) / the mean |r| of the latest steps. A bonus shrinks a hundredfold as its network learns."""

    def update(self, chunk: Chunk, rewards: np.ndarray) -> None:
        self.moments.count = np.minimum(self.moments.count, _RECENT_STEPS)
        self.moments.update(np.abs(rewards[chunk.transitions]))
        self.moments.squares = 0 * self.moments.squares

    def _normalized(self, rewards: Tensor) -> Tensor:
        return rewards * (max(1 - self.gamma, 1 / _RECENT_STEPS) / (float(self.moments.mean) or math.inf))


SCALES = {"standard": StandardScale, "return": ReturnScale, "bounded": BoundedScale, "recent": RecentScale}
