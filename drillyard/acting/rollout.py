"""One behavior's collectors in one pool: which policy each team acts with, and whose experience is kept."""

from typing import NamedTuple

import numpy as np

from drillyard.acting.collector import Collector, Episodes
from drillyard.acting.policy import Policy
from drillyard.experience.chunk import Chunk, row_bytes
from drillyard.experience.keys import layout_of
from drillyard.specs import BehaviorSpec, Steps, Team

_CHUNK_STEPS, _CHUNK_BYTES = 1024, 2_000_000


def chunk_steps(spec: BehaviorSpec) -> int:
    """Collectors hand over their records before they hold more than this."""
    return int(np.clip(_CHUNK_BYTES // row_bytes(layout_of(spec, 0)), 1, _CHUNK_STEPS))


class Progress(NamedTuple):
    """An event: what one environment step has brought one team."""

    team: Team
    is_learning: bool  # False while it plays as an opponent, in self-play.
    transitions: int
    episodes: Episodes | None
    games: list[tuple[int, float]]  # In self-play: when each game that it has decided began, and its result.
    time: int  # Counts the team's environment steps.
    worker: int = 0  # Each has a clock of its own.
    opponents: dict[str, int] | None = None  # By behavior, the version of the opponent that a worker was sent.


class BehaviorCollectors:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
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

    def observe(self, team: Team, steps: Steps) -> Progress:
        collector, is_kept = self.by_team[team.number], team.number in self._learning
        before = collector.transitions
        episodes = collector.observe(steps)
        finished = collector.transitions - before
        games = collector.decided_games() if episodes and is_kept and self.opponent else []
        if not is_kept and collector.transitions >= self.chunk_steps:
            collector.discard()
        return Progress(team, collector.policy is self.policy, finished, episodes, games, collector.time)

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
