"""A simulation in a process of its own. Run as a module, this file is that process.

It is not `multiprocessing`, whose spawn would import the user's script again and whose fork Windows lacks. The two
sides trade pickles over the child's standard pipes, so the child exits when the trainer does, however it died.
One that is too busy to notice is ended by the watchdog that every `Child` has.
"""

import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO, Any

import cloudpickle

from drillyard.envs.adapter import EnvAdapter, EnvLostError, EnvStep, Parameters
from drillyard.envs.python_env import InProcessAdapter, PythonEnv
from drillyard.errors import DrillyardError, InputError, RunError
from drillyard.specs import Actions, Team
from drillyard.system.processes import Child, timeout_clock

_EXIT_PATIENCE_SECONDS = 10


class SubprocessAdapter(EnvAdapter):
    def __init__(self, name: str, make: Callable[[], PythonEnv], timeout: float) -> None:
        self.name = name
        try:
            self._recipe = cloudpickle.dumps(make)
        except Exception as error:
            raise InputError(
                f"The environment cannot be sent to a subprocess ({error}). Pass a function that makes it."
            ) from error
        self._timeout = timeout
        self._child: Child | None = None
        self._parameters: Parameters = {}
        self._asked_at = 0.0

    def start(self, post: Callable[[Any], None]) -> None:
        if self._child:
            self._end(patience=0)
        command = [sys.executable, "-m", __name__]
        self._child = child = Child(self.name, command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        threading.Thread(target=_relay, args=(child, post), daemon=True).start()
        self._write((sys.path, self.name, self._recipe, self._parameters))

    def read(self, posted: tuple[Child, EnvStep | DrillyardError]) -> EnvStep | None:
        child, news = posted
        if child is not self._child:
            return None
        if isinstance(news, RunError):
            raise EnvLostError(str(news)) from news
        if isinstance(news, DrillyardError):
            raise news
        if news.fresh:
            child.note_descendants()  # After a crash it would be too late.
        return news

    def send(self, actions: Mapping[Team, Actions]) -> None:
        self._write(("send", actions))

    def reset(self) -> None:
        self._write(("reset",))

    def set_parameters(self, parameters: Parameters) -> None:
        self._parameters = parameters
        if self._child:
            self._write(("set_parameters", parameters))

    def check(self) -> None:
        assert self._child is not None
        if how := self._child.exit_description():
            raise EnvLostError(f"The process of {self.name} {how}.")
        if timeout_clock.now() - self._asked_at > self._timeout:
            self._child.end(patience=0)
            raise EnvLostError(
                f"No answer from {self.name} for {self._timeout} s. If it is slow, raise --timeout-wait."
            )

    def ask_to_quit(self) -> None:
        if self._child and self._child.process.stdin:
            self._child.expect_exit()
            with suppress(OSError):
                self._child.process.stdin.close()

    def close(self) -> None:
        if self._child:
            self._end(_EXIT_PATIENCE_SECONDS)

    def _end(self, patience: float) -> None:
        assert self._child is not None
        self.ask_to_quit()
        self._child.end(patience)

    def _write(self, request: tuple[Any, ...]) -> None:
        assert self._child is not None and self._child.process.stdin is not None
        self._asked_at = timeout_clock.now()
        with suppress(OSError):  # A dead child is found by `check`.
            _dump(request, self._child.process.stdin)


def _dump(value: Any, pipe: IO[bytes]) -> None:
    pickle.dump(value, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _relay(child: Child, post: Callable[[Any], None]) -> None:
    assert child.process.stdout is not None
    with child.process.stdout as replies, suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            post((child, pickle.load(replies)))


def _serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    sys.path[:], name, recipe, parameters = pickle.load(requests)
    worker = InProcessAdapter(name, lambda: pickle.loads(recipe)())
    try:
        worker.set_parameters(parameters)
        worker.start(lambda posted: _dump(worker.read(posted), replies))
        while True:
            method, *arguments = pickle.load(requests)
            getattr(worker, method)(*arguments)
    except DrillyardError as error:
        error.add_note(traceback.format_exc())  # A traceback does not survive pickling.
        _dump(error, replies)
        requests.read()  # Exiting now could be noticed before the error is.
    finally:
        worker.close()


if __name__ == "__main__":
    _replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What the environment prints must stay out of the pipe.
    with suppress(EOFError, BrokenPipeError):
        _serve(sys.stdin.buffer, _replies)
