"""A table used as a ring, and the ways to draw from it."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from drillyard.config.algorithms import OffPolicyHyperparameters, PrioritizedReplaySettings
from drillyard.errors import InputError
from drillyard.experience.batch import DeviceCopy, observation_columns
from drillyard.experience.chunk import Chunk, Columns, Layout, follow
from drillyard.experience.table import Table, load_table

_SMALLEST_ERROR = 1e-6  # Keeps every transition within reach.

_FAN_OUT = 32  # Four levels for a million rows, and a thirty-second more memory than the priorities themselves.


class Draw(NamedTuple):
    columns: Columns  # The buffer's own, or a relabelled copy of a part.
    starts: np.ndarray  # The rows in `columns` at which the samples start.
    slots: np.ndarray  # Where in the buffer the first so many of them came from.
    importance: np.ndarray | None = None  # For each start, where the weights differ.


class Replay:
    """Draws the rows that samples start at: transitions whose step in their episode is a multiple of `stride`.

    Past an episode's first step, a start also needs a transition after its `burn_in` ones, or it would teach nothing.
    """

    can_draw_ahead = True  # Its draws share their columns, and none depends on what was learned from the one before.
    _recency = 1.0

    def __init__(self, layout: Layout, capacity: int, stride: int, rng: np.random.Generator, burn_in: int = 0) -> None:
        self.table = Table(layout, capacity)
        self.stride = stride
        self.burn_in = burn_in
        self._rng = rng
        self.favoured_share = 0.0  # Of each draw, from the starts that `favour` was given.
        self._favoured = np.zeros(0, np.int64)
        # The columns whose values each sensor may be given, and that its normalizer must therefore see.
        self.sensor_columns = list(enumerate(observation_columns(layout)))

    def add(self, chunk: Chunk) -> np.ndarray:
        """Returns the slot of each of the chunk's rows."""
        if len(chunk) > self.table.capacity:
            raise InputError(
                f"buffer_size is {self.table.capacity}, too small for the {len(chunk)} records that the agents bring "
                "between two updates. Raise it."
            )
        return self.table.add(chunk)

    def refresh(self, slots: np.ndarray) -> None:
        """Sends these rows to the device's copy, if there is one. Call it once all their columns are written."""
        if isinstance(self.table.columns, DeviceCopy):
            self.table.columns.refresh(slots)

    def load(self, path: Path) -> None:
        load_table(self.table, path)

    def inherit(self, earlier: "Replay") -> None:
        """Takes over its rows, or the newest that fit. Columns that it lacks are zeros."""
        earlier.table.resize(self.table.capacity)
        earlier.table.extend_layout(self.table.layout)
        self.table = earlier.table

    def columns_on(self, device: torch.device) -> Columns:
        """From now on, batches are gathered on that device."""
        if device.type != "cpu" and not isinstance(self.table.columns, DeviceCopy):
            self.table.columns = DeviceCopy(self.table.columns, device)
        return self.table.columns

    def draw(self, count: int, share_done: float) -> Draw | None:
        """None if nothing can be drawn yet. `share_done` is step / max_steps."""
        rows = self._draw_rows(count, self.stride, self._can_start)
        if len(self._favoured) and (favoured := round(self.favoured_share * len(rows))):
            rows[:favoured] = self._rng.choice(self._favoured, favoured)
        return Draw(self.table.columns, rows, rows) if len(rows) else None

    def favour(self, slots: np.ndarray) -> None:
        """The caller gives others before the ring overwrites these. Priorities and hindsight go by their own rules."""
        self._favoured = slots[self._can_start(slots)]

    def set_recency(self, power: float) -> None:
        """A drawn row's age, as a share of the oldest row's, is a uniform number to this power."""
        self._recency = power

    def drop(self, slots: np.ndarray) -> None:
        """They are no longer drawn."""
        self.table.columns["next"][slots] = -1
        self.refresh(slots)

    def draw_transitions(self, count: int) -> np.ndarray:
        """Whatever the stride and the priorities."""
        return self._draw_rows(count, 1, self._is_transition)

    def set_errors(self, draw: Draw, errors: Callable[[], np.ndarray]) -> None:
        """Tells how wrong the critic was from each start on. It is a function, since reading a GPU stalls it."""

    def _draw_rows(self, count: int, stride: int, qualifies: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        for _ in range(8):  # Most rows qualify, so drawing too many beats keeping a list of those that do.
            rows = self._draw_slots(3 * count * stride)
            if len(rows := rows[qualifies(rows)]) >= count:
                return rows[:count]
        rows = np.flatnonzero(qualifies(np.arange(len(self.table))))
        return self._rng.choice(rows, count) if len(rows) else rows

    def _draw_slots(self, count: int) -> np.ndarray:
        """Even draws from a growing buffer replay the first steps most of all, and those are of the worst policy."""
        if self._recency == 1:
            return self._rng.integers(len(self.table), size=count)
        ages = (len(self.table) * self._rng.random(count) ** self._recency).astype(np.int64)
        return (self.table.written - 1 - ages) % self.table.capacity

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

    can_draw_ahead = False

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

    def load(self, path: Path) -> None:
        """Priorities are not saved: they describe a critic's errors, and one pass brings them back."""
        super().load(path)
        self._rank_evenly()

    def inherit(self, earlier: Replay) -> None:
        super().inherit(earlier)
        self._rank_evenly()

    def drop(self, slots: np.ndarray) -> None:
        super().drop(slots)
        self.tree.set(slots, 0.0)

    def _rank_evenly(self) -> None:
        rows = np.arange(len(self.table))
        for block in np.array_split(rows, len(rows) // 65536 + 1):
            self.tree.set(block, self._highest * self._can_start(block))

    def draw(self, count: int, share_done: float) -> Draw | None:
        """importance = (least priority drawn / priority) ** beta"""
        if self.tree.total <= 0:
            return None
        rows = self.tree.find((np.arange(count) + self._rng.random(count)) / count)
        beta = self._settings.beta + (1 - self._settings.beta) * share_done
        priorities = self.tree.priorities[rows]
        return Draw(self.table.columns, rows, rows, ((priorities.min() / priorities) ** beta).astype(np.float32))

    def set_errors(self, draw: Draw, errors: Callable[[], np.ndarray]) -> None:
        own = errors()[: len(draw.slots)]
        is_finite = np.isfinite(own)
        priorities = (own[is_finite].astype(np.float64) + _SMALLEST_ERROR) ** self._settings.alpha
        self._highest = float(priorities.max(initial=self._highest))
        self.tree.set(draw.slots[is_finite], priorities)


def build_replay(layout: Layout, settings: OffPolicyHyperparameters, stride: int, rng: np.random.Generator) -> Replay:
    if priorities := settings.prioritized_replay:
        return PrioritizedReplay(layout, settings.buffer_size, stride, rng, priorities, settings.burn_in)
    return Replay(layout, settings.buffer_size, stride, rng, settings.burn_in)


class SumTree:
    """Draws rows in proportion to their priorities, a batch at a time."""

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
