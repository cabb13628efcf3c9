"""Counts episodes so that short ones are not favoured.

Taking the first episodes to end would take mostly those of the agents that fail fast. Here each agent has a slot, and
each slot gives the same number of episodes, its first ones, however long they take. An agent with a new id takes the
slot of one that has left. A group has one slot and plays one episode, since its members' scores are not independent.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from itertools import zip_longest

import numpy as np

from drillyard.acting.episodes import Episode, EpisodeTracker, OpenEpisode
from drillyard.specs import Steps

LONGEST_EPISODE = 50_000  # Decisions. Without a limit from the user, a longer episode is taken to be endless.
_STEPS_PER_DECISION = 10  # An agent that decides more rarely is given up on by the steps that have passed.
# A slot counts as gone once it has stood empty while every slot could have played this many episodes.
_PATIENCE = 50


@dataclass(eq=False)
class _EpisodeSlot:
    owner: Hashable = None
    game: OpenEpisode | None = None
    episodes: list[Episode] = field(default_factory=list)
    emptied_at: int = 0
    is_cut: bool = False  # Its game has been scored at the limit, and plays on.


class Tally:
    """Of one team. An episode is scored once it has `limit` decisions, and the slot then waits for its next."""

    def __init__(self, wanted: int, limit: int | None = None) -> None:
        self._wanted, self._limit = wanted, limit
        self._tracker = EpisodeTracker()
        self._slots: list[_EpisodeSlot] = []
        self._by_owner: dict[Hashable, _EpisodeSlot] = {}
        self._by_game: dict[OpenEpisode, _EpisodeSlot] = {}
        self._finished = 0
        self._steps = 0
        self._last_scored_step = 0
        self.is_complete = False
        self.needs_reset = False  # Every slot that owes episodes is stuck in one that was cut.
        self.has_given_up = False  # On an episode that seems endless, or on agents that have stopped coming.

    @property
    def episodes(self) -> list[Episode]:
        """Every slot's first, then every slot's second, so that any leading part is a fair sample too."""
        rounds = zip_longest(*(slot.episodes[:quota] for slot, quota in self._quotas()))
        return [episode for each in rounds for episode in each if episode is not None]

    def observe(self, steps: Steps, success: float | None = None) -> list[Episode]:
        """Gives the episodes that end now. `success` stands for them, where the steps do not judge them."""
        if success is not None and steps.successes is None:
            steps = replace(steps, successes=np.full(len(steps), success))
        begun, ended, vanished = self._tracker.observe(steps)
        walkovers = [(game, episode) for game, episode in ended if game not in self._by_game]
        self._score([(game, episode) for game, episode in ended if game in self._by_game])
        if ended or vanished:
            self._release_ended()
        # In the order of their ids, since the rows' order would give walkovers the first slots.
        for game in sorted(begun, key=lambda game: (_owner(game) not in self._by_owner, game.first_agent)):
            self._assign(game)
        if walkovers:
            self._score(walkovers)
            self._release_ended()
        limit = self._limit or LONGEST_EPISODE
        overlong = [s for game, s in self._by_game.items() if game.playing and game.eldest.length >= limit]
        if self._cut(overlong) or begun or ended or vanished:
            self._update_status()
        return [episode for _, episode in ended]

    def count_step(self) -> None:
        """Call for each step of the pool, also those without this team, so that no wait is without end."""
        self._steps += 1
        patience = max(self._limit or 0, LONGEST_EPISODE) * (_STEPS_PER_DECISION if self._by_game else 1)
        if not self.is_complete and self._steps - self._last_scored_step > patience:
            self._cut(list(self._by_game.values()))
            self.is_complete = self.has_given_up = True

    def abandon(self, generation: int) -> None:
        """Drops the open episodes of a worker that crashed or was reset."""
        self._tracker.forget(generation)
        self._release_ended()
        self.needs_reset = False

    def _update_status(self) -> None:
        incomplete = [slot for slot, quota in self._quotas() if len(slot.episodes) < quota]
        is_stuck = bool(self._finished) and all(slot.is_cut for slot in incomplete)
        self.is_complete = is_stuck and not (incomplete and self._limit)
        self.needs_reset = is_stuck and not self.is_complete

    def _cut(self, slots: list[_EpisodeSlot]) -> bool:
        """Says whether it cut any."""
        if not (slots := [slot for slot in slots if not slot.is_cut]):
            return False
        quotas = dict(self._quotas())
        for slot in slots:
            assert slot.game is not None
            self.has_given_up |= self._limit is None and len(slot.episodes) < quotas[slot]
            self._score([(slot.game, slot.game.so_far())])
            slot.is_cut = True
        return True

    def _score(self, ended: list[tuple[OpenEpisode, Episode]]) -> None:
        for game, episode in ended:
            if not (slot := self._by_game[game]).is_cut:
                self._finished += 1
                if len(slot.episodes) < self._wanted:
                    slot.episodes.append(episode)
                    self._last_scored_step = self._steps

    def _release_ended(self) -> None:
        for game in [game for game in self._by_game if not game.playing]:
            slot = self._by_game.pop(game)
            slot.game = None
            slot.is_cut = False
            slot.emptied_at = self._finished

    def _assign(self, game: OpenEpisode) -> None:
        if (slot := self._by_owner.get(_owner(game))) is None or slot.game:
            free = (each for each in self._slots if each.game is None)
            slot = min(free, key=lambda each: len(each.episodes), default=None)
            if slot is None:
                slot = _EpisodeSlot()
                self._slots.append(slot)
            self._by_owner.pop(slot.owner, None)
            slot.owner = _owner(game)
            self._by_owner[slot.owner] = slot
        slot.game = game
        self._by_game[game] = slot

    def _quotas(self) -> Iterator[tuple[_EpisodeSlot, int]]:
        longest_wait = _PATIENCE * len(self._slots)
        slots = [slot for slot in self._slots if slot.game or self._finished - slot.emptied_at <= longest_wait]
        return ((slot, (self._wanted + len(slots) - 1 - index) // len(slots)) for index, slot in enumerate(slots))


def _owner(game: OpenEpisode) -> Hashable:
    return ("group", game.group) if game.group else game.first_agent
