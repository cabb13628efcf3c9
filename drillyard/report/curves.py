"""Turns the statistics of a group's runs into a mean and a band, with a bounded number of points."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Line(NamedTuple):
    x: np.ndarray  # Never decreasing.
    y: np.ndarray


@dataclass(frozen=True)
class Curve:
    """The mean and the band span only what every run covers. Otherwise they would jump wherever a run stops."""

    mean: Line
    lowest: np.ndarray
    highest: np.ndarray
    tails: list[Line]  # The parts of single runs outside that span.


def combine(lines: Sequence[Line], max_points: int, is_stepwise: bool = False) -> Curve:
    lines = [_shorten(line, max_points, is_stepwise) for line in lines]
    first, last = max(line.x[0] for line in lines), min(line.x[-1] for line in lines)
    grid = np.unique(np.concatenate([line.x for line in lines]))
    grid = _evenly(grid[(first <= grid) & (grid <= last)], max_points)
    values = np.array([_values_at(grid, line, is_stepwise) for line in lines])
    tails = [tail for line in lines for tail in _tails(line, first, last, is_stepwise)]
    points_each = max(max_points // max(len(tails), 1), 2) * 2
    tails = [Line(_evenly(tail.x, points_each), _evenly(tail.y, points_each)) for tail in tails]
    return Curve(Line(grid, values.mean(axis=0)), values.min(axis=0), values.max(axis=0), tails)


def _shorten(line: Line, max_points: int, is_stepwise: bool) -> Line:
    if len(line.x) <= max_points or is_stepwise:  # Lesson 1.5 does not exist, so lessons are not averaged.
        return Line(_evenly(line.x, max_points), _evenly(line.y, max_points))
    starts = np.linspace(0, len(line.x), max_points, endpoint=False).astype(int)
    counts = np.diff(starts, append=len(line.x))
    return Line(np.add.reduceat(line.x, starts) / counts, np.add.reduceat(line.y, starts) / counts)


def _evenly(values: np.ndarray, max_points: int) -> np.ndarray:
    return values[np.linspace(0, len(values) - 1, min(len(values), max_points)).round().astype(int)]


def _values_at(x: np.ndarray, line: Line, is_stepwise: bool) -> np.ndarray:
    return line.y[np.searchsorted(line.x, x, side="right") - 1] if is_stepwise else np.interp(x, line.x, line.y)


def _tails(line: Line, first: float, last: float, is_stepwise: bool) -> list[Line]:
    if first > last:
        return [line]
    spans = [np.append(line.x[line.x < first], first), np.insert(line.x[line.x > last], 0, last)]
    return [Line(x, _values_at(x, line, is_stepwise)) for x in spans if len(x) > 1]
