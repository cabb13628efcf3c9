"""Draws rows in proportion to their priorities, a batch at a time."""

import numpy as np

_FAN_OUT = 32  # Four levels for a million rows, and a thirty-second more memory than the priorities themselves.


class SumTree:
    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []  # From the leaves up, each as [nodes of the level above, their children].
        while not self._levels or size > 1:
            size = -(-size // _FAN_OUT)
            self._levels.append(np.zeros((size, _FAN_OUT)))

    @property
    def priorities(self) -> np.ndarray:
        return self._levels[0].ravel()

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def set(self, rows: np.ndarray, priorities: np.ndarray | float) -> None:
        for level in self._levels:
            level.ravel()[rows] = priorities
            rows = rows // _FAN_OUT
            priorities = level[rows].sum(1)  # Summed afresh, so that rounding errors never build up.

    def find(self, shares: np.ndarray) -> np.ndarray:
        """The row at each share, in 0..1, of the way through the total. Never one whose priority is 0."""
        remaining = shares * self.total
        nodes = np.zeros(len(shares), np.int64)
        draws = np.arange(len(shares))
        for level in reversed(self._levels):
            children = level[nodes]
            ends = children.cumsum(1)
            remaining = np.clip(remaining, 0, np.nextafter(ends[:, -1], 0))
            chosen = (ends > remaining[:, None]).argmax(1)
            remaining = remaining - (ends[draws, chosen] - children[draws, chosen])
            nodes = nodes * _FAN_OUT + chosen
        return nodes
