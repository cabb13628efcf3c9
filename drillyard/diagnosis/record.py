"""What the checks report, and what they read: a behavior's latest rewards and endings, and its first observations."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from drillyard.experience.chunk import Chunk, Columns, keys, layout_of, observation_column, row_bytes
from drillyard.experience.table import Table
from drillyard.specs import GOES_ON, TERMINATED, BehaviorSpec, ObservationSpec

# Where to look for a cause, in a Unity scene and in a Python environment.
_PLACES = {
    "actions": ("OnActionReceived, and the sizes in Behavior Parameters", "step"),
    "endings": ("Max Step on the Agent, and the calls of EndEpisode", "step, and any TimeLimit wrapper"),
    "observations": ("CollectObservations and the sensor components", "what reset and step return as the observation"),
    "rewards": ("the calls of AddReward and SetReward", "the reward that step returns"),
    "starts": ("OnEpisodeBegin", "reset"),
    "settings": ("the config", "the config"),
}

LONGEST_USUAL_EPISODE = 3100  # Decisions. The longest of Unity's examples has 3,000.
_LATEST_ROWS = 40_000
_FIRST_ROWS, _FIRST_BYTES = 30_000, 8_000_000
_IMAGE_CELLS = 4  # Along each side.
_OUTCOMES = ("next", "reward", "group_reward", "first_reward", "ending", "episode", "step")


@dataclass(frozen=True)
class Finding:
    """A fault keeps the agent from learning what was meant. A note may be worth a look."""

    code: str
    severity: Literal["fault", "note"]
    evidence: str
    place: str | None  # A key of `_PLACES`, or None if the cause is unknown.
    fix: str

    def to_dict(self, behavior: str, is_unity: bool) -> dict[str, str]:
        place = f" Look in {_PLACES[self.place][not is_unity]}." if self.place else ""
        message = f"{self.evidence}{place} {self.fix}"
        return {"code": self.code, "severity": self.severity, "behavior": behavior, "message": message}


def list_entries(flags: np.ndarray) -> str:
    found = np.flatnonzero(flags)
    listed = ", ".join(map(str, found[:8])) + (f" and {len(found) - 8} more" if len(found) > 8 else "")
    return f"value {listed}" if len(found) == 1 else f"values {listed}"


def flattened(observations: Sequence[np.ndarray]) -> np.ndarray:
    """[rows, values]: all sensors side by side, with each image reduced to the means of a few cells."""
    parts = []
    for values in observations:
        for axis in (2, 3) if values.ndim == 4 else ():
            edges = np.unique(np.arange(_IMAGE_CELLS) * values.shape[axis] // _IMAGE_CELLS)
            values = np.add.reduceat(values, edges, axis, np.float32) * len(edges) / values.shape[axis]
        parts.append(values.reshape(len(values), math.prod(values.shape[1:])))
    return np.concatenate(parts, 1, dtype=np.float32)


@dataclass(frozen=True)
class WholeEpisodes:
    """Episodes recorded from start to end. Each has an entry in every array, in the order in which they began."""

    rows: np.ndarray  # Of their last transitions.
    returns: np.ndarray
    lengths: np.ndarray
    last_rewards: np.ndarray
    is_timed_out: np.ndarray  # By a time limit, or by a timer of the game's own.
    is_won: np.ndarray  # It ended on a reward that stands out from those of ordinary steps.

    def __len__(self) -> int:
        return len(self.rows)


class Outcomes:
    """Rows of experience, and the episodes in them."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.rows = np.flatnonzero(columns["next"] >= 0)
        self.rewards = np.where(columns["next"] >= 0, columns["reward"] + columns["group_reward"], 0)
        self.ordinary = self.rewards[self.rows[columns["ending"][self.rows] == GOES_ON]]  # Of steps that end nothing.
        self.longest = int(columns["step"].max(initial=0))

    @cached_property
    def episodes(self) -> WholeEpisodes:
        columns, rows, ordinary = self.columns, self.rows, self.ordinary
        _, episode_of_row = np.unique(columns["episode"], return_inverse=True)
        counts = np.bincount(episode_of_row, columns["next"] >= 0)
        ends = rows[(columns["ending"][rows] != GOES_ON) & (counts[episode_of_row[rows]] == columns["step"][rows] + 1)]
        ends = ends[np.argsort(episode_of_row[ends])]
        lengths, last = columns["step"][ends] + 1, self.rewards[ends]
        is_terminated = columns["ending"][ends] == TERMINATED
        is_won = is_terminated & (last > 2 * max(np.quantile(ordinary, 0.99) if len(ordinary) else math.inf, 0))
        is_longest = lengths >= self.longest - 1
        is_timed_out = ~is_terminated | (is_longest & ~is_won & (is_longest.sum() > 2))
        returns = np.bincount(episode_of_row, self.rewards)[episode_of_row[ends]]
        return WholeEpisodes(ends, returns, lengths, last, is_timed_out, is_won)


class SceneRecord:
    def __init__(self, spec: BehaviorSpec) -> None:
        self.spec = spec
        self.steps = 0
        self.endings = 0
        blanks = [np.zeros((1, *sensor.shape), np.float32) for sensor in spec.observations]
        self._edges = np.cumsum([0, *(flattened([blank]).shape[1] for blank in blanks)])
        layout = layout_of(replace(spec, observations=()), 0, keys(*_OUTCOMES, "continuous", "discrete", "agent"))
        self._latest = Table(layout, min(_LATEST_ROWS, _FIRST_BYTES // row_bytes(layout)))
        layout = layout | {"seen": ((int(self._edges[-1]),), "float32")}
        self._first = Table(layout, max(min(_FIRST_ROWS, _FIRST_BYTES // row_bytes(layout)), 1))
        self._is_first_full = False

    def add(self, chunk: Chunk) -> None:
        self.steps += len(rows := chunk.transitions)
        self.endings += int(np.count_nonzero(chunk.columns["ending"][rows]))
        if len(chunk) <= self._latest.capacity:
            self._latest.add(chunk)
        if not self._first.written:
            self._first.make_room(len(chunk))
        self._is_first_full |= self._first.written + len(chunk) > self._first.capacity
        if not self._is_first_full:
            seen = flattened([chunk.columns[observation_column(i)] for i in range(len(self.spec.observations))])
            self._first.add(replace(chunk, columns=chunk.columns | {"seen": seen}))

    @property
    def first(self) -> Outcomes:
        """With the column `seen`, which is what `flattened` gives."""
        return Outcomes(self._first.filled())

    @property
    def latest(self) -> Outcomes:
        return Outcomes(self._latest.filled())

    def by_sensor(self, values: np.ndarray) -> Iterator[tuple[ObservationSpec, np.ndarray]]:
        """Splits an array whose last axis is that of `seen`."""
        return zip(self.spec.observations, np.split(values, self._edges[1:-1], -1), strict=True)
