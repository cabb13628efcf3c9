"""Who won a game, found by comparing the sides' episodes. No reward says that alone: a loss may pay 0, a draw less."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from drillyard.acting.episodes import Episode
from drillyard.specs import Team

WIN, DRAW, LOSS = 1.0, 0.5, 0.0
_DECISIVE = 3  # A last reward settles the game if it is worth so many of its other steps.
_ROUNDING = 1e-4
_MOST_WAITING = 10_000
_PAIRS_TO_TELL, _OPPOSED = 40, -0.6  # Chance gives such a correlation in one of 50,000 samples.


class GameResults:
    """Sets the `result` and `stake` of ended episodes, as soon as another side has ended one too."""

    def __init__(self) -> None:
        self._waiting: dict[int, deque[Episode]] = defaultdict(lambda: deque(maxlen=_MOST_WAITING))  # By side.

    def add(self, ended: Mapping[Team, Sequence[Episode]]) -> None:
        """No game says who played whom. Of games that end together, one side's best has met the other's worst."""
        for team, episodes in ended.items():
            if episodes:
                self._waiting[team.number].extend(episodes)
        if len(self._waiting) < 2:
            return
        for side, own in self._waiting.items():
            others = (episode for number, each in self._waiting.items() if number != side for episode in each)
            rivals = sorted(others, key=_standing, reverse=True)
            for rank, episode in enumerate(sorted(own, key=_standing)):
                lead = _lead(episode, rivals[(2 * rank + 1) * len(rivals) // (2 * len(own))])
                episode.result, episode.stake = WIN if lead > 0 else LOSS if lead else DRAW, abs(lead)
        self._waiting.clear()


class Rivalry:
    """Whether two sides play against each other. Team numbers do not say, since helpers may have different ones."""

    def __init__(self) -> None:
        self.is_shown = False
        self._ended: dict[int, list[Episode]] = defaultdict(list)  # In this step, by side.
        self._pairs: list[list[float]] = []  # Of each side, the mean last reward and the mean total.

    def add(self, team: Team, ended: Sequence[Episode]) -> None:
        self._ended[team.number] += ended

    def end_step(self) -> None:
        sides = [own for _, own in sorted(self._ended.items())]
        self._ended.clear()
        if len(sides) == 2 and not self.is_shown:
            self._pairs.append(
                [fmean(getattr(e, key) for e in own) for key in ("last_reward", "total") for own in sides]
            )
        if len(self._pairs) >= _PAIRS_TO_TELL:
            scores, self._pairs = np.array(self._pairs), []
            centred = scores - scores.mean(0)
            sizes = np.linalg.norm(centred, axis=0) + _ROUNDING * np.abs(scores).max(0)
            products = (centred[:, ::2] * centred[:, 1::2]).sum(0)
            self.is_shown = bool((products < _OPPOSED * sizes[::2] * sizes[1::2]).any())


def _lead(own: Episode, rival: Episode) -> float:
    """By the last rewards if they ended the game, and otherwise by the totals, but for the cost of any extra moves.

    A draw is 0.
    """
    pays = _pay_per_step(own), _pay_per_step(rival)
    rounding = _ROUNDING * max(abs(own.total), abs(rival.total))
    lead, margin = own.last_reward - rival.last_reward, _DECISIVE * max(map(abs, pays)) + rounding
    if not (own.is_terminated or rival.is_terminated) or abs(lead) <= margin:
        lead, margin = own.total - rival.total, max(-max(pays), 0) * (abs(own.length - rival.length) + 0.5) + rounding
    return lead if abs(lead) > margin else 0.0


def _pay_per_step(episode: Episode) -> float:
    return (episode.total - episode.last_reward) / max(episode.length - 1, 1)


def _standing(episode: Episode) -> tuple[float, float]:
    is_decided = episode.is_terminated and abs(episode.last_reward) > _DECISIVE * abs(_pay_per_step(episode))
    return episode.last_reward * is_decided, episode.total
