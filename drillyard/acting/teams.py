"""Who plays each episode of a behavior's teams, and whose experience is kept.

In self-play an opponent is given whole episodes, as they begin. So each result is that of one opponent, and a change of
opponent or of side breaks off no game.
"""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from drillyard.acting.collector import Collector, Progress, Seat, chunk_steps
from drillyard.acting.episodes import Episode
from drillyard.acting.policy import Backend, Policy
from drillyard.experience.chunk import Chunk
from drillyard.specs import Actions, Stat, Steps, Team


class Lineup(NamedTuple):
    """How a behavior plays the new episodes of every team but `seat.against`, which is the learning one."""

    seat: Seat
    backend: Backend  # The opponent that the seat names.
    share: float  # Its chance of getting them. The others go to the current policy,
    both_sides: bool  # which is learned from there only with this.
    deterministic: bool = False  # Whether the opponent takes its likeliest actions.


class TeamCollectors:
    """One team's collectors: the learning policy's, and one for each opponent that has episodes under way."""

    def __init__(self, policy: Policy, stream: int) -> None:
        self.own = Collector(policy, stream)
        self.by_seat: dict[Seat | None, Collector] = {None: self.own}
        self._deciding: dict[Collector, np.ndarray] = {}  # Each one's places among the team's actions.

    def split(self, steps: Steps, lineup: Lineup | None) -> list[tuple[Seat | None, Collector, Steps]]:
        """Each collector with its rows. Episodes that begin together get the same player, since they may be a team."""
        self.by_seat = {seat: each for seat, each in self.by_seat.items() if seat is None or not each.is_idle}
        self._deciding = {}
        if lineup is None and len(self.by_seat) == 1:
            return [(None, self.own, steps)]
        players = np.full(len(steps), -1)
        for index, collector in enumerate(self.by_seat.values()):
            players[collector.continued_rows(steps)] = index
        if (is_new := players < 0).any():
            seat = self._seat(lineup) if lineup else None
            players[is_new] = list(self.by_seat).index(seat)
        if not players.any() and len(self.by_seat) == 1:
            return [(None, self.own, steps)]
        parts = []
        for index, (seat, collector) in enumerate(self.by_seat.items()):
            is_own = players == index
            self._deciding[collector] = np.flatnonzero(is_own[steps.ended :])
            parts.append((seat, collector, steps.take(is_own)))
        return parts

    def act(self) -> Actions | None:
        if not self._deciding:
            return self.own.act()
        parts = [(rows, actions) for collector, rows in self._deciding.items() if (actions := collector.act())]
        if not parts:
            return None
        order = np.concatenate([rows for rows, _ in parts]).argsort()
        return Actions(*(np.concatenate(column)[order] for column in zip(*(each for _, each in parts), strict=True)))

    def _seat(self, lineup: Lineup) -> Seat | None:
        learner, seat = self.own.policy, lineup.seat
        backend = lineup.backend
        if learner.rng.random() >= lineup.share:
            if lineup.both_sides:
                return None
            seat, backend = Seat(seat.against), learner.backend
        if seat not in self.by_seat:
            self.by_seat[seat] = Collector(Policy(backend, learner.rng, lineup.deterministic), 0, learner.backend.spec)
        return seat


class BehaviorCollectors:
    """One behavior's collectors in one pool."""

    def __init__(self, policy: Policy, success_statistic: str | None = None) -> None:
        self.policy = policy
        self._success_statistic = success_statistic
        self.by_team: dict[int, TeamCollectors] = {}
        self.chunk_steps = chunk_steps(policy.backend.spec)
        self._learning: list[Collector] = []

    @property
    def waiting(self) -> int:
        """The transitions that the learning policy has finished since the last `take`."""
        return sum(collector.transitions for collector in self._learning)

    def add(self, team: int, stream: int) -> None:
        self.by_team[team] = TeamCollectors(self.policy, stream)
        self._learning.append(self.by_team[team].own)

    def renew(self) -> None:
        """Drops all that was collected, for a policy that records other columns."""
        for team in self.by_team.values():
            team.own.restart(self.policy)

    def observe(
        self, team: Team, steps: Steps, stats: Sequence[Stat], lineup: Lineup | None
    ) -> list[tuple[Progress, Collector]]:
        """For each player. `scored` is left out, since it may have to wait for the other side's episodes."""
        lineup = None if lineup and lineup.seat.against == team.number else lineup
        observed = []
        for seat, collector, own in self.by_team[team.number].split(steps, lineup):
            before = collector.transitions
            ended = collector.observe(own)
            finished = collector.transitions - before
            if collector.transitions >= self.chunk_steps and collector not in self._learning:
                collector.discard()
            progress = Progress(team, seat, finished, collector.time, ended, (), collector.has_begun)
            observed.append((progress._replace(has_groups=steps.groups is not None), collector))
        all_ended = [episode for progress, _ in observed for episode in progress.ended]
        if successes := _judge(all_ended, stats, self._success_statistic):
            observed[0] = observed[0][0]._replace(successes=successes), observed[0][1]
        return observed

    def take(self, flush: bool) -> list[Chunk]:
        return [collector.flush() for collector in self._learning] if flush else []

    def retire(self) -> None:
        """Its teams go on acting, and nothing more is kept."""
        self._learning = []

    def forget(self, generation: int | None) -> None:
        for team in self.by_team.values():
            for collector in team.by_seat.values():
                collector.forget(generation)


def _judge(ended: Sequence[Episode], stats: Sequence[Stat], named: str | None) -> list[float]:
    """Gives the success statistic to the episodes that end along with it, or returns its values if none does.

    It does not say whose it is, so the highest values go to the highest totals. A named one beats the game's own flag.
    """
    values = sorted(stat.value for stat in stats if stat.is_success(named) and math.isfinite(stat.value))
    for rank, episode in enumerate(sorted(ended, key=lambda each: each.total) if values or named else ()):
        episode.success = values[rank] if len(values) == len(ended) else fmean(values or [math.nan])
    return [] if ended else values
