"""Tells from their rewards whether teams are rivals or partners, which their numbers do not say."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import stats

from drillyard.acting.episodes import Episode
from drillyard.evaluation.scoring import TeamEpisodes
from drillyard.specs import Team

_SIGNIFICANCE = 0.001  # One-sided, for each of several looks at the same episodes.


def are_rivals(plays: Sequence[TeamEpisodes]) -> bool | None:
    """From plays of two sides with one policy on both. None if their rewards do not show it."""
    signs = {_dependence(pairs) for played in plays for pairs in _paired_scores(played)}
    if signs <= {0}:
        return None
    return -1 in signs


def cancels_out(played: TeamEpisodes) -> bool:
    """Whether in every game the agents won exactly what the others lost."""
    games = [
        [own + episode.group_return for episode in game for own in episode.own_returns]
        for game in zip(*played.episodes.values(), strict=False)
    ]
    return any(map(any, games)) and all(abs(sum(game)) <= 1e-5 * sum(map(abs, game)) for game in games)


def _paired_scores(played: TeamEpisodes) -> Iterator[np.ndarray]:
    """[games, 2 sides], of returns and of last rewards.

    No environment says who played whom, so episodes are paired by their order, and again by when they ended.
    """
    sides = sorted({team.number for team in played.episodes})
    in_order = [
        {team: [episode] for team, episode in zip(played.episodes, game, strict=True)}
        for game in zip(*played.episodes.values(), strict=False)
    ]
    for games in (in_order, played.together):
        contested = [game for game in games if len({team.number for team in game}) == len(sides) == 2]
        if contested:
            scores = np.array([[_side_scores(game, side) for side in sides] for game in contested])
            yield from np.moveaxis(scores, -1, 0)


def _side_scores(game: dict[Team, list[Episode]], side: int) -> np.ndarray:
    """The mean return and the mean last reward."""
    episodes = [episode for team in game if team.number == side for episode in game[team]]
    return np.mean([(episode.total, episode.last_reward) for episode in episodes], axis=0)


def _dependence(pairs: np.ndarray) -> int:
    """-1 if one side gains as the other loses, 1 if they gain together, and else 0."""
    first, second = pairs.T
    if first.any() and np.allclose(first, -second):
        return -1
    if len(pairs) < 4 or np.allclose(first, first[0]) or np.allclose(second, second[0]):
        return int(first.min() > 0 and np.allclose(first, second))  # Rivals too may pay alike for the time they take.
    correlation, p_value = stats.pearsonr(first, second)
    return int(np.sign(correlation)) if p_value / 2 < _SIGNIFICANCE else 0
