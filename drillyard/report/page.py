"""From the runs that a user names to a page."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from drillyard.report.charts import COLORS, blank_chart, chart_style, to_svg
from drillyard.report.files import page_path, render, save_page
from drillyard.report.groups import Difference, RunGroup, SummaryRow, behaviors_of, differences, group_runs, summarize
from drillyard.report.listing import find_runs
from drillyard.report.runs import ACTIVITIES, read_run
from drillyard.report.topics import Panel, Topic, arrange, count, duration, measure, time_unit

log = logging.getLogger(__name__)

MAX_CHARTS_PER_PANEL = 36  # A game may log a statistic for each of a thousand levels.
_DASHES = ((), (4, 2), (1, 1.5), (5, 1.5, 1, 1.5))
_POINTS_PER_CURVE = 200
_POINTS_PER_CHART = 800
_FEWEST_POINTS_PER_CURVE = 25


@dataclass(frozen=True)
class _Section:
    behavior: str
    groups: list[RunGroup]
    panels: list[Panel]
    configured_groups: list[RunGroup]
    differences: list[Difference]


@dataclass(frozen=True)
class ReportResult:
    path: Path
    summary: list[SummaryRow]
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        return {"path": str(self.path), "summary": [row.to_dict() for row in self.summary], "notes": self.notes}


def write_report(
    sources: Sequence[str | os.PathLike[str]], out: str | os.PathLike[str] = "report.html", join_repeats: bool = True
) -> ReportResult:
    """Each source is a run folder, a folder of runs or a glob pattern."""
    path = page_path(out, "--out")
    runs = [read_run(name, folder) for name, folder in find_runs(sources).items()]
    notes = [f"{run.name}: {note}" for run in runs for note in run.notes]
    for note in notes:
        log.warning(note)
    groups = group_runs(runs, join_repeats)
    summary = summarize(groups)
    save_page(path, render_page(groups, summary, notes), "--out")
    return ReportResult(path, summary, notes)


def render_page(
    groups: Sequence[RunGroup],
    summary: Sequence[SummaryRow],
    notes: Sequence[str],
    ranking: Sequence[Sequence[str]] = (),
) -> str:
    """`ranking` is a sweep's table, with its headings first."""
    helpers = draw_chart, line_style, count, duration, measure
    return render(
        "page.html",
        **{helper.__name__: helper for helper in helpers},
        groups=groups,
        run_count=sum(len(group.runs) for group in groups),
        entries=[] if ranking else [each for group in groups for run in group.runs for each in run.entries],
        ranking=ranking,
        summary=summary,
        measures={name for row in summary for name in row.measures},
        notes=notes,
        sections=[_section(behavior, groups) for behavior in behaviors_of(groups)],
        max_charts=MAX_CHARTS_PER_PANEL,
        activities=ACTIVITIES,
        times=[(group, seconds) for group in groups if (seconds := _mean_seconds(group))],
    )


def _section(behavior: str, all_groups: Sequence[RunGroup]) -> _Section:
    groups = [group for group in all_groups if group.runs_of(behavior)]
    tags = {tag for group in groups for run in group.runs_of(behavior) for tag in run.histories[behavior].series}
    configured = [group for group in groups if group.runs[0].configuration is not None]
    differing = differences([group.runs_of(behavior) for group in configured], behavior)
    return _Section(behavior, groups, arrange(tags), configured, differing)


def _mean_seconds(group: RunGroup) -> dict[str, float]:
    timed = [run.seconds_by_activity for run in group.runs if run.seconds_by_activity]
    return {activity: float(np.mean([run[activity] for run in timed])) for activity in ACTIVITIES} if timed else {}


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
    round_number, color_number = divmod(group.index, len(COLORS))
    return LineStyle(COLORS[color_number], _DASHES[round_number % len(_DASHES)])


def draw_chart(groups: Sequence[RunGroup], behavior: str, topic: Topic, is_large: bool) -> str:
    logged = [(group, series) for group in groups if (series := group.series(behavior, topic.tag))]
    max_points = min(max(_POINTS_PER_CHART // len(logged), _FEWEST_POINTS_PER_CURVE), _POINTS_PER_CURVE)
    unit_seconds, unit = time_unit(max(one.seconds[-1] for _, series in logged for one in series))
    with chart_style():
        figure, axes = blank_chart(is_large)
        for group, series in logged:
            lines = [Line(one.seconds / unit_seconds if topic.by_time else one.steps, one.values) for one in series]
            _draw_curve(axes, combine(lines, max_points, topic.is_stepwise), group, topic.is_stepwise)
        axes.set_xlim(left=0)
        axes.set_xlabel(f"training time ({unit})" if topic.by_time else "steps")
        axes.xaxis.set_major_formatter(lambda value, _: count(value))
        axes.xaxis.set_major_locator(MaxNLocator(6 if is_large else 5, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=topic.is_stepwise, min_n_ticks=1))
        return to_svg(figure)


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
