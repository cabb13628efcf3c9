"""Where updates run: in the loop's thread, or in one beside it."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from drillyard.run.hardware import torch_threads
from drillyard.system.machine import usable_cores

_POLL_SECONDS = 0.2  # On Windows, Ctrl+C does not end a wait.


class Learner:
    """Runs the updates of all behaviors one after the other, so that they do not fight for cores."""

    def __init__(self, game_processes: int = 0) -> None:
        # The loop acts while its games wait for it, so it needs no core beside theirs.
        self.spare_cores = max(usable_cores() - max(game_processes, 1), 1)
        self._executor = ThreadPoolExecutor(1, "drillyard-learner")
        self._latest: Future[None] | None = None

    @property
    def is_idle(self) -> bool:
        return self._latest is None or self._latest.done()

    def run(self, update: Callable[[], None], threads: int) -> None:
        self.wait()
        _run_with(threads, update)

    def start(self, update: Callable[[], None], threads: int) -> Future[None]:
        self._latest = self._executor.submit(_run_with, threads, update)
        return self._latest

    def wait(self) -> None:
        """Until every update has ended. Their errors stay in their futures."""
        while self._latest and not self._latest.done():
            wait([self._latest], _POLL_SECONDS)

    def close(self) -> None:
        self._executor.shutdown()


def _run_with(threads: int, update: Callable[[], None]) -> None:
    with torch_threads(threads):
        update()
