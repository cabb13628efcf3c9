"""The process of one run. It reads its job from standard input, and saves and stops when that closes.

A pipe closes however the sweep ends, and on every system, which no signal does.
"""

import gc
import json
import logging
import os
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import IO, Any

from filelock import FileLock

from drillyard.errors import DrillyardError, suggest
from drillyard.sweep.job import Job
from drillyard.system.console import console_logging
from drillyard.system.files import write_atomically

OUTCOME = Path("run_logs", "outcome.json")
_LOCK = Path("run_logs", "worker.lock")


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: dict[str, None] = {}

    def emit(self, record: logging.LogRecord) -> None:
        self.messages[record.getMessage()] = None


def _train(job: Job, folder: Path) -> str | None:
    """Why the run does not count, if it does not."""
    from drillyard.run.api import train

    where: dict[str, Any] = {"results_dir": folder.parent, "run_id": folder.name, "resume_or_start": True}
    result = train(job.config, overrides=job.overrides, seed=job.seed, **where)
    if not result.finished:
        return f"{'A signal stopped it' if result.interrupted else 'The game quit'} before max_steps."
    for name in job.searched_behaviors:
        if name not in result.steps:
            return f"The searched behavior '{name}' never appeared. {suggest(name, result.steps)}"
    return None


def _work(job: Job, folder: Path) -> None:
    with console_logging():
        logging.getLogger("drillyard").addHandler(warnings := _Warnings())
        try:
            error = _train(job, folder)
        except Exception as failure:
            traceback.print_exc()
            message = str(failure).removesuffix(" --debug shows the whole traceback.")  # The log has it.
            error = message if isinstance(failure, DrillyardError) else f"{type(failure).__name__}: {message}"
    write_atomically(folder / OUTCOME, json.dumps({"error": error, "warnings": list(warnings.messages)}))


def _has_finished(folder: Path) -> bool:
    try:
        return json.loads((folder / OUTCOME).read_bytes())["error"] is None
    except (OSError, ValueError, LookupError):
        return False


def _stop_at_end_of(pipe: IO[bytes]) -> None:
    pipe.read()
    signal.raise_signal(signal.SIGTERM)


def _main(folder: Path) -> None:
    # Moved off descriptor 0, because on Windows a read that waits there blocks any library that looks at it.
    pipe = os.fdopen(os.dup(0), "rb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    job = Job(**json.loads(pipe.readline()))
    threading.Thread(target=_stop_at_end_of, args=[pipe], daemon=True).start()
    with FileLock(folder / _LOCK):  # The run of a sweep that was killed a moment ago may still be saving,
        if not _has_finished(folder):  # and may have finished with no one to record it.
            (folder / OUTCOME).unlink(missing_ok=True)
            _work(job, folder)
    gc.freeze()  # A last sweep over all of torch's objects would take half a second.


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
