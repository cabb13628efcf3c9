"""Tells from their rewards whether teams are rivals or partners, which their numbers do not say."""

from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np
from scipy import special

from drillyard.evaluation.scoring import Played

_DOUBT = 0.001  # For each of several looks at the same episodes.


def are_rivals(plays: Sequence[Played]) -> bool | None:
    """From plays of two sides with one policy on both. None if their rewards do not show it."""
    signs = {_dependence(pairs) for played in plays for pairs in _pairings(played)}
    return True if -1 in signs else False if 1 in signs else None


def cancels_out(played: Played) -> bool:
    """Whether in every game the agents won exactly what the others lost."""
    games = [
        [own + episode.group_return for episode in game for own in episode.own_returns]
        for game in zip(*played.episodes.values(), strict=False)
    ]
    return any(map(any, games)) and all(abs(sum(game)) <= 1e-5 * sum(map(abs, game)) for game in games)


def _pairings(played: Played) -> Iterator[np.ndarray]:
    """[games, 2]. No report says who played whom, so episodes are paired by their order, and by when they ended."""
    sides = sorted({team.number for team in played.episodes})
    in_order = [
        {team: [episode] for team, episode in zip(played.episodes, game, strict=True)}
        for game in zip(*played.episodes.values(), strict=False)
    ]
    for games in (in_order, played.together):
        pairs = [[[e for team, own in game.items() if team.number == s for e in own] for s in sides] for game in games]
        pairs = [pair for pair in pairs if len(pair) == 2 and all(pair)]
        if pairs:
            yield np.array([[fmean(episode.total for episode in side) for side in pair] for pair in pairs])
            yield np.array([[fmean(episode.last_reward for episode in side) for side in pair] for pair in pairs])


def _dependence(pairs: np.ndarray) -> int:
    """-1 if one side gains as the other loses, 1 if they gain together, and else 0."""
    first, second = pairs.T
    if first.any() and np.allclose(first, -second):
        return -1
    if len(pairs) < 4 or np.allclose(first, first[0]) or np.allclose(second, second[0]):
        return int(first.min() > 0 and np.allclose(first, second))  # Rivals too may pay alike for the time they take.
    correlation, half = np.corrcoef(first, second)[0, 1], len(pairs) / 2 - 1
    chance = special.betainc(half, half, (1 - abs(correlation)) / 2)  # One-sided, for Pearson's r without dependence.
    return int(np.sign(correlation)) if chance < _DOUBT else 0
