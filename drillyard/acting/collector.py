"""Acts for a team's agents, and links each decision to the record that tells what came of it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat
from typing import NamedTuple

import numpy as np

from drillyard.acting.episode_order import EpisodeOrder
from drillyard.acting.episodes import Episode, EpisodeTracker
from drillyard.acting.policy import RESTLESSNESS, Policy, pursue, pursuit_layout, renew_noise
from drillyard.envs.pool import GENERATION_SHIFT
from drillyard.errors import RunError
from drillyard.experience.chunk import STREAM_SHIFT, Chunk, allocate, layout_of, observation_column, row_bytes
from drillyard.specs import Actions, BehaviorSpec, Steps, Team

_HELD = ("held_noise", "hold_left")
_PRIVATE = ("memory_after", "limits", RESTLESSNESS, *_HELD)

_CHUNK_STEPS, _CHUNK_BYTES = 1024, 2_000_000


class Collector:
    """Call `observe` and `act` in turn, and `flush` at any time.

    Records are appended to columns. Between flushes it keeps nothing of an agent but its latest row, and nothing at
    all once it has ended or vanished. The last row of each column is a blank that -1 points to, which stands in
    for the previous record of an agent that has none.
    """

    def __init__(self, policy: Policy, stream: int, spec: BehaviorSpec | None = None) -> None:
        """`spec` is that of the steps, where their types are not those that the policy was trained with."""
        self._stream = stream
        self._spec = spec or policy.backend.spec
        self._next_episode = stream << STREAM_SHIFT
        self._is_masked = False
        self._tracker = EpisodeTracker()
        self.order = EpisodeOrder()
        self.has_begun = False  # An episode, in the last `observe`.
        self.restart(policy)

    def restart(self, policy: Policy) -> None:
        """With no records, and the columns that this policy needs."""
        self.policy, spec = policy, self._spec
        if limiter := policy.backend.limiter:
            spec = replace(spec, observations=(*spec.observations, limiter.sensor))
        self._sensors = [observation_column(index) for index in range(len(spec.observations))]
        self.transitions = 0  # Finished since the last flush.
        self._layout = layout_of(spec, policy.backend.memory_size)
        self._memory = policy.backend.memory_column if policy.backend.memory_size else None
        if self._memory:
            self._layout[self._memory] = self._layout["memory_after"] = self._layout.pop("memory")
        self._layout |= {"limits": ((limiter.size,), "float32")} if limiter else {}
        self._layout |= pursuit_layout(spec, policy.exploration.goals)
        self._layout |= {"held_noise": ((spec.actions.encoded_size,), "float32"), "hold_left": ((), "int64")}
        self._columns = allocate(self._layout, 1)
        self._latest: dict[int, int] = {}  # Agent to the row of the decision that awaits its outcome.
        self._size = self._carried = self._deciding = 0
        self._last_seen: list[np.ndarray] = []  # By sensor, at the last decision of the latest episode to end.

    @property
    def time(self) -> int:
        return self._tracker.time

    @property
    def is_idle(self) -> bool:
        """Whether all of its episodes have ended and been scored."""
        return not (self._latest or self.order)

    def continued_rows(self, steps: Steps) -> np.ndarray:
        """Which rows are of its open episodes. A newcomer is of its group's, while any member plays on."""
        agents, ended = steps.agents.tolist(), steps.ended
        leaving = set(agents[:ended])
        is_own = np.fromiter(map(self._latest.__contains__, agents), bool, len(agents))
        if leaving:
            is_own[ended:] &= np.fromiter((agent not in leaving for agent in agents[ended:]), bool)
        if steps.groups is not None:
            for row in ended + np.flatnonzero(~is_own[ended:]):
                is_own[row] = self._tracker.plays_on(int(steps.groups[row]), leaving)
        return is_own

    def observe(self, steps: Steps) -> list[Episode]:
        """Returns the episodes that end now. `order` gives them again, as a fair sample."""
        changes = self._tracker.observe(steps)
        self.order.add(changes)
        self.has_begun = bool(changes.begun)
        for agent in changes.vanished:
            self._latest.pop(agent, None)
        self._store(steps)
        return [episode for _, episode in changes.ended]

    def act(self) -> Actions | None:
        """For the agents that the last `observe` left waiting, if any. They are always the newest rows."""
        if not self._deciding:
            return None
        columns, count = self._columns, self._deciding
        rows, self._deciding = slice(self._size - count, self._size), 0
        noise = None
        if (longest := self.policy.exploration.noise_hold) > 1:
            noise = columns["held_noise"][rows]
            renew_noise(noise, columns["hold_left"][rows], self.policy.rng, self.policy.backend.spec.actions, longest)
        decided = self.policy.decide(
            [columns[name][rows] for name in self._sensors],
            columns["masks"][rows] if self._is_masked and "masks" in columns else None,
            columns[self._memory][rows] if self._memory else None,
            columns[RESTLESSNESS][rows] if self.policy.exploration.goals else None,
            noise,
        )
        if not all(np.isfinite(decided[name]).all() for name in ("continuous", "log_probs") if name in decided):
            raise RunError(
                "The policy's output is not finite, so no action was sent. Observations may be huge: set normalize: "
                "true, or lower learning_rate, and then --resume."
            )
        for name, values in decided.items():
            columns[name][rows] = values
        columns["version"][rows] = self.policy.version
        return self.policy.actions_of(decided, columns["limits"][rows] if "limits" in columns else None)

    def forget(self, generation: int | None = None) -> None:
        """Drops the open decisions of a worker that crashed or was reset, or of all workers. What is finished stays."""
        self._tracker.forget(generation)
        self.order.forget(generation)
        kept = () if generation is None else self._latest.items()
        self._latest = {agent: row for agent, row in kept if agent >> GENERATION_SHIFT != generation}

    def flush(self) -> Chunk:
        held = np.fromiter(self._latest.values(), np.int64, len(self._latest))
        columns = {name: column[: self._size].copy() for name, column in self._columns.items() if name not in _PRIVATE}
        chunk = Chunk(self._stream, columns, self._carried, held)
        self.discard()
        return chunk

    def discard(self) -> None:
        """Drops the finished rows, as `flush` does, without making a chunk."""
        held = np.fromiter(self._latest.values(), np.int64, len(self._latest))
        for column in self._columns.values():
            column[: len(held)] = column[held]
        self._latest = dict(zip(self._latest, range(len(held)), strict=True))
        self._size = self._carried = len(held)
        self.transitions = 0

    def _store(self, steps: Steps) -> None:
        previous = np.fromiter(map(self._latest.pop, steps.agents.tolist(), repeat(-1)), np.int64, len(steps))
        ended = steps.ended
        if ended and previous[:ended].min() < 0:  # An end without a decision is no experience.
            known = (previous >= 0) | (steps.endings == 0)
            steps, previous = steps.take(known), previous[known]
            ended = steps.ended
        self._make_room(len(steps))
        start, self._size = self._size, self._size + len(steps)
        self._deciding = len(steps) - ended
        self._latest.update(zip(steps.agents[ended:].tolist(), range(start + ended, self._size), strict=True))
        self._append(steps, previous, slice(start, self._size))
        if self._memory and self.policy.exploration.leftover_share:
            self._start_memories(self._memory, previous[:ended], start + np.flatnonzero(previous < 0))
        if goals := self.policy.exploration.goals:
            pursue(goals, self._columns, previous, slice(start, self._size))
        if ended:
            last, columns = previous[:ended], self._columns
            is_paid = columns["reward"][last] + columns["group_reward"][last] > 0
            judged = np.full(ended, np.nan) if steps.successes is None else steps.successes[:ended]
            columns["is_win"][last] = np.where(np.isnan(judged), is_paid, judged)

    def _start_memories(self, memory: str, last_rows: np.ndarray, first_rows: np.ndarray) -> None:
        """Starts some episodes from a leftover memory, as Unity may, so that the policy learns to ignore it.

        Unity runs the model once more for an agent whose episode has ended between two decisions, and keeps the memory
        that it gives. That row holds zeros or the agent's last observation, and no model can tell it from a first step.
        """
        policy, columns = self.policy, self._columns
        if len(last_rows):
            self._last_seen = [columns[name][last_rows[-1:]] for name in self._sensors]
        rows = first_rows[policy.rng.random(len(first_rows)) < policy.exploration.leftover_share]
        if self._last_seen and len(rows):
            seen = self._last_seen if policy.rng.random() < 0.5 else list(map(np.zeros_like, self._last_seen))
            # Where the episode itself starts so, the leftover would only miscount its steps.
            differs = [
                (columns[name][rows] != own).reshape(len(rows), -1)
                for name, own in zip(self._sensors, seen, strict=True)
            ]
            blank = np.zeros((1, policy.backend.memory_size), np.float32)
            columns[memory][rows[np.hstack(differs).any(1)]] = policy.decide(seen, None, blank)["memory_after"]

    def _append(self, steps: Steps, previous: np.ndarray, rows: slice) -> None:
        columns, continues = self._columns, previous >= 0
        observations, masks = steps.observations, steps.masks
        if limiter := self.policy.backend.limiter:  # Experience has what the policy saw and chose, and not the game.
            columns["limits"][rows] = columns["limits"][previous]
            observations, masks = limiter.see(observations, masks, columns["limits"][rows])
        for name, values in zip(self._sensors, observations, strict=True):
            columns[name][rows] = values
        self._is_masked = masks is not None
        if "masks" in columns:
            columns["masks"][rows] = True if masks is None else masks
        if self._memory:
            columns[self._memory][rows] = columns["memory_after"][previous]
        for name in _HELD if self.policy.exploration.noise_hold > 1 else ():
            columns[name][rows] = columns[name][previous]
        columns["group"][rows] = 0 if steps.groups is None else steps.groups
        columns["time"][rows], columns["agent"][rows] = self.time, steps.agents

        # What a record reports belongs to the action before it. An episode's first record has none.
        group_rewards = 0 if steps.group_rewards is None else steps.group_rewards
        columns["next"][rows] = -1
        columns["next"][previous] = np.arange(rows.start, rows.stop)
        columns["reward"][previous] = steps.rewards
        columns["group_reward"][previous] = group_rewards
        columns["ending"][previous] = steps.endings
        columns["first_reward"][rows] = np.where(continues, 0, steps.rewards + group_rewards)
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


def chunk_steps(spec: BehaviorSpec) -> int:
    """Collectors hand over their records before they hold more than this."""
    return int(np.clip(_CHUNK_BYTES // row_bytes(layout_of(spec, 0)), 1, _CHUNK_STEPS))


class Seat(NamedTuple):
    """In self-play, who plays some episodes in place of the learning policy."""

    against: int  # The team that was learning when they began.
    name: str = ""  # Empty for the current policy.
    step: int | None = None  # Of a snapshot: when it was taken.


class Progress(NamedTuple):
    """An event: what one environment step has brought one player of one team."""

    team: Team
    opponent: Seat | None  # None for the learning policy.
    transitions: int
    time: int  # Counts the team's environment steps.
    ended: Sequence[Episode] = ()  # Those that ended in this step. The short ones end first.
    scored: Sequence[Episode] = ()  # The next in the order in which they began, which is a fair sample.
    has_begun: bool = False  # Whether an episode began in this step.
    has_groups: bool = False
    successes: Sequence[float] = ()  # Values of the game's success statistic that came with no episode's end.
    worker: int = 0  # Each has a clock of its own.
