"""One behavior's collectors in one pool: which policy each team acts with, and whose experience is kept."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from drillyard.acting.collector import Collector
from drillyard.acting.episodes import Episode
from drillyard.acting.policy import Policy
from drillyard.experience.chunk import Chunk, row_bytes
from drillyard.experience.keys import layout_of
from drillyard.specs import BehaviorSpec, Stat, Steps, Team

_CHUNK_STEPS, _CHUNK_BYTES = 1024, 2_000_000


def chunk_steps(spec: BehaviorSpec) -> int:
    """Collectors hand over their records before they hold more than this."""
    return int(np.clip(_CHUNK_BYTES // row_bytes(layout_of(spec, 0)), 1, _CHUNK_STEPS))


class Progress(NamedTuple):
    """An event: what one environment step has brought one team."""

    team: Team
    is_learning: bool  # False while it plays as an opponent, in self-play.
    transitions: int
    time: int  # Counts the team's environment steps.
    ended: Sequence[Episode] = ()  # Those that ended in this step. The short ones end first.
    scored: Sequence[Episode] = ()  # The next in the order in which they began, which is a fair sample.
    has_begun: bool = False  # Whether an episode began in this step.
    has_groups: bool = False
    successes: Sequence[float] = ()  # Values of the game's success statistic that came with no episode's end.
    worker: int = 0  # Each has a clock of its own.
    opponents: dict[str, int] | None = None  # By behavior, the version of the opponent that a worker was sent.


class BehaviorCollectors:
    def __init__(self, policy: Policy, success_statistic: str | None = None) -> None:
        self.policy = policy
        self._success_statistic = success_statistic
        self.opponent: Policy | None = None  # In self-play, it acts for the teams that are not learning.
        self.by_team: dict[int, Collector] = {}
        self.chunk_steps = chunk_steps(policy.backend.spec)
        self._learning: dict[int, Collector] = {}
        self._flushed: list[Chunk] = []  # Of a team whose turn has ended.

    @property
    def waiting(self) -> int:
        """The transitions that the learning teams have finished since the last `take`."""
        return sum(collector.transitions for collector in self._learning.values())

    def add(self, team: int, stream: int, learning_team: int | None) -> None:
        self.by_team[team] = Collector(self.policy, stream)
        self._assign(team, learning_team)

    def change_sides(self, learning_team: int | None) -> None:
        """In self-play. Open episodes are dropped, since another policy would finish them."""
        if self.opponent:
            self.forget(None)
            self._flushed = self.take(flush=True)
            self._learning = {}
            for team in self.by_team:
                self._assign(team, learning_team)

    def renew(self, learning_team: int | None) -> None:
        """Drops all that was collected, for a policy that records other columns."""
        self._flushed, self._learning = [], {}
        for team, collector in self.by_team.items():
            collector.restart(self.policy)
            self._assign(team, learning_team)

    def observe(self, team: Team, steps: Steps, stats: Sequence[Stat]) -> Progress:
        """Without `scored`, which may have to wait for the other side's episodes."""
        collector = self.by_team[team.number]
        before = collector.transitions
        ended = collector.observe(steps)
        finished = collector.transitions - before
        if team.number not in self._learning and collector.transitions >= self.chunk_steps:
            collector.discard()
        successes = _judge(ended, stats, self._success_statistic)
        is_learning, has_groups = collector.policy is self.policy, steps.groups is not None
        return Progress(
            team, is_learning, finished, collector.time, ended, (), collector.has_begun, has_groups, successes
        )

    def take(self, flush: bool) -> list[Chunk]:
        chunks, self._flushed = self._flushed, []
        return chunks + [collector.flush() for collector in self._learning.values()] if flush else chunks

    def retire(self) -> None:
        """Its teams go on acting, and nothing more is kept."""
        self._learning = {}

    def forget(self, generation: int | None) -> None:
        for collector in self.by_team.values():
            collector.forget(generation)

    def _assign(self, team: int, learning_team: int | None) -> None:
        collector = self.by_team[team]
        collector.discard()
        if self.opponent and team != learning_team:
            collector.policy = self.opponent
        else:
            collector.policy = self.policy
            self._learning[team] = collector


def _judge(ended: Sequence[Episode], stats: Sequence[Stat], named: str | None) -> list[float]:
    """Gives the success statistic to the episodes that end along with it, or returns its values if none does.

    It does not say whose it is, so the highest values go to the highest totals. A named one beats the game's own flag.
    """
    values = sorted(stat.value for stat in stats if stat.is_success(named) and math.isfinite(stat.value))
    for rank, episode in enumerate(sorted(ended, key=lambda each: each.total) if values or named else ()):
        episode.success = values[rank] if len(values) == len(ended) else fmean(values or [math.nan])
    return [] if ended else values
