"""From the runs that a user names to a page on disk."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from drillyard.errors import InputError
from drillyard.report.finding import find_runs
from drillyard.report.groups import group_runs
from drillyard.report.page import render_page
from drillyard.report.runs import read_run
from drillyard.report.summary import SummaryRow, summarize
from drillyard.system.files import user_path, write_atomically

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Report:
    path: Path
    summary: list[SummaryRow]
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        return {"path": str(self.path), "summary": [row.to_dict() for row in self.summary], "notes": self.notes}


def write_report(
    sources: Sequence[str | os.PathLike[str]], out: str | os.PathLike[str] = "report.html", join_repeats: bool = True
) -> Report:
    """Each source is a run folder, a folder of runs or a glob pattern."""
    path = user_path(out)
    # The suffix also keeps a slip of the hand from replacing a config or a model.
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
    return Report(path, summary, notes)
