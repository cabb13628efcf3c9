"""Turns rows drawn from a replay buffer into what an off-policy loss reads."""

from dataclasses import dataclass, replace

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
    # With n steps: the n - 1 states that each return passes through, as rows of the table, or for sequences as
    # positions in `later`, and what a reward in each would count for. That is 0 past the return's end.
    passed: np.ndarray | None = None  # [rows, n - 1]
    passed_discounts: Tensor | None = None  # [rows, n - 1, signals]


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
            batch = Batch(columns, starts, self.device)
            sample, rows, lengths = self._returns(batch)
            later = columns["next"][rows[np.arange(len(starts)), lengths - 1]]
            passed = np.where(rows >= 0, rows, starts[:, None])[:, 1:]
            return replace(sample, later=Batch(columns, later, self.device), passed=passed)

        length, links = self.burn_in + self.sequence_length, columns["next"]
        window = follow(links, starts, length + self.n_steps)
        is_transition = window[:, 1 : length + 1] >= 0
        batch = Batch(columns, np.where(is_transition, window[:, :length], -1), self.device)
        sample, _, lengths = self._returns(batch)
        positions = (np.arange(len(starts))[:, None] * window.shape[1] + np.arange(length)).ravel()
        # At an episode's start the stored state is exact, so nothing needs warming up. Sequences start at multiples
        # of their length, so each step is still learned from in exactly one of them.
        is_warm = (np.arange(length) >= self.burn_in) | (columns["step"][starts] == 0)[:, None]
        weights = batch.tensor((is_transition & is_warm).ravel().astype(np.float32))
        return replace(
            sample,
            later=Batch(columns, window, self.device),
            weights=weights,
            bootstraps=batch.tensor(positions + lengths),
            passed=positions[:, None] + np.arange(1, self.n_steps),
        )

    def _returns(self, starts: Batch) -> tuple[Sample, np.ndarray, np.ndarray]:
        """A sample that lacks its later states, the rows from each start on, and how many its return covers."""
        columns = starts.columns
        rows = follow(columns["next"], starts.rows, self.n_steps)
        is_transition = (rows >= 0) & (columns["next"][rows] >= 0)
        batch = Batch(columns, rows[is_transition], self.device)
        # Scored now and not when they were stored, since learned signals change.
        rewards = np.zeros((*rows.shape, len(self.signals.names)), np.float32)
        rewards[is_transition] = self.signals.rewards(batch).numpy(force=True)
        returns, reach = n_step_returns(rewards, self.signals.discounts(columns["ending"][rows]), is_transition)
        sample = Sample(starts, starts, batch.tensor(returns), batch.tensor(reach[:, -1]), None)
        sample.passed_discounts = batch.tensor(reach[:, :-1] * is_transition[:, 1:, None])
        return sample, rows, is_transition.sum(1)
