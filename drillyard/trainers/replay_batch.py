"""Turns rows drawn from a replay buffer into what an off-policy loss reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from drillyard.errors import InputError
from drillyard.experience.batch import Batch
from drillyard.experience.chunk import follow
from drillyard.experience.replay import Draw
from drillyard.reward_signals.signals import RewardSignals
from drillyard.trainers.returns import n_step_returns


@dataclass
class ReplayBatch:
    """The target of each row of `now` is `returns + discounts x the value of its row in later`."""

    now: Batch
    later: Batch
    tensors: dict[str, Tensor]  # returns and discounts, and where they apply weights, bootstraps and importance.
    # The n - 1 states that each return passes through, as rows of the table, or for sequences as positions in
    # `later`, and what a reward in each would count for. That is 0 past the return's end.
    passed: np.ndarray  # [rows, n - 1]
    passed_discounts: np.ndarray  # [rows, n - 1, signals]

    def largest_errors(self, errors: Tensor | None) -> np.ndarray:
        """From each row's error to the largest among the learned rows of each start."""
        if errors is None:
            raise InputError("prioritized_replay needs each row's error, which `forward` returns as 'errors'.")
        errors = errors * self.tensors["weights"] if "weights" in self.tensors else errors
        return errors.view(len(self.now.starts), -1).amax(1).numpy(force=True)


@dataclass(frozen=True)
class ReplayBatcher:
    signals: RewardSignals
    device: torch.device
    n_steps: int
    sequence_length: int | None  # None without memory.
    burn_in: int

    @property
    def span(self) -> int:
        """The most records of an episode that are read from one start on."""
        return self.burn_in + (self.sequence_length or 1) + self.n_steps

    def batches(self, draws: Sequence[Draw]) -> Iterator[ReplayBatch]:
        """For draws of one size from the same columns. Their returns are found at once, for little more than one's."""
        columns, starts = draws[0].columns, np.concatenate([draw.starts for draw in draws])
        if self.sequence_length is not None:
            chains = follow(columns["next"], starts, self.burn_in + self.sequence_length + 1)
            starts = np.where(chains[:, 1:] >= 0, chains[:, :-1], -1)
        found = [starts, *self._returns(Batch(columns, starts, self.device))]
        for index, draw in enumerate(draws):
            yield self._batch(draw, *(each.reshape(len(draws), -1, *each.shape[1:])[index] for each in found))

    def _batch(self, draw: Draw, learned: np.ndarray, *found: np.ndarray) -> ReplayBatch:
        """`learned` has the rows to learn from, as `Batch` takes them, and `found` is what `_returns` gave for them."""
        (columns, starts, *_), (rows, lengths, returns, reach) = draw, found
        now, links = Batch(columns, learned, self.device), columns["next"]
        if self.sequence_length is None:
            later = links[rows[np.arange(len(starts)), lengths - 1]]
            passed, arrays = np.where(rows >= 0, rows, starts[:, None])[:, 1:], {}
        else:
            length = learned.shape[1]
            later = follow(links, starts, length + self.n_steps)
            positions = (np.arange(len(starts))[:, None] * later.shape[1] + np.arange(length)).ravel()
            passed = positions[:, None] + np.arange(1, self.n_steps)
            # At an episode's start the stored state is exact, so nothing needs warming up. Sequences start at multiples
            # of their length, so each step is still learned from in exactly one of them.
            is_warm = (np.arange(length) >= self.burn_in) | (columns["step"][starts] == 0)[:, None]
            arrays = {
                "weights": ((learned >= 0) & is_warm).ravel().astype(np.float32),
                "bootstraps": positions + lengths,
            }
        arrays |= {"returns": returns, "discounts": reach[:, -1]}
        if draw.importance is not None:
            arrays["importance"] = draw.importance.repeat(len(now) // len(starts))
        tensors = {name: now.tensor(values) for name, values in arrays.items()}
        is_passed = np.arange(1, self.n_steps) < lengths[:, None]
        return ReplayBatch(
            now, Batch(columns, later, self.device), tensors, passed, reach[:, :-1] * is_passed[..., None]
        )

    def _returns(self, now: Batch) -> tuple[np.ndarray, ...]:
        """The n rows from each row on, how many of them are transitions, and what `n_step_returns` gives for them."""
        columns = now.columns
        rows = follow(columns["next"], now.rows, self.n_steps)
        is_transition = (rows >= 0) & (columns["next"][rows] >= 0)
        # Scored now and not when they were stored, since learned signals change.
        rewards = np.zeros((*rows.shape, len(self.signals.names)), np.float32)
        rewards[is_transition] = self.signals.rewards(Batch(columns, rows[is_transition], self.device)).numpy(
            force=True
        )
        discounts = self.signals.discounts(columns["ending"][rows])
        return rows, is_transition.sum(1), *n_step_returns(rewards, discounts, is_transition)
