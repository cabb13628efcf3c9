"""One behavior's teams in one pool: which policy each acts with, and whose experience is kept."""

from typing import NamedTuple

import numpy as np

from drillyard.acting.collector import Collector, Episodes
from drillyard.acting.policy import Policy
from drillyard.envs.pool import EnvPool, StepResult
from drillyard.experience.chunk import Chunk, record_layout, row_bytes
from drillyard.specs import Actions, BehaviorSpec, Runtime, Steps, Team

_CHUNK_STEPS, _CHUNK_BYTES = 1024, 8_000_000


def chunk_steps(spec: BehaviorSpec) -> int:
    """Collectors hand over their records before they hold more than this."""
    return int(np.clip(_CHUNK_BYTES // row_bytes(record_layout(spec, 0)), 1, _CHUNK_STEPS))


class Arrival(NamedTuple):
    """A team as its first report shows it."""

    team: Team
    spec: BehaviorSpec
    runtime: Runtime
    steps: Steps
    agents: int  # Of this team, once every player has reported.

    @staticmethod
    def of(team: Team, report: StepResult, pool: EnvPool) -> "Arrival":
        steps = report.steps[team]
        return Arrival(team, pool.specs[team.behavior], pool.runtime, steps, round(len(steps) / pool.share_reported))


class Progress(NamedTuple):
    """What one report of one team has brought."""

    team: Team
    is_learning: bool
    finished: int  # Transitions.
    episodes: Episodes | None
    games: list[tuple[int, float]]  # In self-play: when each game that it has decided began, and its result.
    time: int


class Troupe:
    def __init__(self, policy: Policy, opponent: Policy | None) -> None:
        """`opponent` acts for the teams that are not learning, in self-play."""
        self.policy, self.opponent = policy, opponent
        self.collectors: dict[int, Collector] = {}  # By team number.
        self._learning: dict[int, Collector] = {}
        self._chunk_steps = chunk_steps(policy.actor.spec)

    @property
    def waiting(self) -> int:
        """The transitions that `flush` would give."""
        return sum(collector.transitions for collector in self._learning.values())

    def add(self, team: int, source: int) -> None:
        self.collectors[team] = self._learning[team] = Collector(self.policy, source)

    def assign(self, learning_team: int | None) -> list[Chunk]:
        """For self-play. Open episodes are dropped, since another policy would finish them. Gives the last chunks."""
        if self.opponent is None:
            return []
        self.forget(None)
        chunks, self._learning = self.flush(), {}
        for team in self.collectors:
            self.cast(team, is_learning=team == learning_team)
        return chunks

    def cast(self, team: int, is_learning: bool) -> None:
        collector = self.collectors[team]
        collector.discard()
        collector.policy = self.opponent if self.opponent and not is_learning else self.policy
        if collector.policy is self.policy:
            self._learning[team] = collector
        else:
            self._learning.pop(team, None)

    def retire(self) -> None:
        """Its teams go on acting, and nothing more is kept."""
        self._learning = {}

    def observe(self, team: Team, steps: Steps) -> Progress:
        collector, is_learning = self.collectors[team.number], team.number in self._learning
        before = collector.transitions
        episodes = collector.observe(steps)
        finished = collector.transitions - before
        games = collector.decided_games() if episodes and is_learning and self.opponent else []
        if not is_learning and collector.transitions >= self._chunk_steps:
            collector.discard()
        return Progress(team, collector.policy is self.policy, finished, episodes, games, collector.time)

    def forget(self, life: int | None) -> None:
        for collector in self.collectors.values():
            collector.forget(life)

    def flush(self) -> list[Chunk]:
        return [collector.flush() for collector in self._learning.values()]


class Company(dict[str, Troupe]):
    """The troupes of all behaviors in one pool."""

    def strangers_in(self, report: StepResult) -> list[Team]:
        teams = (t for t in report.steps if t.behavior not in self or t.number not in self[t.behavior].collectors)
        return sorted(teams, key=lambda team: team.number)

    def observe(self, report: StepResult) -> list[Progress]:
        for life in report.ended_generations:
            for troupe in self.values():
                troupe.forget(life)
        by_number = sorted(report.steps.items(), key=lambda item: item[0].number)
        return [self[team.behavior].observe(team, steps) for team, steps in by_number]

    def act(self, report: StepResult) -> dict[Team, Actions]:
        decided = ((team, self[team.behavior].collectors[team.number].act()) for team in report.steps)
        return {team: actions for team, actions in decided if actions is not None}
