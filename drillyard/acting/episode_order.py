"""Puts ended episodes back into the order in which they began.

The first episodes to end are the short ones, which in most games are all wins or all losses. When an episode begins
says nothing about how it will go, so any stretch of that order is a fair sample, at any number of agents.
"""

import math
from collections import OrderedDict

from drillyard.acting.episodes import Episode, EpisodeChanges, OpenEpisode
from drillyard.envs.pool import GENERATION_SHIFT

_USUAL_LIMIT = 1100  # Decisions. Few games allow an episode more.
_OVERDUE = 3  # Times as long as any episode that has ended.
_MOST_WAITING = 20  # Ended episodes for each open one.


class EpisodeOrder:
    """An overdue episode counts as it stands, or an agent that is stuck would hold back all later scores."""

    def __init__(self) -> None:
        self._queue: OrderedDict[OpenEpisode, Episode | None] = OrderedDict()
        self._waiting = 0  # Those in the queue that have ended.
        self._longest = 0

    def __len__(self) -> int:
        return len(self._queue)

    def add(self, changes: EpisodeChanges) -> None:
        self._queue.update(dict.fromkeys(changes.begun))
        for game, episode in changes.ended:
            self._longest = max(self._longest, episode.ended - episode.began, 1)
            if game.is_endless:  # Its members' episodes count one by one, as they end.
                self._queue.pop(game, None)
                self._queue[game := OpenEpisode(0, game.first_agent, episode.began)] = None
            if game in self._queue:
                self._queue[game] = episode
                self._waiting += 1

    def release(self, now: int, needs_result: bool = False) -> list[Episode]:
        """Those whose turn has come. With `needs_result`, an episode also waits for the other side's."""
        released = []
        while self._queue:
            game, episode = next(iter(self._queue.items()))
            is_pending = needs_result and math.isnan(episode.result) if episode else bool(game.playing)
            if is_pending and not self._is_overdue(now - game.began):
                break
            del self._queue[game]
            if episode:
                self._waiting -= 1
                released.append(episode)
            elif game.playing and game.eldest.heard > (game.began + now) / 2:  # Otherwise it has vanished.
                released.append(game.so_far())
        return released

    def forget(self, generation: int | None) -> None:
        """With a game's open episodes go those that wait behind them, which would be the short ones only."""
        kept = (
            each for each in self._queue.items() if generation not in (None, each[0].first_agent >> GENERATION_SHIFT)
        )
        self._queue = OrderedDict(kept)
        self._waiting = sum(episode is not None for episode in self._queue.values())

    def _is_overdue(self, age: int) -> bool:
        is_rare = self._waiting >= _MOST_WAITING * (len(self._queue) - self._waiting)
        return 0 < _OVERDUE * self._longest < age and (is_rare or age > _USUAL_LIMIT)
