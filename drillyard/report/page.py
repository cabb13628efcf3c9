"""From the runs that a user names to a page. The template escapes all but the charts, which hold no names."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from drillyard import __version__
from drillyard.errors import InputError
from drillyard.report.charts import draw_chart, line_style
from drillyard.report.groups import Difference, RunGroup, SummaryRow, behaviors_of, differences, group_runs, summarize
from drillyard.report.listing import find_runs
from drillyard.report.runs import ACTIVITIES, read_run
from drillyard.report.topics import Panel, arrange, count, duration, measure
from drillyard.system.files import user_path, write_atomically

log = logging.getLogger(__name__)

MAX_CHARTS_PER_PANEL = 36  # A game may log a statistic for each of a thousand levels.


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
    path = user_path(out)
    # The suffix also keeps a typing error from replacing a config or a model.
    if path.is_dir() or path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write the report to {path}. Give --out a file that ends in .html.")
    runs = [read_run(name, folder) for name, folder in find_runs(sources).items()]
    notes = [f"{run.name}: {note}" for run in runs for note in run.notes]
    for note in notes:
        log.warning(note)
    groups = group_runs(runs, join_repeats)
    summary = summarize(groups)
    page = render_page(groups, summary, notes).encode(errors="replace")  # A folder's name need not be valid Unicode.
    try:
        write_atomically(path, page)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place with --out.") from error
    return ReportResult(path, summary, notes)


def render_page(
    groups: Sequence[RunGroup],
    summary: Sequence[SummaryRow],
    notes: Sequence[str],
    ranking: Sequence[Sequence[str]] = (),
) -> str:
    """`ranking` is a sweep's table, with its headings first."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("drillyard.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(draw_chart=draw_chart, line_style=line_style)
    environment.globals.update(count=count, duration=duration, measure=measure)
    return environment.get_template("page.html").render(
        version=__version__,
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
