"""Where a crew runs: in a Ray actor, or in a child process. Run as a module, this file is that process."""

import os
import pickle
import subprocess
import sys
from abc import ABC, abstractmethod
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from drillyard.run.workers.worker import Outpost
from drillyard.system.processes import Child, longest_wait


class Host(ABC):
    @abstractmethod
    def serve(self, recipe: bytes | None, orders: bytes) -> Future[bytes]:
        """Calls `Outpost.serve` there. The future fails if the host is lost."""

    @abstractmethod
    def ask_to_quit(self) -> None:
        """The first half of `end`, so that many can shut down at the same time."""

    @abstractmethod
    def end(self, patience: float) -> None: ...


class RayHost(Host):
    def __init__(self, ray: Any, cpus: float) -> None:
        self._ray = ray
        self._actor = ray.remote(_RayOutpost).options(num_cpus=cpus, scheduling_strategy="SPREAD").remote()
        self._farewell: Any = None

    def serve(self, recipe: bytes | None, orders: bytes) -> Future[bytes]:
        future: Future[bytes] = self._actor.serve.remote(recipe, orders).future()
        return future

    def ask_to_quit(self) -> None:
        self._farewell = self._actor.disband.remote()

    def end(self, patience: float) -> None:
        if self._farewell is not None:
            self._ray.wait([self._farewell], timeout=min(patience, longest_wait.get()))
        self._ray.kill(self._actor)


class _RayOutpost:
    """Ray exports every method of an actor's class, and the outpost has a logging handler's too."""

    def __init__(self) -> None:
        self._outpost = Outpost()
        self._outpost.capture_log()

    def serve(self, recipe: bytes | None, orders: bytes) -> bytes:
        return self._outpost.serve(recipe, orders)

    def disband(self) -> None:
        self._outpost.disband()


class ProcessHost(Host):
    """Trades pickles over the child's standard pipes, as a subprocess of an environment does."""

    def __init__(self, name: str) -> None:
        self._child = Child(name, [sys.executable, "-m", __name__], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._thread = ThreadPoolExecutor(1, "drillyard-worker")

    def serve(self, recipe: bytes | None, orders: bytes) -> Future[bytes]:
        return self._thread.submit(self._exchange, (recipe, orders))

    def ask_to_quit(self) -> None:
        assert self._child.process.stdin is not None
        self._child.expect_exit()
        self._thread.submit(self._child.process.stdin.close)

    def end(self, patience: float) -> None:
        self._child.end(patience)
        self._thread.shutdown()
        for pipe in filter(None, (self._child.process.stdin, self._child.process.stdout)):
            with suppress(OSError):
                pipe.close()

    def _exchange(self, request: tuple[bytes | None, bytes]) -> bytes:
        process = self._child.process
        assert process.stdin is not None and process.stdout is not None
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            reply: bytes = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
            raise OSError(f"its process {self._child.exit_description() or 'closed its pipe'}") from error
        return reply


if __name__ == "__main__":
    _replies, _outpost = os.fdopen(os.dup(1), "wb"), Outpost()
    os.dup2(2, 1)  # What an environment prints must stay out of the pipe.
    _outpost.capture_log()
    with suppress(EOFError, BrokenPipeError):
        while True:
            pickle.dump(_outpost.serve(*pickle.load(sys.stdin.buffer)), _replies)
            _replies.flush()
    _outpost.disband()
