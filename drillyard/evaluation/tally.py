"""Counts episodes so that short ones are not favoured.

Taking the first episodes to end would take mostly those of the agents that fail fast. Here each agent has a seat, and
each seat gives the same number of episodes, its first ones, however long they take. An agent with a new id takes the
seat of one that has left. A group has one seat and plays one episode, since its members' scores are not independent.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from itertools import zip_longest

import numpy as np

from drillyard.acting.episodes import Episode, EpisodeTracker, Game
from drillyard.specs import Steps

LONGEST_EPISODE = 50_000  # Decisions. Without a limit from the user, a longer episode is taken to be endless.
_ROUNDS_PER_DECISION = 10  # An agent that decides more rarely is given up on by the rounds that have passed.
# A seat counts as gone once it has stood empty while every seat could have played this many episodes.
_PATIENCE = 50


@dataclass(eq=False)
class _Seat:
    owner: Hashable = None
    game: Game | None = None
    episodes: list[Episode] = field(default_factory=list)
    emptied_at: int = 0
    is_cut: bool = False  # Its game has been scored at the limit, and plays on.


class Tally:
    """Of one team. An episode is scored once it has `limit` decisions, and the seat then waits for its next."""

    def __init__(self, wanted: int, limit: int | None = None) -> None:
        self._wanted, self._limit = wanted, limit
        self._tracker = EpisodeTracker()
        self._seats: list[_Seat] = []
        self._by_owner: dict[Hashable, _Seat] = {}
        self._by_game: dict[Game, _Seat] = {}
        self._finished = self._rounds = self._advanced_at = 0
        self.is_complete = False
        self.needs_reset = False  # Every seat that owes episodes is stuck in one that was cut.
        self.has_given_up = False  # On an episode that seems endless, or on agents that have stopped coming.

    @property
    def episodes(self) -> list[Episode]:
        """Every seat's first, then every seat's second, so that any leading part is a fair sample too."""
        rounds = zip_longest(*(seat.episodes[:quota] for seat, quota in self._quotas()))
        return [episode for each in rounds for episode in each if episode is not None]

    def observe(self, steps: Steps, success: float | None = None) -> list[Episode]:
        """Gives the episodes that end now. `success` stands for them, where the steps do not judge them."""
        if success is not None and steps.successes is None:
            steps = replace(steps, successes=np.full(len(steps), success))
        begun, ended, vanished = self._tracker.observe(steps)
        walkovers = [(game, episode) for game, episode in ended if game not in self._by_game]
        self._score([(game, episode) for game, episode in ended if game in self._by_game])
        if ended or vanished:
            self._vacate()
        # In the order of their ids, since the rows' order would give walkovers the first seats.
        for game in sorted(begun, key=lambda game: (_owner(game) not in self._by_owner, game.founder)):
            self._seat(game)
        if walkovers:
            self._score(walkovers)
            self._vacate()
        limit = self._limit or LONGEST_EPISODE
        overlong = [s for game, s in self._by_game.items() if game.playing and game.eldest.length >= limit]
        if self._cut(overlong) or begun or ended or vanished:
            self._review()
        return [episode for _, episode in ended]

    def count_round(self) -> None:
        """Call for each report, also those without this team, so that no wait is without end."""
        self._rounds += 1
        patience = max(self._limit or 0, LONGEST_EPISODE) * (_ROUNDS_PER_DECISION if self._by_game else 1)
        if not self.is_complete and self._rounds - self._advanced_at > patience:
            self._cut(list(self._by_game.values()))
            self.is_complete = self.has_given_up = True

    def abandon(self, life: int) -> None:
        """Drops the open episodes of a worker that crashed or was reset."""
        self._tracker.forget(life)
        self._vacate()
        self.needs_reset = False

    def _review(self) -> None:
        owing = [seat for seat, quota in self._quotas() if len(seat.episodes) < quota]
        is_stuck = bool(self._finished) and all(seat.is_cut for seat in owing)
        self.is_complete = is_stuck and not (owing and self._limit)
        self.needs_reset = is_stuck and not self.is_complete

    def _cut(self, seats: list[_Seat]) -> bool:
        """Says whether it cut any."""
        if not (seats := [seat for seat in seats if not seat.is_cut]):
            return False
        quotas = dict(self._quotas())
        for seat in seats:
            assert seat.game is not None
            self.has_given_up |= self._limit is None and len(seat.episodes) < quotas[seat]
            self._score([(seat.game, seat.game.so_far())])
            seat.is_cut = True
        return True

    def _score(self, ended: list[tuple[Game, Episode]]) -> None:
        for game, episode in ended:
            if not (seat := self._by_game[game]).is_cut:
                self._finished += 1
                if len(seat.episodes) < self._wanted:
                    seat.episodes.append(episode)
                    self._advanced_at = self._rounds

    def _vacate(self) -> None:
        for game in [game for game in self._by_game if not game.playing]:
            seat = self._by_game.pop(game)
            seat.game, seat.is_cut, seat.emptied_at = None, False, self._finished

    def _seat(self, game: Game) -> None:
        if (seat := self._by_owner.get(_owner(game))) is None or seat.game:
            free = (each for each in self._seats if each.game is None)
            if (seat := min(free, key=lambda each: len(each.episodes), default=None)) is None:
                self._seats.append(seat := _Seat())
            self._by_owner.pop(seat.owner, None)
            seat.owner, self._by_owner[_owner(game)] = _owner(game), seat
        seat.game, self._by_game[game] = game, seat

    def _quotas(self) -> Iterator[tuple[_Seat, int]]:
        longest_wait = _PATIENCE * len(self._seats)
        seats = [seat for seat in self._seats if seat.game or self._finished - seat.emptied_at <= longest_wait]
        return ((seat, (self._wanted + len(seats) - 1 - index) // len(seats)) for index, seat in enumerate(seats))


def _owner(game: Game) -> Hashable:
    return ("group", game.group) if game.group else game.founder
