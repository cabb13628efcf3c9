"""A table used as a ring, and the ways to draw from it."""

import numpy as np

from drillyard.config.hyperparameters import PrioritizedReplaySettings
from drillyard.errors import InputError
from drillyard.experience.chunk import Chunk, Layout
from drillyard.experience.sum_tree import SumTree
from drillyard.experience.table import Table

_SMALLEST_ERROR = 1e-6  # Keeps every transition within reach.


class Replay:
    """Draws the rows that samples start at: transitions whose step in their episode is a multiple of `stride`."""

    def __init__(self, layout: Layout, capacity: int, stride: int, rng: np.random.Generator) -> None:
        self.table = Table(layout, capacity)
        self.stride, self._rng = stride, rng

    def add(self, chunk: Chunk) -> np.ndarray:
        if len(chunk) > self.table.capacity:
            raise InputError(
                f"buffer_size is {self.table.capacity}, too small for the {len(chunk)} records that the agents bring "
                "between two updates. Raise it."
            )
        return self.table.add(chunk)

    def loaded(self) -> None:
        """Called after the table has been filled from a file."""

    def draw(self, count: int, share_done: float) -> tuple[np.ndarray, np.ndarray | None]:
        """Rows, none if there are none to draw, and their importance weights where those differ."""
        return self._draw_evenly(count, self.stride), None

    def draw_transitions(self, count: int) -> np.ndarray:
        """Uniformly, whatever the stride and the priorities."""
        return self._draw_evenly(count, 1)

    def set_errors(self, rows: np.ndarray, errors: np.ndarray) -> None:
        """Tells how wrong the critic was on the samples that start at these rows."""

    def _draw_evenly(self, count: int, stride: int) -> np.ndarray:
        for _ in range(8):  # Most rows qualify, so drawing too many beats keeping a list of those that do.
            rows = self._rng.integers(len(self.table), size=3 * count * stride)
            if len(rows := rows[self._can_start(rows, stride)]) >= count:
                return rows[:count]
        rows = np.flatnonzero(self._can_start(np.arange(len(self.table)), stride))
        return self._rng.choice(rows, count) if len(rows) else rows

    def _can_start(self, rows: np.ndarray, stride: int) -> np.ndarray:
        is_transition: np.ndarray = self.table.columns["next"][rows] >= 0
        return is_transition if stride == 1 else is_transition & (self.table.columns["step"][rows] % stride == 0)


class PrioritizedReplay(Replay):
    """Draws in proportion to error ** alpha (Schaul et al. 2015, arXiv:1511.05952). New rows rank with the highest."""

    def __init__(
        self, layout: Layout, capacity: int, stride: int, rng: np.random.Generator, settings: PrioritizedReplaySettings
    ) -> None:
        super().__init__(layout, capacity, stride, rng)
        self.tree = SumTree(capacity)
        self._settings = settings
        self._highest = 1.0

    def add(self, chunk: Chunk) -> np.ndarray:
        slots = super().add(chunk)
        self.tree.set(slots, self._highest * self._can_start(slots, self.stride))
        return slots

    def loaded(self) -> None:
        """Priorities are not saved: they describe a critic's errors, and one pass brings them back."""
        rows = np.arange(len(self.table))
        for block in np.array_split(rows, len(rows) // 65536 + 1):
            self.tree.set(block, self._highest * self._can_start(block, self.stride))

    def draw(self, count: int, share_done: float) -> tuple[np.ndarray, np.ndarray | None]:
        if self.tree.total <= 0:
            return np.zeros(0, np.int64), None
        rows = self.tree.find((np.arange(count) + self._rng.random(count)) / count)
        beta = self._settings.beta + (1 - self._settings.beta) * share_done
        priorities = self.tree.priorities[rows]
        return rows, ((priorities.min() / priorities) ** beta).astype(np.float32)

    def set_errors(self, rows: np.ndarray, errors: np.ndarray) -> None:
        is_finite = np.isfinite(errors)
        priorities = (errors[is_finite].astype(np.float64) + _SMALLEST_ERROR) ** self._settings.alpha
        self._highest = float(priorities.max(initial=self._highest))
        self.tree.set(rows[is_finite], priorities)
