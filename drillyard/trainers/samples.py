"""Turns rows drawn from a replay buffer into what an off-policy loss reads."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from drillyard.experience.batch import Batch
from drillyard.experience.chunk import Columns
from drillyard.experience.links import follow
from drillyard.reward_signals.signals import RewardSignals
from drillyard.trainers.returns import n_step_returns


@dataclass
class Sample:
    """The target of each row of `batch` is `returns + discounts * the value of its row in later`."""

    batch: Batch
    later: Batch
    returns: Tensor  # [rows, signals]
    discounts: Tensor
    weights: Tensor | None  # [rows]: 0 for padding and burn-in.
    bootstraps: Tensor | None = None  # For sequences, the position in `later` that each row bootstraps from.


@dataclass(frozen=True)
class Sampler:
    signals: RewardSignals
    device: torch.device
    n_steps: int
    sequence_length: int | None  # None without memory.
    burn_in: int

    @property
    def span(self) -> int:
        """The most records of an episode that the sample from one start reads."""
        return self.burn_in + (self.sequence_length or 1) + self.n_steps

    def sample(self, columns: Columns, starts: np.ndarray) -> Sample:
        if self.sequence_length is None:
            returns, discounts, rows, lengths = self._returns(columns, starts)
            later = columns["next"][rows[np.arange(len(starts)), lengths - 1]]
            return Sample(
                Batch(columns, starts, self.device), Batch(columns, later, self.device), returns, discounts, None
            )

        length, links = self.burn_in + self.sequence_length, columns["next"]
        window = follow(links, starts, length + self.n_steps)
        is_transition = window[:, 1 : length + 1] >= 0
        batch = Batch(columns, np.where(is_transition, window[:, :length], -1), self.device)
        returns, discounts, _, lengths = self._returns(columns, batch.rows)
        positions = np.arange(len(starts))[:, None] * window.shape[1] + np.arange(length)
        # At an episode's start the stored state is exact, so nothing needs warming up. Sequences start at multiples
        # of their length, so each step is still learned from in exactly one of them.
        is_warm = (np.arange(length) >= self.burn_in) | (columns["step"][starts] == 0)[:, None]
        weights = batch.tensor((is_transition & is_warm).ravel().astype(np.float32))
        later_batch = Batch(columns, window, self.device)
        return Sample(batch, later_batch, returns, discounts, weights, batch.tensor(positions.ravel() + lengths))

    def _returns(self, columns: Columns, starts: np.ndarray) -> tuple[Tensor, Tensor, np.ndarray, np.ndarray]:
        """Also the rows from each start on, and how many of them its return covers."""
        rows = follow(columns["next"], starts, self.n_steps)
        is_transition = (rows >= 0) & (columns["next"][rows] >= 0)
        batch = Batch(columns, rows[is_transition], self.device)
        # Scored now and not when they were stored, since learned signals change.
        rewards = np.zeros((*rows.shape, len(self.signals.names)), np.float32)
        rewards[is_transition] = self.signals.rewards(batch).numpy(force=True)
        returns, discounts = n_step_returns(rewards, self.signals.discounts(columns["ending"][rows]), is_transition)
        return batch.tensor(returns), batch.tensor(discounts), rows, is_transition.sum(1)
