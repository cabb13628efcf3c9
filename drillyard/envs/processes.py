"""Child processes that neither share the terminal's Ctrl+C nor outlive the run."""

import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psutil


class Child:
    def __init__(self, command: Sequence[str], **options: Any) -> None:
        # In a group of its own, Ctrl+C reaches only the trainer, which saves before it sends the child away.
        if sys.platform == "win32":
            options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
        else:
            options["start_new_session"] = True
        self.process = subprocess.Popen(command, **options)
        self._descendants: set[psutil.Process] = set()

    def note_descendants(self) -> None:
        """Call while it lives: afterwards nothing leads to the processes that it started."""
        if self.process.poll() is None:
            with suppress(psutil.Error):
                self._descendants.update(psutil.Process(self.process.pid).children(recursive=True))

    def exit_description(self) -> str | None:
        """None while it runs."""
        status = self.process.poll()
        if status is not None and status < 0:
            return f"was killed ({signal.strsignal(-status)})"
        return None if status is None else f"exited with status {status}"

    def end(self, patience: float) -> None:
        """Waits for it to exit, then kills whatever is left."""
        try:
            self.note_descendants()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(patience)
        finally:
            self.process.kill()
            self.process.wait()
            for descendant in self._descendants:
                with suppress(psutil.Error):
                    descendant.kill()
