"""From a sweep file to its results."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from drillyard.errors import RunError
from drillyard.sweep.checking import check_defaults, check_plan
from drillyard.sweep.folder import SweepFolder
from drillyard.sweep.job import Launcher
from drillyard.sweep.on_ray import ray_launcher
from drillyard.sweep.plan import SweepPlan
from drillyard.sweep.process import ProcessRun
from drillyard.sweep.results import SweepResult, write_results
from drillyard.sweep.sampling import import_optuna
from drillyard.sweep.scheduler import Scheduler
from drillyard.sweep.settings import SweepSettings, read_sweep
from drillyard.system.cluster import import_ray
from drillyard.system.files import user_path
from drillyard.system.machine import usable_cores

log = logging.getLogger(__name__)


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
