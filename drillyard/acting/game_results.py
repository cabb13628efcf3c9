"""Who won a game, found by comparing the sides' episodes. No reward says that alone: a loss may pay 0, a draw less."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence

from drillyard.acting.episodes import Episode
from drillyard.specs import Team

WIN, DRAW, LOSS = 1.0, 0.5, 0.0
_DECISIVE = 3  # A last reward settles the game if it is worth so many of its other steps.
_ROUNDING = 1e-4
_MOST_WAITING = 10_000


class GameResults:
    """Sets the `result` of ended episodes, as soon as another side has ended one too."""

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
                episode.result = result_of(episode, rivals[(2 * rank + 1) * len(rivals) // (2 * len(own))])
        self._waiting.clear()


def result_of(own: Episode, rival: Episode) -> float:
    """By the last rewards if they ended the game, and otherwise by the totals, but for the cost of any extra moves."""
    pays = _pay_per_step(own), _pay_per_step(rival)
    rounding = _ROUNDING * max(abs(own.total), abs(rival.total))
    lead, margin = own.last_reward - rival.last_reward, _DECISIVE * max(map(abs, pays)) + rounding
    if not (own.is_terminated or rival.is_terminated) or abs(lead) <= margin:
        lead, margin = own.total - rival.total, max(-max(pays), 0) * (abs(own.length - rival.length) + 0.5) + rounding
    return DRAW if abs(lead) <= margin else WIN if lead > 0 else LOSS


def _pay_per_step(episode: Episode) -> float:
    return (episode.total - episode.last_reward) / max(episode.length - 1, 1)


def _standing(episode: Episode) -> tuple[float, float]:
    is_decided = episode.is_terminated and abs(episode.last_reward) > _DECISIVE * abs(_pay_per_step(episode))
    return episode.last_reward * is_decided, episode.total
