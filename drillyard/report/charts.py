"""Draws a chart as SVG. Titles and legends are the page's job, so no name from a user ever reaches matplotlib."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from drillyard.report.groups import RunGroup
from drillyard.report.topics import Topic, count, time_unit

_COLORS = ("#2b6cb0", "#dd6b20", "#2f9e77", "#b83280", "#6b46c1", "#b7950b", "#22a6c7", "#5a6472")
_DASHES = ((), (4, 2), (1, 1.5), (5, 1.5, 1, 1.5))
_POINTS_PER_CURVE = 200
_POINTS_PER_CHART = 800
_FEWEST_POINTS_PER_CURVE = 25
_STYLE: dict[str, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "drillyard",  # So that the same runs give the same page.
    "font.size": 8.5,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.edgecolor": "#c5cbd3",
    "axes.labelcolor": "#667080",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-4, 6),
    "grid.color": "#eceff3",
    "xtick.labelcolor": "#667080",
    "ytick.labelcolor": "#667080",
    "xtick.bottom": False,
    "ytick.left": False,
}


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


class LineStyle(NamedTuple):
    color: str
    dashes: tuple[float, ...]


def line_style(group: RunGroup) -> LineStyle:
    round_number, color_number = divmod(group.index, len(_COLORS))
    return LineStyle(_COLORS[color_number], _DASHES[round_number % len(_DASHES)])


def draw_chart(groups: Sequence[RunGroup], behavior: str, topic: Topic, is_large: bool) -> str:
    logged = [(group, series) for group in groups if (series := group.series(behavior, topic.tag))]
    max_points = min(max(_POINTS_PER_CHART // len(logged), _FEWEST_POINTS_PER_CURVE), _POINTS_PER_CURVE)
    unit_seconds, unit = time_unit(max(one.seconds[-1] for _, series in logged for one in series))
    with matplotlib.style.context(["default", _STYLE]):  # From the defaults, whatever a user's matplotlibrc says.
        figure, axes = _blank_chart(is_large)
        for group, series in logged:
            lines = [Line(one.seconds / unit_seconds if topic.by_time else one.steps, one.values) for one in series]
            _draw_curve(axes, combine(lines, max_points, topic.is_stepwise), group, topic.is_stepwise)
        axes.set_xlim(left=0)
        axes.set_xlabel(f"training time ({unit})" if topic.by_time else "steps")
        axes.xaxis.set_major_formatter(lambda value, _: count(value))
        axes.xaxis.set_major_locator(MaxNLocator(6 if is_large else 5, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=topic.is_stepwise, min_n_ticks=1))
        return _to_svg(figure)


def _blank_chart(is_large: bool) -> tuple[Figure, Axes]:
    # Fixed margins, since a computed layout doubles the drawing time and misaligns neighbours.
    width, height = (5.4, 2.9) if is_large else (3.5, 2.2)
    left, bottom, right, top = 0.62, 0.42, 0.16, 0.18
    box = (left / width, bottom / height, 1 - (left + right) / width, 1 - (bottom + top) / height)
    figure = Figure(figsize=(width, height))
    return figure, figure.add_axes(box)


def _draw_curve(axes: Axes, curve: Curve, group: RunGroup, is_stepwise: bool) -> None:
    color, dashes = line_style(group)
    shared: dict[str, Any] = {"color": color, "gid": f"group-{group.index}"}
    if np.any(curve.lowest < curve.highest):
        step: Any = "post" if is_stepwise else None
        axes.fill_between(curve.mean.x, curve.lowest, curve.highest, step=step, alpha=0.16, linewidth=0, **shared)
    for line, width, alpha in [(curve.mean, 1.6, 1.0), *((tail, 0.7, 0.7) for tail in curve.tails)]:
        axes.plot(
            *line,
            linewidth=width,
            alpha=alpha,
            linestyle=(0, dashes) if dashes else "-",
            drawstyle="steps-post" if is_stepwise else "default",
            marker="o" if len(line.x) == 1 else "",
            markersize=4,
            **shared,
        )


def _to_svg(figure: Figure) -> str:
    file = io.StringIO()
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(file, format="svg", metadata=metadata)
    svg = file.getvalue()
    svg = svg[svg.index("<svg") :]
    # Inside a page, the ids of charts would collide, their style sheet would apply to all, and namespaces are implied.
    svg = re.sub(r'<g id="(group-\d+)"', r'<g class="curve \1"', svg)
    svg = re.sub(r'(?<=<g) id="[^"]*"| xmlns(:\w+)?="[^"]*"|<style.*?</style>|font-family: [^;"]*;?', "", svg)
    svg = re.sub(r' d="[^"]*"', lambda path: re.sub(r"(\.\d)\d+", r"\1", path[0]), svg)  # A tenth of a point is enough.
    return re.sub(r"\s+", " ", svg)


def combine(lines: Sequence[Line], max_points: int, is_stepwise: bool = False) -> Curve:
    """A group's runs as a mean and a band, with a bounded number of points."""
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
