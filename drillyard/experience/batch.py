"""Rows of experience as tensors."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import count, takewhile

import numpy as np
import torch
from torch import Tensor

from drillyard.experience.chunk import Columns, observation_column

_BLOCK_BYTES = 2_000_000


class Batch:
    """Gathers a column when it is first asked for, so each consumer pays only for what it reads.

    `rows` is [steps], or [sequences, length] with -1 for padding. Columns come out flat either way, sequence after
    sequence, and padding repeats a real row.
    """

    def __init__(self, columns: Columns, rows: np.ndarray, device: torch.device) -> None:
        self.columns, self.device = columns, device
        self.is_real: np.ndarray | None = None
        self.starts = rows
        if rows.ndim == 2:
            self.starts, self.is_real = rows[:, 0], (rows >= 0).ravel()
            rows = np.where(rows >= 0, rows, self.starts[:, None]).ravel()
        self.rows = rows
        self._gathered: dict[str, Tensor] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._gathered:
            self._gathered[name] = self.tensor(self.columns[name].take(self.rows, 0))
        return self._gathered[name]

    def get(self, name: str) -> Tensor | None:
        return self[name] if name in self.columns else None

    def at_starts(self, name: str) -> Tensor | None:
        """A column at the first row of each sequence, such as the memory to begin with."""
        return self.tensor(self.columns[name].take(self.starts, 0)) if name in self.columns else None

    def tensor(self, values: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(values)
        return tensor if self.device.type == "cpu" else tensor.to(self.device)

    @property
    def observations(self) -> list[Tensor]:
        return [self[name] for name in observation_columns(self.columns)]

    @cached_property
    def weights(self) -> Tensor | None:
        """1 for real rows and 0 for padding. None when there is no padding to tell apart."""
        return None if self.is_real is None else self.tensor(self.is_real.astype(np.float32))

    @cached_property
    def next(self) -> Batch:
        """The record after each row, which must all be transitions."""
        return Batch(self.columns, self.columns["next"][self.rows], self.device)

    def without_padding(self) -> Batch:
        return self if self.is_real is None else Batch(self.columns, self.rows[self.is_real], self.device)


def observation_columns(columns: Columns) -> list[str]:
    return list(takewhile(columns.__contains__, map(observation_column, count())))


def block_size(columns: Columns) -> int:
    """Rows to evaluate at once: few enough that a network's activations on images stay small."""
    observation_bytes = sum(columns[name][:1].nbytes for name in observation_columns(columns))
    return min(max(_BLOCK_BYTES // max(observation_bytes, 1), 32), 4096)


def in_blocks(columns: Columns, rows: np.ndarray, device: torch.device) -> Iterator[Batch]:
    """Batches that cover `rows` in order."""
    size = block_size(columns)
    for start in range(0, len(rows), size):
        yield Batch(columns, rows[start : start + size], device)
