"""Keeps runs going until every trial has finished, been pruned or failed."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack

from drillyard.errors import InputError
from drillyard.report.topics import measure
from drillyard.sweep.checking import check_run
from drillyard.sweep.folder import SweepFolder
from drillyard.sweep.plan import SweepPlan
from drillyard.sweep.ranking import describe_values, in_last_lesson, is_poor, score
from drillyard.sweep.sampling import create_sampler
from drillyard.sweep.trial import CONSOLE_LOG, CurveWatcher, Launcher, RunHandle, RunStatus, SeedRecord, Trial
from drillyard.system.files import write_atomically

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1


class Scheduler:
    """Every change of a trial's state is saved before anything follows from it, so a kill may come at any line."""

    def __init__(self, plan: SweepPlan, folder: SweepFolder, retry_failed: bool) -> None:
        self._plan = plan
        self._settings = plan.settings
        self._folder = folder
        self._sample = create_sampler(plan.settings)
        self._seeds = range(1, plan.settings.seeds + 1)
        self._running: dict[tuple[int, int], RunHandle] = {}  # By trial number and seed.
        self._warnings: set[str] = set()
        self.trials = {trial.number: trial for trial in folder.read_trials()}
        if (started := max(self.trials, default=-1) + 1) > self._settings.trial_count:
            raise InputError(f"{folder.path} has {started} trials already. Set trials to at least that.")
        for trial in self.trials.values():
            if "lessons" not in trial.model_fields_set and trial.seeds:
                self._read_lessons(trial)
            if retry_failed and trial.status == "failed":
                trial.status, trial.error = "unfinished", None
                folder.save(trial)

    @property
    def trials_left(self) -> int:
        return self._settings.trial_count - sum(trial.status != "unfinished" for trial in self.trials.values())

    def run(self, launch: Launcher) -> None:
        waiting = self._waiting_runs()
        try:
            while True:
                while len(self._running) < self._settings.parallel and (due := next(waiting, None)):
                    self._start(*due, launch)
                if not self._running:
                    return
                time.sleep(_POLL_SECONDS)
                for (number, seed), run in list(self._running.items()):
                    self._follow(self.trials[number], seed, run.poll())
        finally:
            with ExitStack() as stack:  # All are asked first, so that they save at the same time.
                for run in self._running.values():
                    stack.callback(run.close)
                    run.stop()

    def _read_lessons(self, trial: Trial) -> None:
        """The first release left them out of its records, and the runs' statistics have them."""
        trial.lessons = self._plan.lesson_count(trial.values)
        for seed, record in trial.seeds.items() if trial.lessons else ():
            watcher = CurveWatcher(self._plan.job(trial.values, seed), self._folder.run_folder(trial.name, seed))
            record.lesson_steps = watcher.read().lesson_steps

    def _waiting_runs(self) -> Iterator[tuple[Trial, int]]:
        """A generator, so that each trial is chosen, and each seed started, only when the earlier results are known."""
        for number in range(self._settings.trial_count):
            trial = self.trials.get(number) or self._add_trial(number)
            for seed in self._seeds:
                if trial.status == "unfinished" and not self._has_finished(trial, seed):
                    yield trial, seed

    def _add_trial(self, number: int) -> Trial:
        trial = Trial(number=number, values=self._sample(number, self.trials.values()))
        self._folder.add(trial)
        self.trials[number] = trial
        return trial

    def _start(self, trial: Trial, seed: int, launch: Launcher) -> None:
        log.info(f"{trial.run_name(seed)} starts, with {describe_values(trial.values)}.")
        try:
            job = self._plan.job(trial.values, seed)
        except InputError as error:  # Optuna may combine values that are each valid.
            trial.status, trial.error = "failed", str(error)
            self._folder.save(trial)
            log.warning(f"{trial.name} failed: {error}")
            return
        write_atomically(self._folder.config_path(trial.name), self._plan.config_yaml(trial.values))
        trial.lessons = self._plan.lesson_count(trial.values)
        trial.seeds.setdefault(seed, SeedRecord())
        self._running[trial.number, seed] = launch(job, self._folder.run_folder(trial.name, seed))

    def _follow(self, trial: Trial, seed: int, status: RunStatus) -> None:
        if trial.status == "unfinished":  # Otherwise this run no longer counts.
            self._record(trial, seed, status)
        if status.has_ended:
            self._running.pop((trial.number, seed)).close()
        elif trial.status != "unfinished":
            self._running[trial.number, seed].stop()

    def _record(self, trial: Trial, seed: int, status: RunStatus) -> None:
        record = status.record.model_copy(update={"is_finished": status.has_ended and status.error is None})
        if record.is_finished:
            check_run(self._folder, trial, seed, self.trials.values())
        # A trial is judged only as one of its seeds passes a step, so that a later rival cannot waste its work.
        pruning, steps_before = self._settings.pruning, trial.seeds[seed].steps
        passed = [step for step in pruning.at_steps if steps_before < step <= record.steps] if pruning else []
        trial.seeds[seed] = record
        if status.error is not None:
            trial.status, trial.error = "failed", f"Seed {seed}: {status.error}"
        elif all(self._has_finished(trial, each) for each in self._seeds):
            trial.status = "finished"
        elif pruning and (poor_at := [step for step in passed if is_poor(trial, step, self.trials.values(), pruning)]):
            trial.status, trial.pruned_at = "pruned", poor_at[0]
        if passed or status.has_ended:
            self._folder.save(trial)
        if status.has_ended or trial.pruned_at:
            self._announce(trial, seed, status)

    def _announce(self, trial: Trial, seed: int, status: RunStatus) -> None:
        name = trial.run_name(seed)
        for warning in status.warnings:
            if warning not in self._warnings:
                self._warnings.add(warning)
                log.warning(f"{name}: {warning}")
        left = f"Trials left: {self.trials_left}."
        if trial.status == "failed":
            console = self._folder.run_folder(trial.name, seed) / CONSOLE_LOG
            log.warning(f"{name} failed: {status.error}" + (f"\nSee {console}." if console.exists() else ""))
        elif trial.status == "pruned":
            log.info(f"{trial.name} is pruned at step {trial.pruned_at:,}. {left}")
        else:
            final = score(in_last_lesson(status.record))
            lesson = f" in lesson {len(status.record.lesson_steps)}/{trial.lessons}" if trial.lessons else ""
            log.info(f"{name} finished, with a score of {measure(final)}{lesson}. {left}")

    @staticmethod
    def _has_finished(trial: Trial, seed: int) -> bool:
        return seed in trial.seeds and trial.seeds[seed].is_finished
