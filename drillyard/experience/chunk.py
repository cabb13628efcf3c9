"""The block of experience that passes from acting to learning. keys.py lists its columns.

A row with a `next` is a transition. The others are the last observations of episodes, and decisions that still await
their outcome. So each observation is stored once, and "the next observation" is a look-up.
"""

import math
from dataclasses import dataclass

import numpy as np

from drillyard.experience.keys import Layout

STREAM_SHIFT = 40  # An episode's id is its stream, shifted by this, plus a count.

Columns = dict[str, np.ndarray]


def row_bytes(layout: Layout) -> int:
    return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in layout.values())


def allocate(layout: Layout, rows: int) -> Columns:
    return {name: np.zeros((rows, *shape), dtype) for name, (shape, dtype) in layout.items()}


@dataclass(slots=True)
class Chunk:
    """Self-contained: every `next` points to a row of the chunk.

    Rows that the collector still needs are `held`. They open its next chunk, in the same order, as the `carried`
    rows, which lets a table recognize them and store them only once.
    """

    stream: int  # The same for all chunks of one collector.
    columns: Columns
    carried: int
    held: np.ndarray

    def __len__(self) -> int:
        return len(self.columns["next"])

    @property
    def transitions(self) -> np.ndarray:
        return np.flatnonzero(self.columns["next"] >= 0)
