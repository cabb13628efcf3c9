"""Adds up one team's episodes, the same way for training and evaluation, and notices agents that have vanished."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

import numpy as np

from drillyard.envs.pool import GENERATION_SHIFT
from drillyard.specs import GOES_ON, TERMINATED, Steps

# Times are counted in reports of the team, so waiting for another team's turn takes none.
_OVERDUE, _GONE = 100, 20_000  # The least silence after which an agent may be dropped, and after which it is.
_MARGIN = 10  # Times the longest silence that an agent has come back from, or the largest group that has ended.
_FEWEST_SPARED = 32
_REMEMBERED = 1000  # Dropped agents, whose sums go on if they come back.
_TURNOVERS = 30  # A group that replaces its members so often without ending has no episodes of its own.


@dataclass(slots=True)
class Episode:
    """Of one agent, or of a group from its first member's start to its last one's end."""

    own_returns: list[float]  # One for each member.
    group_return: float
    length: int  # The longest of its members'.
    success: float  # NaN where the environment does not judge it.
    last_reward: float
    is_terminated: bool
    began: int = 0  # The team's times.
    ended: int = 0
    result: float = math.nan  # Between sides: 1 for a win, 0.5 for a draw and 0 for a loss.
    stake: float = 0.0  # How far apart the sides' rewards were, if one has won.

    @property
    def own_return(self) -> float:
        return sum(self.own_returns) / len(self.own_returns)

    @property
    def total(self) -> float:
        return self.own_return + self.group_return


@dataclass(slots=True, eq=False)
class OpenEpisode:
    """The agents that share an episode."""

    group: int
    first_agent: int
    began: int
    playing: dict[int, "_Member"] = field(default_factory=dict)  # By agent, eldest first.
    left: list["_Member"] = field(default_factory=list)
    most_playing: int = 0
    is_endless: bool = False  # Then each member's episode counts by itself.

    @property
    def eldest(self) -> "_Member":
        return next(iter(self.playing.values()))

    def so_far(self) -> Episode:
        return _episode([*self.left, *self.playing.values()], list(self.playing.values()))


@dataclass(slots=True, eq=False)
class _Member:
    game: OpenEpisode
    joined: int
    heard: int
    own_return: float = 0.0
    group_return: float = 0.0
    missed: float = 0.0  # What its group had earned before it joined.
    length: int = 0
    last_reward: float = 0.0
    last_group_reward: float = 0.0
    success: float = math.nan
    ending: int = GOES_ON


def _episode(members: list[_Member], last: list[_Member]) -> Episode:
    """Every member is told the group's reward, so it is read from one: the eldest of those who stayed to the end.

    `last` are those whose ends came in the last report, in its order. Some may have left before the group was paid.
    """
    paid = next((member.last_group_reward for member in reversed(last) if member.last_group_reward), 0)
    eldest = min((member for member in last if member.last_group_reward == paid), key=lambda member: member.joined)
    verdicts = [member.success for member in members if not math.isnan(member.success)]
    return Episode(
        [member.own_return for member in members],
        eldest.missed + eldest.group_return,
        max(member.length for member in members),
        fmean(verdicts) if verdicts else math.nan,
        sum(member.last_reward for member in last) / len(members) + paid,
        any(member.ending == TERMINATED for member in last),
        min(member.joined - (member.length < 1) for member in members),
        max(member.heard for member in last),
    )


class EpisodeChanges(NamedTuple):
    begun: list[OpenEpisode]
    ended: list[tuple[OpenEpisode, Episode]]
    vanished: list[int]  # Agents that are no longer waited for.


class EpisodeTracker:
    def __init__(self) -> None:
        self.time = 0
        self._members: dict[int, _Member] = {}
        self._dropped: dict[int, _Member] = {}
        self._groups: dict[int, OpenEpisode] = {}
        self._longest_silence = 1
        self._largest_report = 0
        self._largest_group = 0

    def observe(self, steps: Steps) -> EpisodeChanges:
        self.time += 1
        self._largest_report = max(self._largest_report, len(steps))
        changes = EpisodeChanges([], [], [])
        members = self._members
        now = self.time
        zeros = [0] * len(steps)
        agents, endings = steps.agents.tolist(), steps.endings.tolist()
        groups = zeros if steps.groups is None else steps.groups.tolist()
        shared = zeros if steps.group_rewards is None else steps.group_rewards.tolist()
        for row in [row for row, agent in enumerate(agents) if agent in self._dropped] if self._dropped else ():
            self._join(agents[row], groups[row], changes)
        for row in () if steps.walkovers is None else np.flatnonzero(steps.walkovers).tolist():
            member = self._join(agents[row], groups[row], changes)
            member.length, member.game.began = -1, min(member.game.began, now - 1)  # It ends with no decision.

        arrivals, leavers = [], dict[OpenEpisode, list[_Member]]()
        for row, reward in enumerate(steps.rewards.tolist()):
            if (known := members.get(agents[row])) is None:
                if not endings[row]:  # Unity also reports the end of an episode that never began.
                    arrivals.append((row, reward))
                continue
            known.own_return += reward
            known.group_return += shared[row]
            known.length += 1
            if now - known.heard > self._longest_silence:
                self._longest_silence = now - known.heard
            known.heard = now
            if endings[row]:
                known.ending, known.last_reward, known.last_group_reward = endings[row], reward, shared[row]
                known.success = math.nan if steps.successes is None else float(steps.successes[row])
                leavers.setdefault(known.game, []).append(self._leave(agents[row]))
        for game, last in leavers.items():
            self._settle(game, last, changes)
        for row, reward in arrivals:
            self._restart_if_deserted(groups[row], changes)
            member = self._join(agents[row], groups[row], changes)
            member.own_return = reward
            if member is member.game.eldest:  # Any other has it from the eldest.
                member.group_return = shared[row]
        if now % (_OVERDUE // 4) == 0:
            self._drop(self._vanished(), changes)
        return changes

    def plays_on(self, group: int, leaving: set[int]) -> bool:
        return group in self._groups and not self._groups[group].playing.keys() <= leaving

    def forget(self, generation: int | None = None) -> None:
        """Drops the open episodes of a worker that crashed or was reset, or of all workers."""
        for agent in [agent for agent in self._members if generation in (None, agent >> GENERATION_SHIFT)]:
            self._groups.pop(self._leave(agent).game.group, None)
        self._dropped = {
            a: member for a, member in self._dropped.items() if generation not in (None, a >> GENERATION_SHIFT)
        }

    def _join(self, agent: int, group: int, changes: EpisodeChanges) -> _Member:
        if (game := self._groups.get(group)) is None:
            changes.begun.append(game := OpenEpisode(group, agent, self.time))
            if group:
                self._groups[group] = game
        member = self._dropped.pop(agent, None)
        if member is None or group:  # In a group, what it earned before has been counted.
            member = _Member(game, self.time, member.heard if member else self.time)
        member.game = game
        if game.playing and not game.is_endless:
            member.missed = game.eldest.missed + game.eldest.group_return
        game.playing[agent] = self._members[agent] = member
        game.most_playing = max(game.most_playing, len(game.playing))
        return member

    def _leave(self, agent: int) -> _Member:
        member = self._members.pop(agent)
        member.game.left.append(member.game.playing.pop(agent))
        return member

    def _settle(self, game: OpenEpisode, last: list[_Member], changes: EpisodeChanges) -> None:
        """After `last` have left it."""
        if not game.playing:
            self._groups.pop(game.group, None)
            self._largest_group = max(self._largest_group, len(game.left))
        elif len(game.left) >= max(_TURNOVERS * game.most_playing, _MARGIN * self._largest_group):
            game.is_endless = True
        if game.is_endless:
            for member in game.left:
                member.missed = 0.0
            changes.ended.extend((game, _episode([member], [member])) for member in game.left if member.ending)
            game.left.clear()
        elif not game.playing and last:
            changes.ended.append((game, _episode(game.left, last)))

    def _restart_if_deserted(self, group: int, changes: EpisodeChanges) -> None:
        """A newcomer starts its group's next episode if every member has ended, or has broken off a steady pace."""
        if (game := self._groups.get(group)) and game.left:
            usual = 2 + _MARGIN * (self._longest_silence - 1)
            heard_by = min(self.time - usual, game.left[-1].heard)
            if all(member.length and member.heard < heard_by for member in game.playing.values()):
                self._drop(list(game.playing), changes)

    def _vanished(self) -> list[int]:
        """Silence alone proves little, since some agents decide rarely. But those do not grow in number."""
        usual = _MARGIN * self._longest_silence
        silences = ((self.time - member.heard, agent) for agent, member in self._members.items())
        overdue = sorted(each for each in silences if each[0] > max(_OVERDUE, usual))
        spared = max(_FEWEST_SPARED, self._largest_report)
        return [agent for rank, (silence, agent) in enumerate(overdue) if rank >= spared or silence > _GONE]

    def _drop(self, agents: Iterable[int], changes: EpisodeChanges) -> None:
        for agent in agents:
            changes.vanished.append(agent)
            member = self._dropped[agent] = self._leave(agent)
            ended = [each for each in member.game.left if each.ending]
            latest = max((each.heard for each in ended), default=0)
            self._settle(member.game, [each for each in ended if each.heard == latest], changes)
            if len(self._dropped) > _REMEMBERED:
                del self._dropped[next(iter(self._dropped))]
