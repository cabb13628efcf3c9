"""Who has beaten whom over a whole run of self-play, and the strength at each step that is fitted to that.

    result - 1/2 = strength(learner's step) - strength(snapshot's step) + the side's advantage + noise

It is a linear regression, so a gain in strength comes with a standard error. A running Elo has none: it is a random
walk even where a coin decides the games. Strength is linear between knots, and a rival behavior has a curve of its own.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from drillyard.metrics.scores import Comparison, Scores

_FIRST_KNOT, _KNOT_GROWTH, _CELLS_PER_KNOT = 500, 1.25, 3
_KNOTS = np.concatenate([[0], _FIRST_KNOT * _KNOT_GROWTH ** np.arange(64)])  # Steps, up to 600 million.
_SIDES, _TEAMMATES = 4, 5
_PRIOR_PRECISION = 8.0  # Of each coefficient, in games: where nothing was played, no change is assumed.
_ELO_PER_RESULT = 1600 / math.log(10)  # The slope of Elo's curve between equals.
_TABLE_ROWS, _TABLE_OTHERS = 8, 5


class Opponent(NamedTuple):
    step: int  # Of its own training, at which its weights were taken.
    is_own_behavior: bool = True
    name: str = ""  # Of one that is no snapshot. It is not rated.


class Ratings:
    def __init__(self, initial_elo: float) -> None:
        self._initial_elo = initial_elo
        # By the opponent's name, whether it is of this behavior, the side, and a band of each one's steps. A cell has
        # its games, and the sums of their results less 1/2, of the learner's steps and of the opponent's.
        self._cells: dict[tuple[Any, ...], np.ndarray] = defaultdict(lambda: np.zeros(4))
        self._results = Scores()
        self._fits: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def add(self, step: int, side: int, opponent: Opponent, results: Sequence[float]) -> None:
        """`results` lie around 1/2, and are of episodes that began together. Teammates share one, so 5 count as 1."""
        scores, games = Scores.of(results), max(len(results) / _TEAMMATES, 1)
        key = opponent.name, opponent.is_own_behavior, side % _SIDES, _band(step), _band(opponent.step)
        self._cells[key] += games * np.array([1, scores.mean - 0.5, step, opponent.step])
        if not opponent.name:
            self._results, self._fits = self._results.join(scores), {}

    def compare(self, step: float, other_step: float) -> Comparison:
        """In points of Elo. The later of the two is weaker only as far as it is also among snapshots of their time.

        Sound play wins less from a beginner than play that is tailored to one, and that is no fall.
        """
        earlier, later = sorted((step, other_step))
        change = self._change(earlier, later, since=0)
        if change.gain < 0 and (among_peers := self._change(earlier, later, _band(earlier / 2))).gain > change.gain:
            change = among_peers._replace(gain=min(among_peers.gain, 0))
        return change.scaled(_ELO_PER_RESULT if step >= other_step else -_ELO_PER_RESULT)

    def at(self, step: float) -> float:
        return self._initial_elo + self.compare(step, 0).gain

    def table(self) -> dict[str, Any]:
        """Wins less losses as a share of the games, of each stretch of the run against each opponent, or None.

        The opponents are the snapshots of each stretch, and then the others that did best in the last one.
        """
        last = max((cell[2] / cell[0] for cell in self._cells.values()), default=0)
        ends = np.unique(np.ceil(last * (np.arange(1, _TABLE_ROWS + 1) / _TABLE_ROWS) ** 2)).astype(int)
        rivals = [cell[3] / cell[0] for key, cell in self._cells.items() if not key[1]]
        sums: dict[Any, np.ndarray] = defaultdict(lambda: np.zeros((len(ends), 2)))
        for (name, is_own, *_), cell in self._cells.items():
            met = cell[3] / cell[0] * (1 if is_own else last / max(*rivals, 1))
            row, column = np.minimum(ends.searchsorted([cell[2] / cell[0], met]), len(ends) - 1).tolist()
            sums[name or column][row] += cell[:2]
        leads = {key: [round(2 * lead / games, 2) if games else None for games, lead in sums[key]] for key in sums}
        others = sorted((key for key in leads if isinstance(key, str)), key=lambda key: _latest(leads[key]))
        snapshots = {f"{ends[key]:,}": leads[key] for key in range(len(ends)) if key in leads}
        columns = snapshots | {name: leads[name] for name in others[:_TABLE_OTHERS]}
        return {"steps": ends.tolist(), "opponents": [[name, column] for name, column in columns.items()]}

    def state_dict(self) -> dict[str, Any]:
        cells = [[list(key), cell.tolist()] for key, cell in self._cells.items()]
        return {"cells": cells, "results": list(self._results)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._cells.update({tuple(key): np.array(cell) for key, cell in state["cells"]})
        self._results = Scores(*state["results"])

    def _change(self, earlier: float, later: float, since: int) -> Comparison:
        if self._results.episodes < 2:
            return Comparison(0.0, math.inf)
        if since not in self._fits:
            self._fits[since] = self._fit(since)
        coefficients, inverse = self._fits[since]
        contrast = np.subtract(*_features(np.array([later, earlier])))
        variance = self._results.join(Scores(2, 0.5, 0.5)).variance  # With a win and a loss, so that it is never 0.
        return Comparison(float(contrast @ coefficients), math.sqrt(variance * (contrast @ inverse @ contrast)))

    def _fit(self, since: int) -> tuple[np.ndarray, np.ndarray]:
        """The behavior's own coefficients and their inverse precision, from games against that band and later ones."""
        rated = np.array([[*key[1:], *cell] for key, cell in self._cells.items() if not key[0]])
        is_own, _, own_bands, bands = rated[:, :4].T
        rivals_behind = own_bands.max() - bands.max()  # A rival behavior may take more steps or fewer.
        rated = rated[np.maximum(bands + (1 - is_own) * rivals_behind, 0) >= since]
        is_own, sides, (games, leads, steps, met) = rated[:, :1], rated[:, 1].astype(int), rated[:, 4:].T
        learner, opponent = _features(steps / games), _features(met / games)
        advantages, seen = np.eye(_SIDES)[sides], np.eye(_SIDES)[np.unique(sides[is_own[:, 0] > 0])]
        if len(seen) > 1:  # Against itself, what one side gains the other loses. That shows where even play lies.
            advantages -= is_own * seen.mean(0)
        rows = np.hstack([learner - is_own * opponent, (is_own - 1) * opponent, advantages])
        used, size = np.flatnonzero(rows.any(0)), len(_KNOTS) - 1
        inverse = np.eye(rows.shape[1]) / _PRIOR_PRECISION
        precision = rows[:, used].T * games @ rows[:, used] + _PRIOR_PRECISION * np.eye(len(used))
        inverse[np.ix_(used, used)] = np.linalg.inv(precision)
        return (inverse @ (leads @ rows))[:size], inverse[:size, :size]


def _band(step: float) -> int:
    """No band spans a knot, so a cell's mean step has the mean of its steps' features."""
    return max(math.floor(_CELLS_PER_KNOT * math.log(max(step, 1) / _FIRST_KNOT, _KNOT_GROWTH)) + 1, 0)


def _features(steps: np.ndarray) -> np.ndarray:
    """[steps, knots - 1]: how much of each stretch between two knots the behavior has been through."""
    return np.asarray(((steps[:, None] - _KNOTS[:-1]) / np.diff(_KNOTS)).clip(0, 1))


def _latest(column: Sequence[float | None]) -> float:
    return next(lead for lead in reversed(column) if lead is not None)
