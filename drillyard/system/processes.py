"""Child processes that neither share the terminal's Ctrl+C nor outlive the run.

Run as a script, this file is the watchdog that ends them if the trainer is killed and cannot.
"""

import logging
import math
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import psutil

log = logging.getLogger(__name__)

# Caps, in seconds, every wait for a child to quit, even one under way. An interrupt lowers it.
longest_wait = ContextVar("longest_wait", default=math.inf)
_POLL_SECONDS = 0.1
_QUIET_WAIT_SECONDS = 2
_ORPHAN_GRACE_SECONDS = 3
_LONGEST_TICK_SECONDS = 0.5  # Every loop that waits for a child reads the clock more often than this.


class _TimeoutClock:
    """The clock of every timeout. It stands nearly still while this process is suspended, asleep or busy, since a
    child cannot be heard then."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._read_at = time.monotonic()
        self.skipped = 0.0  # Seconds that it has left out.

    def now(self) -> float:
        with self._lock:
            before, self._read_at = self._read_at, time.monotonic()
            self.skipped += max(self._read_at - before - _LONGEST_TICK_SECONDS, 0)
            return self._read_at - self.skipped


timeout_clock = _TimeoutClock()


def _start_apart(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    # In a group of its own, Ctrl+C reaches only the trainer, which saves before it sends the child away.
    if sys.platform == "win32":
        options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
    else:
        options["start_new_session"] = True
    return subprocess.Popen(command, **options)


class _Watchdog:
    """One process for all children, which runs while any does. It is sent their ids, a line for each."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._children: set[Child] = set()
        self._process: subprocess.Popen[bytes] | None = None

    def watch(self, child: "Child", pids: Iterable[int]) -> None:
        with self._lock, suppress(OSError):  # A run still works without a watchdog.
            self._children.add(child)
            if self._process is None:
                # By path, so that it loads none of the package. -P keeps this folder's modules from hiding others.
                streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
                self._process = _start_apart([sys.executable, "-P", __file__], bufsize=0, **streams)
            assert self._process.stdin is not None
            self._process.stdin.write("".join(f"{pid}\n" for pid in pids).encode())

    def release(self, child: "Child") -> None:
        with self._lock:
            self._children.discard(child)
            if self._process and not self._children:
                with self._process as process:
                    self._process = None
                    process.kill()


_watchdog = _Watchdog()


class Child:
    """A process, and those that it starts. `options` are those of `subprocess.Popen`."""

    def __init__(self, name: str, command: Sequence[str], **options: Any) -> None:
        self.process = _start_apart(command, **options)
        self._name = name
        self._descendants: set[psutil.Process] = set()
        self._asked_to_quit_at = math.inf
        _watchdog.watch(self, [self.process.pid])

    def note_descendants(self) -> None:
        """Call while it lives: afterwards nothing leads to the processes that it started."""
        if self.process.poll() is None:
            with suppress(psutil.Error):
                new = set(psutil.Process(self.process.pid).children(recursive=True)) - self._descendants
                self._descendants |= new
                _watchdog.watch(self, [descendant.pid for descendant in new])

    def expect_exit(self) -> None:
        """Starts the clock of `end`, so that the waits for many children overlap."""
        self._asked_to_quit_at = min(self._asked_to_quit_at, timeout_clock.now())
        self.note_descendants()

    def exit_description(self) -> str | None:
        """None while it runs."""
        status = self.process.poll()
        if status is not None and status < 0:
            return f"was killed ({signal.strsignal(-status)})"
        return None if status is None else f"exited with status {status}"

    def end(self, patience: float) -> None:
        """Waits for it to exit, then kills whatever is left."""
        try:
            self.expect_exit()
            if not self._wait(min(patience, _QUIET_WAIT_SECONDS)) and self._seconds_left(patience) > 0:
                log.info(f"Waiting up to {self._seconds_left(patience):.0f} s for {self._name} to quit.")
                self._wait(patience)
        finally:
            self.process.kill()
            self.process.wait()
            for descendant in self._descendants:
                with suppress(psutil.Error):
                    descendant.kill()
            _watchdog.release(self)

    def _seconds_left(self, patience: float) -> float:
        return self._asked_to_quit_at + min(patience, longest_wait.get()) - timeout_clock.now()

    def _wait(self, patience: float) -> bool:
        """Whether it has exited."""
        while self.process.poll() is None and self._seconds_left(patience) > 0:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(_POLL_SECONDS)
        return self.process.poll() is not None


def _end_orphans(pids: Iterable[str]) -> None:
    """`pids` ends when the trainer does. A psutil.Process knows its start time, so a reused id is never killed."""
    family = set()
    for pid in pids:
        with suppress(psutil.Error):
            family.add(psutil.Process(int(pid)))
    for process in list(family):
        with suppress(psutil.Error):
            family.update(process.children(recursive=True))
    for process in psutil.wait_procs(family, _ORPHAN_GRACE_SECONDS)[1]:
        with suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    _end_orphans(sys.stdin)
