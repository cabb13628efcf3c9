"""Counts episodes so that short ones are not favoured.

Taking the first episodes to end would take mostly those of the agents that fail fast. Here each agent has a seat, and
each seat gives the same number of episodes, its first ones, however long they take. An agent with a new id takes the
seat of one that has left. A group has one seat and plays one episode, since its members' scores are not independent.
"""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from statistics import fmean

import numpy as np

from drillyard.envs.pool import LIFE_SHIFT
from drillyard.specs import Steps

# A seat counts as gone once it has stood empty while every seat could have played this many episodes.
_PATIENCE = 50


@dataclass
class Episode:
    own_return: float = 0.0  # For a group, the mean over its members.
    group_return: float = 0.0  # For a group, that of the member who lasted longest.
    length: int = 0
    success: float | None = None
    last_reward: float = 0.0  # Its sign says who won a match, as it does for Elo.

    @property
    def total(self) -> float:
        return self.own_return + self.group_return


@dataclass(eq=False)
class _Seat:
    owner: Hashable = None
    playing: dict[int, Episode] = field(default_factory=dict)  # By agent.
    left: dict[int, Episode] = field(default_factory=dict)  # Members that have ended while their group plays on.
    episodes: list[Episode] = field(default_factory=list)
    emptied_at: int = 0


class Tally:
    """Of one team."""

    def __init__(self, wanted: int) -> None:
        self._wanted = wanted
        self._seats: list[_Seat] = []
        self._by_owner: dict[Hashable, _Seat] = {}
        self._by_agent: dict[int, _Seat] = {}
        self._finished = 0
        self.is_complete = False

    @property
    def episodes(self) -> list[Episode]:
        """Every seat's first, then every seat's second, so that any leading part is a fair sample too."""
        rounds = zip_longest(*(seat.episodes[:quota] for seat, quota in self._quotas()))
        return [episode for each in rounds for episode in each if episode is not None]

    def observe(self, steps: Steps, success: float = math.nan) -> None:
        """`success` stands for the episodes that end now, where the steps do not judge them."""
        nothing, before, arrivals = np.zeros(len(steps)), self._finished, []
        groups, shared = (nothing, nothing) if steps.groups is None else (steps.groups, steps.group_rewards)
        successes = nothing + success if steps.successes is None else steps.successes
        columns = steps.agents, steps.rewards, shared, steps.endings, groups, successes
        for agent, reward, group_reward, ending, group, verdict in zip(*map(np.ndarray.tolist, columns), strict=True):  # type: ignore[arg-type]
            if (seat := self._by_agent.get(agent)) is None:
                arrivals += [] if ending else [(("group", group) if group else agent, agent)]
                continue
            episode = seat.playing[agent]
            episode.own_return += reward
            episode.group_return += group_reward
            episode.length += 1
            if ending:
                episode.success = None if math.isnan(verdict) else verdict
                episode.last_reward = reward + group_reward
                seat.left[agent] = self._by_agent.pop(agent).playing.pop(agent)
                if not seat.playing:
                    self._close(seat)
        for owner, agent in sorted(arrivals, key=lambda arrival: arrival[0] not in self._by_owner):
            self._seat(owner, agent)
        if self._finished > before or arrivals:
            self.is_complete = bool(self._finished) and all(len(seat.episodes) >= n for seat, n in self._quotas())

    def abandon(self, life: int) -> None:
        """Drops the open episodes of a worker that crashed."""
        for agent in [agent for agent in self._by_agent if agent >> LIFE_SHIFT == life]:
            seat = self._by_agent.pop(agent)
            seat.playing, seat.left, seat.emptied_at = {}, {}, self._finished

    def _seat(self, owner: Hashable, agent: int) -> None:
        if (seat := self._by_owner.get(owner)) is None:
            seat = min(
                (each for each in self._seats if not each.playing), key=lambda each: len(each.episodes), default=None
            )
            if seat is None:
                self._seats.append(seat := _Seat())
            self._by_owner.pop(seat.owner, None)
            seat.owner, self._by_owner[owner] = owner, seat
        elif agent in seat.left:  # Where members respawn, a group is never empty.
            self._close(seat)
        seat.playing[agent], self._by_agent[agent] = Episode(), seat

    def _close(self, seat: _Seat) -> None:
        members, seat.left = list(seat.left.values()), {}
        last = max(reversed(members), key=lambda member: member.length)
        seat.episodes.append(replace(last, own_return=fmean(each.own_return for each in members)))
        self._finished += 1
        seat.emptied_at = self._finished

    def _quotas(self) -> Iterator[tuple[_Seat, int]]:
        longest_wait = _PATIENCE * len(self._seats)
        seats = [seat for seat in self._seats if seat.playing or self._finished - seat.emptied_at <= longest_wait]
        return ((seat, (self._wanted + len(seats) - 1 - index) // len(seats)) for index, seat in enumerate(seats))
