"""A table used as a ring, and the ways to draw from it."""

from collections.abc import Callable

import numpy as np

from drillyard.config.hyperparameters import PrioritizedReplaySettings
from drillyard.errors import InputError
from drillyard.experience.chunk import Chunk, Layout
from drillyard.experience.links import follow
from drillyard.experience.sum_tree import SumTree
from drillyard.experience.table import Table

_SMALLEST_ERROR = 1e-6  # Keeps every transition within reach.


class Replay:
    """Draws the rows that samples start at: transitions whose step in their episode is a multiple of `stride`.

    Past an episode's first step, a start also needs a transition after its `burn_in` ones, or it would teach nothing.
    """

    def __init__(self, layout: Layout, capacity: int, stride: int, rng: np.random.Generator, burn_in: int = 0) -> None:
        self.table = Table(layout, capacity)
        self.stride, self.burn_in, self._rng = stride, burn_in, rng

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
        return self._draw_evenly(count, self.stride, self._can_start), None

    def draw_transitions(self, count: int) -> np.ndarray:
        """Uniformly, whatever the stride and the priorities."""
        return self._draw_evenly(count, 1, self._is_transition)

    def set_errors(self, rows: np.ndarray, errors: np.ndarray) -> None:
        """Tells how wrong the critic was on the samples that start at these rows."""

    def _draw_evenly(self, count: int, stride: int, qualifies: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        for _ in range(8):  # Most rows qualify, so drawing too many beats keeping a list of those that do.
            rows = self._rng.integers(len(self.table), size=3 * count * stride)
            if len(rows := rows[qualifies(rows)]) >= count:
                return rows[:count]
        rows = np.flatnonzero(qualifies(np.arange(len(self.table))))
        return self._rng.choice(rows, count) if len(rows) else rows

    def _is_transition(self, rows: np.ndarray) -> np.ndarray:
        return self.table.columns["next"][rows] >= 0

    def _can_start(self, rows: np.ndarray) -> np.ndarray:
        if self.stride == 1 and not self.burn_in:
            return self._is_transition(rows)
        steps = self.table.columns["step"][rows]
        can_start: np.ndarray = self._is_transition(rows) & (steps % self.stride == 0)
        warming = np.flatnonzero(can_start & (steps > 0))
        can_start[warming] = follow(self.table.columns["next"], rows[warming], self.burn_in + 2)[:, -1] >= 0
        return can_start


class PrioritizedReplay(Replay):
    """Draws in proportion to error ** alpha (Schaul et al. 2015, arXiv:1511.05952). New rows rank with the highest."""

    def __init__(
        self,
        layout: Layout,
        capacity: int,
        stride: int,
        rng: np.random.Generator,
        settings: PrioritizedReplaySettings,
        burn_in: int = 0,
    ) -> None:
        super().__init__(layout, capacity, stride, rng, burn_in)
        self.tree = SumTree(capacity)
        self._settings = settings
        self._highest = 1.0
        self._too_recent = np.zeros(0, np.int64)  # Rows whose burn-in is still being played.

    def add(self, chunk: Chunk) -> np.ndarray:
        slots = super().add(chunk)
        rows = np.union1d(slots, self._too_recent)
        can_start = self._can_start(rows)
        self.tree.set(rows, self._highest * can_start)
        if self.burn_in:
            ahead = follow(self.table.columns["next"], rows := rows[~can_start], self.burn_in + 1)
            self._too_recent = rows[np.isin(ahead, self.table.held_slots).any(1)]
        return slots

    def loaded(self) -> None:
        """Priorities are not saved: they describe a critic's errors, and one pass brings them back."""
        rows = np.arange(len(self.table))
        for block in np.array_split(rows, len(rows) // 65536 + 1):
            self.tree.set(block, self._highest * self._can_start(block))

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
