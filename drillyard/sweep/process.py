"""A run in a process of its own on this machine, so that its crash or its leak ends with it."""

import gc
import json
import logging
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from filelock import FileLock

from drillyard.errors import DrillyardError, RunError, suggest
from drillyard.sweep.trial import CONSOLE_LOG, CurveWatcher, Job, RunStatus, SeedRecord
from drillyard.system.console import console_logging, say
from drillyard.system.files import write_atomically
from drillyard.system.remote import ProcessRemote, RemoteLostError, wait_until_asked_to_quit

STOP_PATIENCE_SECONDS = 30  # To save, and to close its environments.
OUTCOME = Path("run_logs", "outcome.json")
_LOCK = Path("run_logs", "worker.lock")


class ProcessRun:
    """A `RunHandle`."""

    def __init__(self, job: Job, folder: Path) -> None:
        folder = folder.absolute()
        (folder / CONSOLE_LOG).parent.mkdir(parents=True, exist_ok=True)
        self._watcher = CurveWatcher(job, folder)
        self._stopped_at: float | None = None
        self._refusal: str | None = None
        self._remote = ProcessRemote(f"{folder.parent.name}/{folder.name}", partial(_Training, job, folder))
        self._outcome = self._remote.call("run")

    def poll(self) -> RunStatus:
        if self._stopped_at and time.monotonic() - self._stopped_at > STOP_PATIENCE_SECONDS:
            self._remote.end(patience=0)
        has_ended = self._outcome.done()  # Asked first, so that the last curve is whole.
        try:
            record = self._watcher.read()
        except RunError as error:
            record = SeedRecord()
            self._refusal = str(error)
            self.stop()
        if not has_ended:
            return RunStatus(record)
        try:
            outcome = self._outcome.result()
        except (RemoteLostError, DrillyardError) as error:
            outcome = {"error": f"The run is lost: {error}.", "warnings": []}
        failure = self._refusal or outcome["error"] or (None if record.curve else self._watcher.explain_absence())
        return RunStatus(record, True, failure, outcome["warnings"])

    def stop(self) -> None:
        self._stopped_at = self._stopped_at or time.monotonic()
        self._remote.ask_to_quit()

    def close(self) -> None:
        self._remote.end(STOP_PATIENCE_SECONDS)


class _Training:
    """The object in that process. It saves and stops when it is asked to quit, or when the sweep dies."""

    def __init__(self, job: Job, folder: Path) -> None:
        self._job = job
        self._folder = folder
        self._has_ended = False
        with (folder / CONSOLE_LOG).open("ab") as console:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(console.fileno(), stream.fileno())
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]

    def run(self) -> dict[str, Any]:
        """The outcome: the `error` for which the run does not count, if there is one, and its `warnings`."""
        threading.Thread(target=self._interrupt_when_asked, daemon=True).start()
        try:
            with FileLock(self._folder / _LOCK):  # The run of a sweep that was just killed may still be saving,
                return self._earlier_success() or self._train_and_record()  # or have finished with no one to see it.
        finally:
            self._has_ended = True

    def close(self) -> None:
        gc.freeze()  # A last collection over all of torch's objects would take half a second.

    def _interrupt_when_asked(self) -> None:
        wait_until_asked_to_quit()  # By a pipe, which closes however the sweep ends and on every system.
        if not self._has_ended:
            signal.raise_signal(signal.SIGTERM)

    def _earlier_success(self) -> dict[str, Any] | None:
        with suppress(OSError, ValueError, LookupError):
            outcome = json.loads((self._folder / OUTCOME).read_bytes())
            return outcome if outcome["error"] is None else None
        return None

    def _train_and_record(self) -> dict[str, Any]:
        (self._folder / OUTCOME).unlink(missing_ok=True)
        warnings = BufferingHandler(capacity=sys.maxsize)
        warnings.setLevel(logging.WARNING)
        with console_logging():
            logging.getLogger("drillyard").addHandler(warnings)
            try:
                error = self._train()
            except Exception as failure:
                say(traceback.format_exc().rstrip(), sys.stderr)
                message = str(failure).removesuffix(" --debug shows the whole traceback.")  # The log has it.
                error = message if isinstance(failure, DrillyardError) else f"{type(failure).__name__}: {message}"
        outcome = {"error": error, "warnings": list(dict.fromkeys(each.getMessage() for each in warnings.buffer))}
        write_atomically(self._folder / OUTCOME, json.dumps(outcome))
        return outcome

    def _train(self) -> str | None:
        """Why the run does not count, if it does not."""
        from drillyard.run.api import train

        where: dict[str, Any] = {"results_dir": self._folder.parent, "run_id": self._folder.name}
        job = self._job
        result = train(job.config, overrides=job.overrides, seed=job.seed, resume_or_start=True, **where)
        if not result.finished:
            return f"{'A signal stopped it' if result.interrupted else 'The game quit'} before max_steps."
        for name in job.searched_behaviors:
            if name not in result.steps:
                return f"The searched behavior '{name}' never appeared. {suggest(name, result.steps)}"
        return None
