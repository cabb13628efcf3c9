"""From a sweep file to its results: the ranking, the best config and the report."""

import json
import logging
import signal
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from drillyard.errors import RunError
from drillyard.report.groups import RunGroup
from drillyard.report.page import render_page
from drillyard.report.runs import read_run
from drillyard.sweep.checking import check_defaults, check_plan
from drillyard.sweep.folder import FORMAT_VERSION, SweepFolder
from drillyard.sweep.on_ray import ray_launcher
from drillyard.sweep.plan import SweepPlan, SweepSettings, read_sweep
from drillyard.sweep.process import ProcessRun
from drillyard.sweep.ranking import RankedTrial, rank, table
from drillyard.sweep.sampling import import_optuna
from drillyard.sweep.scheduler import Scheduler
from drillyard.sweep.trial import Launcher, Trial, seed_name
from drillyard.system.files import user_path, write_atomically
from drillyard.system.machine import usable_cores
from drillyard.system.remote import import_ray

log = logging.getLogger(__name__)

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


def run_sweep(
    file: str | Path, out: str | Path | None = None, retry_failed: bool = False, mix_versions: bool = False
) -> SweepResult:
    """Starts the sweep, or continues it if `out` has its earlier results."""
    path = user_path(file)
    plan = SweepPlan(read_sweep(path))
    if plan.settings.method == "optuna":
        import_optuna()
    if plan.settings.ray:
        import_ray()
    check_plan(plan)
    folder = SweepFolder(user_path(out) if out else Path("results", path.stem))
    try:
        with folder.locked(plan):
            scheduler = Scheduler(plan, folder, retry_failed)
            log.info(f"{scheduler.trials_left} of {plan.settings.trial_count} trials are left to run in {folder.path}.")
            try:
                if scheduler.trials_left:
                    if not mix_versions:
                        check_defaults(plan, folder, scheduler.trials.values())
                    folder.check_version(plan, mix_versions)
                    with _launcher(plan.settings) as launch, _sigterm_as_ctrl_c():
                        scheduler.run(launch)
            except KeyboardInterrupt:
                log.info("Interrupted.")
            return write_results(plan, folder, scheduler.trials.values(), finished=not scheduler.trials_left)
    except OSError as error:
        raise RunError(f"The sweep cannot go on: {error}. Once that is mended, the same command continues.") from error


def _launcher(settings: SweepSettings) -> AbstractContextManager[Launcher]:
    if settings.parallel > usable_cores() and not (settings.ray and settings.ray.address):
        log.warning(f"parallel is {settings.parallel}, above the {usable_cores()} cores here, so runs will be slower.")
    return ray_launcher(settings.ray, settings.parallel) if settings.ray else nullcontext(ProcessRun)


@contextmanager
def _sigterm_as_ctrl_c() -> Iterator[None]:
    """A scheduler's request to stop also saves the runs and writes the ranking."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL if before is None else before)
