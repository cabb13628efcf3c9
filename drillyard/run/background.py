"""Runs updates beside the game, for `threaded: true`."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import torch


class Background:
    """One job at a time. Its owner leaves what the job touches alone until `finish` has returned True."""

    def __init__(self, threads: int) -> None:
        self._pool = ThreadPoolExecutor(1, "drillyard-learner", torch.set_num_threads, (threads,))
        self._job: Future[None] | None = None

    @property
    def is_busy(self) -> bool:
        return self._job is not None

    def start(self, job: Callable[[], None]) -> None:
        assert self._job is None
        self._job = self._pool.submit(job)

    def finish(self, wait: bool) -> bool:
        """Whether a job has just ended. Its error, if it had one, is raised here."""
        if self._job is None or not (wait or self._job.done()):
            return False
        error, self._job = self._job.exception(), None
        if error:
            raise error
        return True

    def close(self) -> None:
        self._pool.shutdown()
