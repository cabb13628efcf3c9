"""Ctrl+C and SIGTERM as a request to save and stop."""

import logging
import math
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self

from drillyard.system.processes import longest_wait

log = logging.getLogger(__name__)

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK", "SIGHUP") if hasattr(signal, name)]
_STEP_PATIENCE_SECONDS = 5.0  # Docker, for one, kills 10 s after its SIGTERM.
_CHILD_PATIENCE_SECONDS = 3.0


class Interrupts:
    """The first signal asks the loop to stop. A second breaks off whatever is running, unless that is a save.

    A scheduler sends only one, so the second is sent from here if the loop does not stop in time.
    """

    def __init__(self) -> None:
        self.requested = False
        self._is_shielded = False
        self._previous: dict[int, Any] = {}
        self._has_stopped = threading.Event()
        self._timer: threading.Thread | None = None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            # Under nohup SIGHUP is ignored, and must stay so.
            wanted = [s for s in _SIGNALS if s.name != "SIGHUP" or signal.getsignal(s) != signal.SIG_IGN]
            self._previous = {number: signal.signal(number, self._handle) for number in wanted}
        return self

    def __exit__(self, *_: object) -> None:
        self.stand_down()
        if self._timer:
            self._timer.join()
        longest_wait.set(math.inf)
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def stand_down(self) -> None:
        """The loop has ended, so there is no step left to break off."""
        self._has_stopped.set()

    @contextmanager
    def shielded(self, is_shielded: bool = True) -> Iterator[None]:
        before, self._is_shielded = self._is_shielded, is_shielded
        try:
            yield
        finally:
            self._is_shielded = before

    def _handle(self, number: int, _frame: FrameType | None) -> None:
        if not self.requested:
            self.requested = True
            longest_wait.set(_CHILD_PATIENCE_SECONDS)
            self._timer = threading.Thread(target=self._insist, args=[number], daemon=True)
            self._timer.start()
        elif not self._is_shielded:
            longest_wait.set(0)
            raise KeyboardInterrupt

    def _insist(self, number: int) -> None:
        # Said here, because the handler may have interrupted a write to the same stream.
        log.info("Interrupted. Saving and stopping; a second interrupt stops at once.")
        if self._has_stopped.wait(_STEP_PATIENCE_SECONDS) or self._is_shielded:
            return
        log.warning(f"The step has not ended in {_STEP_PATIENCE_SECONDS:g} s. Breaking it off.")
        if sys.platform == "win32":
            signal.raise_signal(signal.SIGINT)
        else:  # Only a signal to that very thread wakes it from a blocking call.
            signal.pthread_kill(threading.main_thread().ident or 0, number)
