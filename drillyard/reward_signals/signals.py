"""All the reward signals of one behavior, as the algorithms use them."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from drillyard.config.signals import SignalSettings
from drillyard.experience.batch import Batch, in_blocks
from drillyard.experience.chunk import Chunk
from drillyard.reward_signals.signal import Extrinsic, RewardSignal
from drillyard.specs import GOES_ON, TERMINATED, BehaviorSpec

SIGNALS: dict[str, type[RewardSignal]] = {"extrinsic": Extrinsic}


class RewardSignals(nn.Module):
    """Arrays have one column for each signal, in the order of `names`."""

    def __init__(self, spec: BehaviorSpec, settings: Mapping[str, SignalSettings]) -> None:
        super().__init__()
        self._signals = [SIGNALS[name](spec, own) for name, own in settings.items()]
        self.by_name = nn.ModuleDict(dict(zip(settings, self._signals, strict=True)))
        self.names = list(settings)
        self.can_learn = any(type(signal).update is not RewardSignal.update for signal in self._signals)
        self._strengths = [own.strength for own in settings.values()]
        self._gammas = np.array([own.gamma for own in settings.values()], np.float32)
        self._stops = np.array([signal.stops_at_termination for signal in self._signals])
        self._open_totals: dict[int, np.ndarray] = {}  # By source: the episodes' sums so far, for its held rows.

    def tags(self, template: str) -> Iterator[str]:
        return (template.format(name.capitalize()) for name in self.names)

    def discounts(self, endings: np.ndarray) -> np.ndarray:
        """What the value after each transition counts for. Only a real end has no future; a time limit does."""
        return np.where((endings == TERMINATED)[..., None] & self._stops, np.float32(0), self._gammas)

    @torch.no_grad()
    def rewards(self, batch: Batch) -> Tensor:
        pairs = zip(self._signals, self._strengths, strict=True)
        return torch.stack([signal.rewards(batch) * strength for signal, strength in pairs], 1)

    def score(self, chunk: Chunk, device: torch.device, report: Callable[[str, list[float]], None]) -> None:
        """Gives the chunk a `rewards` column, and reports each signal's sum over the episodes that it ends."""
        rewards = chunk.columns["rewards"] = np.zeros((len(chunk), len(self.names)), np.float32)
        transitions = chunk.transitions
        for batch in in_blocks(chunk.columns, transitions, device):
            rewards[batch.rows] = self.rewards(batch).cpu().numpy()
        episodes, episode_of_row = np.unique(chunk.columns["episode"], return_inverse=True)
        totals = np.zeros((len(episodes), len(self.names)))
        totals[episode_of_row[: chunk.carried]] = self._open_totals.get(chunk.source, 0) if chunk.carried else 0
        np.add.at(totals, episode_of_row, rewards)
        self._open_totals[chunk.source] = totals[episode_of_row[chunk.held]]
        ends = transitions[chunk.columns["ending"][transitions] != GOES_ON]
        if len(ends):
            for tag, sums in zip(self.tags("Policy/{} Reward"), totals[episode_of_row[ends]].T, strict=True):
                report(tag, sums.tolist())

    def update(self, batch: Batch) -> dict[str, Tensor]:
        batch = batch.without_padding()
        return {tag: value for signal in self._signals for tag, value in signal.update(batch).items()}
