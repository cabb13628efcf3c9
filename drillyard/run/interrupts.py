"""Ctrl+C and SIGTERM as a request to save and stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK", "SIGHUP") if hasattr(signal, name)]


class Interrupts:
    """The first signal asks the loop to stop. A second breaks off whatever is running, unless that is a save."""

    def __init__(self) -> None:
        self.requested = False
        self._is_shielded = False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            # Under nohup SIGHUP is ignored, and must stay so.
            wanted = [s for s in _SIGNALS if s.name != "SIGHUP" or signal.getsignal(s) != signal.SIG_IGN]
            self._previous = {number: signal.signal(number, self._handle) for number in wanted}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    @contextmanager
    def shielded(self) -> Iterator[None]:
        before, self._is_shielded = self._is_shielded, True
        try:
            yield
        finally:
            self._is_shielded = before

    def _handle(self, _number: int, _frame: FrameType | None) -> None:
        if self.requested and not self._is_shielded:
            raise KeyboardInterrupt
        self.requested = True
