"""Rows of experience as tensors."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from functools import cached_property
from itertools import count, takewhile

import numpy as np
import torch
from torch import Tensor

from drillyard.experience.chunk import Columns, Key, observation_column

_BLOCK_ENTRIES = 400_000


class Tensors(dict[str, Tensor]):
    """All that a loss reads, and nothing but tensors, so that the loss can be traced."""

    @property
    def observations(self) -> list[Tensor]:
        return [self[name] for name in observation_columns(self)]

    def nest(self, prefix: str, part: Mapping[str, Tensor]) -> None:
        self.update({f"{prefix}/{name}": tensor for name, tensor in part.items()})

    def part(self, prefix: str) -> Tensors:
        return Tensors({name[len(prefix) + 1 :]: each for name, each in self.items() if name.startswith(f"{prefix}/")})


class DeviceCopy(dict[str, np.ndarray]):
    """Columns with copies on an accelerator, so that batches are gathered there. Only row numbers then travel."""

    def __init__(self, columns: Columns, device: torch.device) -> None:
        super().__init__(columns)
        # Left on the host if it would crowd out the networks.
        fits = device.type != "cuda" or sum(c.nbytes for c in columns.values()) < torch.cuda.mem_get_info(device)[0] / 2
        wanted = {name: column for name, column in columns.items() if fits and column.dtype != np.float64}
        self.copies = {name: torch.tensor(column, device=device) for name, column in wanted.items()}

    def refresh(self, rows: np.ndarray) -> None:
        for name, copy in self.copies.items():
            copy[torch.as_tensor(rows, device=copy.device)] = torch.as_tensor(self[name][rows], device=copy.device)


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
            if isinstance(self.columns, DeviceCopy) and name in self.columns.copies:
                self._gathered[name] = self.columns.copies[name].index_select(0, self._row_numbers)
            else:
                self._gathered[name] = self.tensor(self.columns[name].take(self.rows, 0))
        return self._gathered[name]

    def get(self, name: str) -> Tensor | None:
        return self[name] if name in self.columns else None

    def gather(self, keys: Mapping[str, Key]) -> Tensors:
        """The observations, and those of these columns that exist."""
        tensors = Tensors({name: self[name] for name in observation_columns(self.columns)})
        for name, key in keys.items():
            if name in self.columns:
                tensors[name] = self.tensor(self.columns[name].take(self.starts, 0)) if key.per_sequence else self[name]
        return tensors

    @cached_property
    def _row_numbers(self) -> Tensor:
        return self.tensor(self.rows)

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


def observation_columns(columns: Container[str]) -> list[str]:
    return list(takewhile(columns.__contains__, map(observation_column, count())))


def block_size(columns: Columns) -> int:
    """Rows to evaluate at once: few enough that a network's activations on images stay small."""
    entries = sum(columns[name][:1].size for name in observation_columns(columns))
    return min(max(_BLOCK_ENTRIES // max(entries, 1), 32), 4096)


def in_blocks(columns: Columns, rows: np.ndarray, device: torch.device) -> Iterator[Batch]:
    """Batches that cover `rows` in order."""
    size = block_size(columns)
    for start in range(0, len(rows), size):
        yield Batch(columns, rows[start : start + size], device)
