"""How strong a self-playing behavior was at each step of its training, fitted to all of its games.

    result - 1/2 = strength(learner's step) - strength(opponent's step) + the side's advantage + noise

It is a linear regression, so a gain in strength comes with a standard error. A running Elo has none: it is a random
walk even where a coin decides the games. Strength is linear between knots, and a rival behavior has a curve of its own.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from drillyard.metrics.scores import Comparison, Scores

_KNOTS = np.concatenate([[0], 500 * 1.25 ** np.arange(64)])  # Steps, up to 600 million.
_WIDTHS = np.diff(_KNOTS)
_SIDES, _TEAMMATES = 4, 5
_OWN, _RIVAL, _SIDE = slice(0, len(_WIDTHS)), slice(len(_WIDTHS), -_SIDES), slice(-_SIDES, None)
_SIZE = 2 * len(_WIDTHS) + _SIDES
_PRIOR_PRECISION = 8.0  # Of each coefficient, in games: where nothing was played, no change is assumed.
_ELO_PER_RESULT = 1600 / math.log(10)  # The slope of Elo's curve between equals.


class Opponent(NamedTuple):
    step: int  # Of its own training, at which its weights were taken.
    is_own_behavior: bool


class Ratings:
    def __init__(self, initial_elo: float) -> None:
        self._initial_elo = initial_elo
        self._products = np.zeros((_SIZE + 1, _SIZE + 1))  # Of the features, with the result as the last.
        self._results = Scores()
        self._fit: tuple[np.ndarray, np.ndarray] | None = None

    def add(self, step: int, side: int, opponents: Mapping[Opponent, float], results: Sequence[float]) -> None:
        """`opponents` has how long each played. Where its own past is among them, only that counts.

        `results`, from 0 to 1, are of episodes that began together. Teammates share one, so five count as one game.
        """
        opponents = {each: time for each, time in opponents.items() if each.is_own_behavior} or opponents
        scores = Scores.of(results)
        row = np.append(_features(step), scores.mean - 0.5)
        row[:-1][_SIDE][side % _SIDES] = 1
        for each, time in opponents.items():
            share = time / sum(opponents.values())
            row[:-1][_OWN if each.is_own_behavior else _RIVAL] -= share * _features(each.step)[_OWN]
        used = np.flatnonzero(row)
        self._products[np.ix_(used, used)] += max(len(results) / _TEAMMATES, 1) * np.outer(row[used], row[used])
        self._results, self._fit = self._results.join(scores), None

    def compare(self, step: float, other_step: float) -> Comparison:
        """In points of Elo."""
        if self._results.episodes < 2:
            return Comparison(0.0, math.inf)
        if self._fit is None:
            used, inverse = np.flatnonzero(self._products.diagonal()[:-1]), np.eye(_SIZE) / _PRIOR_PRECISION
            precision = self._products[np.ix_(used, used)] + _PRIOR_PRECISION * np.eye(len(used))
            inverse[np.ix_(used, used)] = np.linalg.inv(precision)
            self._fit = inverse @ self._products[:-1, -1], inverse
        (coefficients, inverse), contrast = self._fit, _features(step) - _features(other_step)
        variance = self._results.join(Scores(2, 0.5, 0.5)).variance  # With a win and a loss, so that it is never 0.
        error = math.sqrt(variance * (contrast @ inverse @ contrast))
        return Comparison(float(contrast @ coefficients), error).scaled(_ELO_PER_RESULT)

    def at(self, step: float) -> float:
        return self._initial_elo + self.compare(step, 0).gain

    def state_dict(self) -> dict[str, Any]:
        used = np.flatnonzero(self._products.diagonal())
        products = self._products[np.ix_(used, used)]
        return {"used": used.tolist(), "products": products.tolist(), "results": list(self._results)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._products[np.ix_(state["used"], state["used"])] = state["products"]
        self._results = Scores(*state["results"])


def _features(step: float) -> np.ndarray:
    """How much of each stretch between two knots the behavior has been through."""
    features = np.zeros(_SIZE)
    features[_OWN] = ((step - _KNOTS[:-1]) / _WIDTHS).clip(0, 1)
    return features
