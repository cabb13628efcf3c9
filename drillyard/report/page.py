"""Puts the page together. The template escapes everything except the charts, which hold no names."""

from collections.abc import Sequence
from dataclasses import dataclass

import jinja2
import numpy as np

from drillyard import __version__
from drillyard.report import numbers
from drillyard.report.charts import draw_chart, look_of
from drillyard.report.groups import Group, behaviors_of
from drillyard.report.settings import Difference, differences
from drillyard.report.summary import SummaryRow
from drillyard.report.timers import ACTIVITIES
from drillyard.report.topics import Shelf, arrange

MAX_CHARTS_PER_SHELF = 36  # A game may log a statistic for each of a thousand levels.


@dataclass(frozen=True)
class _Section:
    behavior: str
    groups: list[Group]
    shelves: list[Shelf]
    configured_groups: list[Group]
    differences: list[Difference]


def render_page(
    groups: Sequence[Group], summary: Sequence[SummaryRow], notes: Sequence[str], ranking: Sequence[Sequence[str]] = ()
) -> str:
    """`ranking` is a sweep's table, with its headings first."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("drillyard.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(draw_chart=draw_chart, look_of=look_of, numbers=numbers)
    return environment.get_template("page.html").render(
        version=__version__,
        groups=groups,
        run_count=sum(len(group.runs) for group in groups),
        ranking=ranking,
        summary=summary,
        measures={name for row in summary for name in row.measures},
        notes=notes,
        sections=[_section(behavior, groups) for behavior in behaviors_of(groups)],
        max_charts=MAX_CHARTS_PER_SHELF,
        activities=ACTIVITIES,
        times=[(group, seconds) for group in groups if (seconds := _mean_seconds(group))],
    )


def _section(behavior: str, all_groups: Sequence[Group]) -> _Section:
    groups = [group for group in all_groups if group.runs_of(behavior)]
    tags = {tag for group in groups for run in group.runs_of(behavior) for tag in run.histories[behavior].series}
    configured = [group for group in groups if group.runs[0].configuration is not None]
    differing = differences([group.runs_of(behavior) for group in configured], behavior)
    return _Section(behavior, groups, arrange(tags), configured, differing)


def _mean_seconds(group: Group) -> dict[str, float]:
    timed = [run.seconds_by_activity for run in group.runs if run.seconds_by_activity]
    return {activity: float(np.mean([run[activity] for run in timed])) for activity in ACTIVITIES} if timed else {}
