"""Feeds a tracker from a thread of its own, so that a slow, broken or silent one never holds up training."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial

from drillyard.metrics.statistics import StatsWriter, Summary
from drillyard.metrics.trackers import Tracker
from drillyard.system.processes import longest_wait

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 120.0  # At the end of a run.
_RETRY_SECONDS = 60.0


class TrackerWriter(StatsWriter):
    """What fails is tried again later, so an outage leaves no gap in a curve."""

    def __init__(self, tracker: Tracker) -> None:
        self.tracker = tracker
        self._calls: deque[Callable[[], None]] = deque()
        self._has_news = threading.Event()
        self._is_closing = self._is_open = self._has_warned = False
        self._thread = threading.Thread(target=self._work, name=f"drillyard-{tracker.title}", daemon=True)
        self._thread.start()

    def submit(self, call: Callable[..., None], *arguments: object) -> None:
        self._calls.append(partial(call, *arguments))
        self._has_news.set()

    def write_stats(self, category: str, values: Mapping[str, Summary], step: int) -> None:
        self.submit(
            self.tracker.log_values, category, {tag: each.aggregated_value for tag, each in values.items()}, step
        )

    def close(self) -> None:
        self._is_closing = True
        self._has_news.set()
        # One Ctrl+C still leaves time to send the model. A second one lowers the longest wait to 0.
        deadline = time.monotonic() + PATIENCE_SECONDS
        self._thread.join(2)
        if self._thread.is_alive():
            log.info(f"Waiting up to {PATIENCE_SECONDS:g} s for {self.tracker.title}. The run itself is saved.")
        while self._thread.is_alive() and time.monotonic() < deadline and longest_wait.get():
            self._thread.join(0.1)
        if self._calls or self._thread.is_alive():
            log.warning(f"{self.tracker.title} has not taken all of this run. Its folder has the whole record.")

    def _work(self) -> None:
        retry_at = 0.0
        while True:
            self._has_news.wait(_RETRY_SECONDS)
            self._has_news.clear()
            is_last = self._is_closing
            if (is_last or time.monotonic() >= retry_at) and not self._send_all(is_last):
                retry_at = time.monotonic() + _RETRY_SECONDS
            if is_last:
                return

    def _send_all(self, is_last: bool) -> bool:
        """One call that the tracker will never take must not block the rest, so it goes to the back."""
        self._is_open = self._is_open or self._attempt(self.tracker.open)
        failures = 0
        for _ in range(len(self._calls) if self._is_open else 0):
            if not self._attempt(call := self._calls.popleft()):
                self._calls.append(call)
                if (failures := failures + 1) > 1 and not is_last:
                    break
        return self._is_open and not failures

    def _attempt(self, call: Callable[[], None]) -> bool:
        try:
            call()
        except Exception as error:
            if not self._has_warned:
                log.warning(
                    f"{self.tracker.title} failed: {type(error).__name__}: {error}\nTraining goes on, and tries again."
                )
            self._has_warned = True
            return False
        return True
