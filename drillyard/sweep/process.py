"""A run in a process of its own on this machine, so that its crash or its leak ends with it."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from drillyard.errors import RunError
from drillyard.sweep import worker
from drillyard.sweep.job import CONSOLE_LOG, Job, Progress
from drillyard.sweep.trial import SeedRecord
from drillyard.sweep.watching import CurveWatcher
from drillyard.system.processes import Child

STOP_PATIENCE_SECONDS = 30  # To save, and to send its players away.


class ProcessRun:
    def __init__(self, job: Job, folder: Path, working_directory: Path | None = None) -> None:
        self._folder = folder = folder.absolute()
        self._watcher = CurveWatcher(job, folder)
        self._stopped_at: float | None = None
        self._refusal: str | None = None
        (folder / CONSOLE_LOG).parent.mkdir(parents=True, exist_ok=True)
        with (folder / CONSOLE_LOG).open("ab") as log:
            self._child = Child(
                f"{folder.parent.name}/{folder.name}",
                [sys.executable, "-P", "-m", worker.__name__, str(folder)],  # -P: a user's random.py hides nothing.
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=working_directory,
                env=os.environ | {"PYTHONIOENCODING": "utf-8:backslashreplace"},
            )
        assert self._child.process.stdin is not None
        self._pipe = self._child.process.stdin
        with suppress(OSError):  # A dead child is found by `poll`.
            self._pipe.write(json.dumps(asdict(job), default=repr).encode() + b"\n")
            self._pipe.flush()

    def poll(self) -> Progress:
        if self._stopped_at and time.monotonic() - self._stopped_at > STOP_PATIENCE_SECONDS:
            self._child.end(patience=0)
        how_it_exited = self._child.exit_description()  # Asked first, so that the last curve is whole.
        try:
            record = self._watcher.read()
        except RunError as error:
            record, self._refusal = SeedRecord(), str(error)
            self.stop()
        if how_it_exited is None:
            return Progress(record)
        try:
            outcome = json.loads((self._folder / worker.OUTCOME).read_bytes())
        except (OSError, ValueError):
            outcome = {"error": f"Its process {how_it_exited}.", "warnings": []}
        failure = self._refusal or outcome["error"] or (None if record.curve else self._watcher.explain_absence())
        return Progress(record, True, failure, outcome["warnings"])

    def stop(self) -> None:
        if self._stopped_at is None:
            self._stopped_at = time.monotonic()
            self._child.expect_exit()
            with suppress(OSError):
                self._pipe.close()

    def close(self) -> None:
        self.stop()
        self._child.end(STOP_PATIENCE_SECONDS)
