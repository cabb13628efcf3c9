"""What a sweep leaves for people: the ranking, the best config and the report."""

import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from drillyard.report.groups import RunGroup
from drillyard.report.page import render_page
from drillyard.report.runs import read_run
from drillyard.sweep.folder import FORMAT_VERSION, SweepFolder
from drillyard.sweep.plan import SweepPlan
from drillyard.sweep.ranking import RankedTrial, rank, table
from drillyard.sweep.trial import Trial, seed_name
from drillyard.system.files import write_atomically

_TRIALS_DRAWN = 8  # The charts have that many colours.


@dataclass(frozen=True)
class SweepResult:
    folder: Path
    finished: bool  # False if it was interrupted.
    rows: list[RankedTrial]  # The best first.
    best_config: Path | None  # None until a trial has finished.
    report: Path

    def to_dict(self) -> dict[str, Any]:
        return {
            "version": FORMAT_VERSION,
            "folder": str(self.folder),
            "finished": self.finished,
            "best_config": self.best_config and str(self.best_config),
            "report": str(self.report),
            "trials": [asdict(row) for row in self.rows],
        }


def write_results(plan: SweepPlan, folder: SweepFolder, trials: Collection[Trial], finished: bool) -> SweepResult:
    rows = rank(trials)
    best = folder.path / "best.yaml"
    report = folder.path / "report.html"
    if has_best := bool(rows) and rows[0].status == "finished":
        write_atomically(best, f"# The settings of {rows[0].trial}.\n{plan.config_yaml(rows[0].values)}")
    else:
        best.unlink(missing_ok=True)
    result = SweepResult(folder.path, finished, rows, best if has_best else None, report)
    write_atomically(folder.path / "ranking.json", json.dumps(result.to_dict(), indent=2) + "\n")
    write_atomically(report, _page(folder, rows).encode(errors="replace"))
    return result


def _page(folder: SweepFolder, rows: Sequence[RankedTrial]) -> str:
    """Grouped by trial. A report's own grouping would join trials that differ in, say, `summary_freq` alone."""
    scored, groups = [row for row in rows if row.scores], []
    for index, row in enumerate(scored[:_TRIALS_DRAWN]):
        runs = [read_run(f"{row.trial}/{seed_name(seed)}", folder.run_folder(row.trial, seed)) for seed in row.scores]
        groups.append(RunGroup(index, row.trial, runs))
    notes = [f"{row.trial} failed. {row.error}" for row in rows if row.error]
    notes += [f"{run.name}: {note}" for group in groups for run in group.runs for note in run.notes]
    if len(scored) > _TRIALS_DRAWN:
        notes.append(f"The best {_TRIALS_DRAWN} trials are drawn. `drillyard report` draws any others.")
    return render_page(groups, [], notes, ranking=table(rows))
