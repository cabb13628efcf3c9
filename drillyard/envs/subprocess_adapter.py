"""A Python environment in a process of its own."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any

import cloudpickle

from drillyard.envs.adapter import EnvAdapter, EnvLostError, EnvStep, Parameters
from drillyard.envs.python_env import InProcessAdapter, PythonEnv
from drillyard.errors import InputError, RunError
from drillyard.specs import Actions, Team
from drillyard.system.processes import timeout_clock
from drillyard.system.remote import ProcessRemote, RemoteLostError

_EXIT_PATIENCE_SECONDS = 10


class SubprocessAdapter(EnvAdapter):
    """Calls an `InProcessAdapter` in that process, and posts each call's future once it is done."""

    def __init__(self, name: str, make: Callable[[], PythonEnv], timeout: float) -> None:
        try:
            cloudpickle.dumps(make)
        except Exception as error:
            raise InputError(
                f"The environment cannot be sent to a subprocess ({error}). Pass a function that makes it."
            ) from error
        self.name = name
        self._make = make
        self._timeout = timeout
        self._remote: ProcessRemote | None = None
        self._parameters: Parameters = {}
        self._asked_at = 0.0

    def start(self, post: Callable[[Any], None]) -> None:
        if self._remote:
            self._remote.end(patience=0)
        self._post = post
        self._remote = ProcessRemote(self.name, partial(_start_there, self.name, self._make, self._parameters))
        self.reset()

    def read(self, posted: tuple[ProcessRemote, Future[EnvStep | None]]) -> EnvStep | None:
        remote, future = posted
        if remote is not self._remote:  # From before a restart.
            return None
        try:
            step = future.result()
        except RemoteLostError as loss:
            raise EnvLostError(f"{self.name[0].upper()}{self.name[1:]} is lost: {loss}.") from loss
        except RunError as error:
            raise EnvLostError(str(error)) from error
        if step and step.fresh:
            remote.child.note_descendants()  # After a crash its child processes could not be found.
        return step

    def send(self, actions: Mapping[Team, Actions]) -> None:
        self._call("read", actions)

    def reset(self) -> None:
        self._call("read", None)

    def set_parameters(self, parameters: Parameters) -> None:
        self._parameters = parameters
        if self._remote:
            self._call("set_parameters", parameters)

    def check(self) -> None:
        if self._remote and timeout_clock.now() - self._asked_at > self._timeout:
            self._remote.end(patience=0)
            raise EnvLostError(
                f"No answer from {self.name} for {self._timeout} s. If it is slow, raise --timeout-wait."
            )

    def ask_to_quit(self) -> None:
        if self._remote:
            self._remote.ask_to_quit()

    def close(self) -> None:
        if self._remote:
            self._remote.end(_EXIT_PATIENCE_SECONDS)

    def _call(self, method: str, argument: Any) -> None:
        remote = self._remote
        assert remote is not None
        self._asked_at = timeout_clock.now()
        remote.call(method, argument).add_done_callback(lambda future: self._post((remote, future)))


def _start_there(name: str, make: Callable[[], PythonEnv], parameters: Parameters) -> InProcessAdapter:
    adapter = InProcessAdapter(name, make)
    adapter.set_parameters(parameters)
    adapter.start(post=lambda _: None)  # Its `read` is called directly.
    return adapter
