"""Acts for the agents of one team, and links each decision to the record that tells what came of it."""

from itertools import repeat
from typing import NamedTuple

import numpy as np

from drillyard.envs.pool import LIFE_SHIFT
from drillyard.errors import RunError
from drillyard.experience.chunk import Chunk, allocate, observation_column, record_layout
from drillyard.specs import Actions, Steps
from drillyard.trainers.policy import Policy

_SOURCE_SHIFT = 40  # An episode's id is its source, shifted by this, plus a count.
_PRIVATE = ("score", "group_score", "memory_after")


class Episodes(NamedTuple):
    """Those that have just ended."""

    scores: list[float]
    group_scores: list[float]
    lengths: list[int]


class Collector:
    """Call `observe` and `act` in turn, and `flush` at any time.

    Records are appended to columns. Between flushes it keeps nothing of an agent but its latest row, and nothing at
    all once the agent's episode has ended. The last row of each column is a blank that -1 points to, which stands in
    for the previous record of an agent that has none.
    """

    def __init__(self, policy: Policy, source: int) -> None:
        self.policy = policy
        self.transitions = 0  # Finished since the last flush.
        self._source = source
        spec = policy.actor.spec
        self._layout = record_layout(spec, policy.actor.body.memory_size)
        self._layout |= dict.fromkeys(("score", "group_score"), ((), "float64"))
        if "memory" in self._layout:
            self._layout["memory_after"] = self._layout["memory"]
        self._sensors = [observation_column(index) for index in range(len(spec.observations))]
        self._columns = allocate(self._layout, 1)
        self._latest: dict[int, int] = {}  # Agent to the row of the decision that awaits its outcome.
        self._size = self._carried = self._deciding = self._time = 0
        self._next_episode = source << _SOURCE_SHIFT
        self._is_masked = False

    def observe(self, steps: Steps) -> Episodes | None:
        previous = np.fromiter(map(self._latest.pop, steps.agents.tolist(), repeat(-1)), np.int64, len(steps))
        ended = steps.ended
        if ended and previous[:ended].min() < 0:  # Unity also reports the end of an episode that had no decision.
            known = (previous >= 0) | (steps.endings == 0)
            steps, previous = steps.take(known), previous[known]
            ended = steps.ended
        self._make_room(len(steps))
        start, self._size = self._size, self._size + len(steps)
        self._deciding, self._is_masked = len(steps) - ended, steps.masks is not None
        self._latest.update(zip(steps.agents[ended:].tolist(), range(start + ended, self._size), strict=True))
        self._append(steps, previous, slice(start, self._size))
        if not ended:
            return None
        ends = slice(start, start + ended)
        return Episodes(*(self._columns[name][ends].tolist() for name in ("score", "group_score", "step")))

    def act(self) -> Actions | None:
        """For the agents that the last `observe` left waiting, if any. They are always the newest rows."""
        if not self._deciding:
            return None
        columns, count = self._columns, self._deciding
        rows, self._deciding = slice(self._size - count, self._size), 0
        decided = self.policy.act(
            [columns[name][rows] for name in self._sensors],
            columns["masks"][rows] if self._is_masked and "masks" in columns else None,
            columns["memory"][rows] if "memory" in columns else None,
        )
        if not all(np.isfinite(decided[name]).all() for name in ("continuous", "log_probs") if name in decided):
            raise RunError(
                "The policy's output is not finite, so no action was sent. Observations may be huge: set normalize: "
                "true, or lower learning_rate, and then --resume."
            )
        for name, values in decided.items():
            columns[name][rows] = values
        columns["version"][rows] = self.policy.version
        nothing = np.empty((count, 0), np.int64)
        return Actions(decided.get("continuous", nothing), decided.get("discrete", nothing))

    def forget(self, life: int) -> None:
        """Drops the open decisions of a worker that crashed or was reset. What it finished stays."""
        self._latest = {agent: row for agent, row in self._latest.items() if agent >> LIFE_SHIFT != life}

    def flush(self) -> Chunk:
        held = np.fromiter(self._latest.values(), np.int64, len(self._latest))
        columns = {name: column[: self._size].copy() for name, column in self._columns.items() if name not in _PRIVATE}
        chunk = Chunk(self._source, columns, self._carried, held)
        for column in self._columns.values():
            column[: len(held)] = column[held]
        self._latest = dict(zip(self._latest, range(len(held)), strict=True))
        self._size = self._carried = len(held)
        self.transitions = 0
        return chunk

    def _append(self, steps: Steps, previous: np.ndarray, rows: slice) -> None:
        columns, continues = self._columns, previous >= 0
        for name, values in zip(self._sensors, steps.observations, strict=True):
            columns[name][rows] = values
        if "masks" in columns:
            columns["masks"][rows] = True if steps.masks is None else steps.masks
        if "memory" in columns:
            columns["memory"][rows] = columns["memory_after"][previous]
        columns["group"][rows] = 0 if steps.groups is None else steps.groups
        columns["time"][rows] = self._time
        self._time += 1

        # What a record reports belongs to the action before it. An episode's first record has none.
        group_rewards = 0 if steps.group_rewards is None else steps.group_rewards
        columns["next"][rows] = -1
        columns["next"][previous] = np.arange(rows.start, rows.stop)
        columns["reward"][previous] = steps.rewards
        columns["group_reward"][previous] = group_rewards
        columns["ending"][previous] = steps.endings
        columns["score"][rows] = (columns["score"][previous] + steps.rewards) * continues
        columns["group_score"][rows] = (columns["group_score"][previous] + group_rewards) * continues
        columns["step"][rows] = columns["step"][previous] + continues
        columns["episode"][rows] = columns["episode"][previous]
        finished = int(np.count_nonzero(continues))
        self.transitions += finished
        if begun := len(steps) - finished:
            columns["episode"][rows][~continues] = np.arange(self._next_episode, self._next_episode + begun)
            self._next_episode += begun

    def _make_room(self, rows: int) -> None:
        if self._size + rows >= len(self._columns["next"]):
            old, self._columns = self._columns, allocate(self._layout, 2 * (self._size + rows) + 1)
            for name, column in old.items():
                self._columns[name][: self._size] = column[: self._size]
