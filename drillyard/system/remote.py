"""An object that lives in a child process or in a Ray actor, and the connection to Ray.

The process is not one of `multiprocessing`, whose spawn would import the user's script again and whose fork Windows
lacks. The two sides trade pickles over the child's standard pipes, so the child exits when its parent does, however
that died. One that is too busy to notice is ended by the watchdog that every `Child` has.
"""

import copyreg
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import IO, Any
from unittest import mock

import cloudpickle
import numpy as np

from drillyard import __version__
from drillyard.errors import DrillyardError, InputError, RunError
from drillyard.system.plugins import user_errors
from drillyard.system.processes import Child, longest_wait

_LOCAL_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, 0 makes Ray's processes bind to loopback.
}
_PIPE_BYTES = 16_384  # What an empty pipe takes without a reader.
_LENGTH_BYTES = 8  # A message on a pipe is its length, and then itself.
_requests: BufferedReader  # Only in the child.


def import_ray() -> Any:
    try:
        import ray
    except ImportError as error:
        raise InputError(f"This needs Ray ({error}). Install Drillyard with its `ray` extra.") from error
    return ray


@contextmanager
def staying_local() -> Iterator[None]:
    """Around the start of a node on this machine.

    Even with the dashboard and usage reports off, Ray's API server asks the clouds' metadata addresses where it is
    running. No option prevents that, and tasks and actors do not need the server, so it is not started.
    """
    import_ray()
    with (
        mock.patch.dict(os.environ, _LOCAL_ENVIRONMENT),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        mock.patch("ray._private.node.Node.start_api_server", lambda node, **_: setattr(node, "_webui_url", "")),
    ):
        yield


@contextmanager
def connected(address: str | None, local_cpus: int) -> Iterator[Any]:
    """Gives `ray`, joined to a cluster or started here. A connection that the caller made is used, and left open."""
    ray = import_ray()
    if ray.is_initialized():
        yield ray
        return
    with ExitStack() as stack:
        stack.callback(ray.shutdown)
        options = {"logging_level": logging.ERROR, "log_to_driver": True}
        address = None if address == "local" else address  # Ray's own word for starting one.
        on_termination = signal.getsignal(signal.SIGTERM)
        try:
            if address:
                ray.init(address, **options)
            else:
                with staying_local():
                    ray.init("local", num_cpus=local_cpus, num_gpus=0, include_dashboard=False, **options)
        except (ConnectionError, ValueError, RuntimeError) as error:
            if address:
                raise InputError(
                    f"Cannot join the Ray cluster at '{address}': {error}\nRun this on a node of the cluster, with "
                    "the same versions of Python and Ray. Without an address, a local Ray is started."
                ) from error
            raise RunError(f"Cannot start a local Ray: {error}") from error
        if on_termination is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_termination)  # Ray's own handler exits at once, even within a save.
        yield ray


class RemoteLostError(Exception):
    """The process or the node is gone. The text says how, as in "its process exited with status 1"."""


class Remote(ABC):
    """The object is what `make()` returns there. It has a `close()`. If `make` fails, every call fails as it did."""

    @abstractmethod
    def call(self, method: str, *arguments: Any) -> Future[Any]:
        """Does not wait. Calls run in order, and their arguments and results are pickled.

        The future fails with `RemoteLostError`, or with the `DrillyardError` that was raised there. Any other
        exception comes back as a `RunError`.
        """

    @abstractmethod
    def ask_to_quit(self) -> None:
        """Has the object closed after its calls. It does not wait, so that many can shut down together."""

    @abstractmethod
    def end(self, patience: float) -> None:
        """Asks it to quit, and kills what is left after `patience` seconds."""


class ProcessRemote(Remote):
    def __init__(self, name: str, make: Callable[[], Any]) -> None:
        set_up = _pack(name, make)
        # -P keeps a random.py in the working directory from hiding the real one.
        command = [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"]
        self.child = Child(name, command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.child.process.stdin is not None
        self._requests = self.child.process.stdin
        self._unanswered: deque[Future[Any]] = deque()
        self._lock = threading.Lock()  # So that no call is added between a loss and its announcement.
        self._loss: str | None = None
        self._is_quitting = False
        self._writer = ThreadPoolExecutor(1, "drillyard-remote")
        self._send(set_up)
        threading.Thread(target=self._read_replies, args=[self.child.process.stdout], daemon=True).start()

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        return self._send(_dumps((method, arguments)))

    def ask_to_quit(self) -> None:
        if not self._is_quitting:
            self._is_quitting = True
            self.child.expect_exit()
            self._writer.submit(self._requests.close)

    def end(self, patience: float) -> None:
        self.ask_to_quit()
        self.child.end(patience)
        self._writer.shutdown(wait=False)

    def _send(self, request: bytes) -> Future[Any]:
        future: Future[Any] = Future()
        with self._lock:
            if self._loss or self._is_quitting:
                future.set_exception(RemoteLostError(self._loss or "its process was asked to quit"))
                return future
            is_idle = not self._unanswered
            self._unanswered.append(future)
        if is_idle and len(request) < _PIPE_BYTES:  # It cannot block, and a thread would first wait for the GIL.
            _write(self._requests, request)
        else:
            self._writer.submit(_write, self._requests, request)
        return future

    def _read_replies(self, replies: IO[bytes]) -> None:
        with replies:
            while reply := _read(replies):
                _resolve(self._unanswered.popleft(), reply)
        with suppress(subprocess.TimeoutExpired):
            self.child.process.wait(1)
        with self._lock:
            self._loss = f"its process {self.child.exit_description() or 'closed its pipe'}"
        while self._unanswered:
            self._unanswered.popleft().set_exception(RemoteLostError(self._loss))


class RayRemote(Remote):
    """Needs a connection, which `connected` makes. Its calls wait until a node has room for the actor."""

    def __init__(self, make: Callable[[], Any], **actor_options: Any) -> None:
        set_up = _pack("a Ray actor", make)
        self._ray = import_ray()
        self._actor = self._ray.remote(_ObjectServer).options(**actor_options).remote()
        self._actor.set_up.remote(set_up)
        self._closing: Any = None

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()

        def relay(reply: Future[bytes]) -> None:
            if error := reply.exception():
                future.set_exception(RemoteLostError(str(error).strip()))
            else:
                _resolve(future, reply.result())

        self._actor.answer.remote(_dumps((method, arguments))).future().add_done_callback(relay)
        return future

    def ask_to_quit(self) -> None:
        if self._closing is None:
            self._closing = self._actor.close.remote()

    def end(self, patience: float) -> None:
        self.ask_to_quit()
        self._ray.wait([self._closing], timeout=min(patience, longest_wait.get()))
        self._ray.kill(self._actor)


class _ObjectServer:
    """The other side: it holds the object, and turns pickled calls into pickled results or errors."""

    def __init__(self) -> None:
        self._name = ""
        self._object: Any = None
        self._refusal: bytes | None = None

    def set_up(self, request: bytes) -> bytes:
        self._name, *arguments = pickle.loads(request)
        reply = self._reply(lambda: self._make(*arguments))
        if self._object is None:
            self._refusal = reply
        return reply

    def answer(self, request: bytes) -> bytes:
        return self._refusal or self._reply(lambda: self._call(*pickle.loads(request)))

    def close(self) -> None:
        if self._object is not None:
            self._object.close()

    def _make(self, version: str, folder: str, import_path: list[str], make: bytes) -> None:
        if version != __version__:
            raise InputError(f"A node has Drillyard {__version__}, and this machine {version}. Install the same one.")
        with suppress(OSError):  # Relative paths mean the same wherever this folder exists.
            os.chdir(folder)
        sys.path[:] = dict.fromkeys(import_path + sys.path)
        self._object = pickle.loads(make)()

    def _call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        return getattr(self._object, method)(*arguments)

    def _reply(self, work: Callable[[], Any]) -> bytes:
        try:
            with user_errors(self._name):
                return _dumps(work())
        except DrillyardError as error:
            error.add_note(traceback.format_exc())  # A traceback does not survive pickling.
            return _dumps(error)


def _pack(name: str, make: Callable[[], Any]) -> bytes:
    """`make` is a pickle within a pickle, because the other side can load it only once it has this import path."""
    return _dumps((name, __version__, str(Path.cwd()), sys.path, cloudpickle.dumps(make)))


def _dumps(value: Any) -> bytes:
    file = BytesIO()
    pickler = pickle.Pickler(file, pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = copyreg.dispatch_table | {np.ndarray: _reduce_array}
    pickler.dump(value)
    return file.getvalue()


def _reduce_array(array: np.ndarray) -> Any:
    """A step is many small arrays, and numpy's own form, with an object for the dtype, takes far longer for those."""
    if array.dtype.kind in "biuf" and array.flags.c_contiguous and array.nbytes < _PIPE_BYTES:
        return np.ndarray, (array.shape, array.dtype.str, bytearray(array.tobytes()))
    return array.__reduce_ex__(pickle.HIGHEST_PROTOCOL)


def _resolve(future: Future[Any], reply: bytes) -> None:
    try:
        result = pickle.loads(reply)
    except Exception as error:
        result = error
    if isinstance(result, Exception):
        future.set_exception(result)
    else:
        future.set_result(result)


def _write(pipe: IO[bytes], message: bytes) -> None:
    with suppress(OSError):  # The reader finds out that the other side is gone.
        pipe.write(len(message).to_bytes(_LENGTH_BYTES) + message)
        pipe.flush()


def _read(pipe: IO[bytes]) -> bytes:
    """The next message, or none once the other side is gone."""
    length = int.from_bytes(pipe.read(_LENGTH_BYTES))
    message = pipe.read(length)
    return message if len(message) == length else b""


def wait_until_asked_to_quit() -> None:
    """For a thread in a `ProcessRemote`, so that its last call can stop early. It also returns if the parent dies."""
    _requests.peek()


def _serve() -> None:
    """The child's main function."""
    global _requests
    # The pipes move off the standard streams, so that what the object prints or reads stays out of them. On Windows a
    # read that waits on descriptor 0 would also block any library that looks at it.
    _requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(2, 1)
    if sys.platform != "win32":  # A fork that held the pipe open would hide the end of this process.
        os.register_at_fork(after_in_child=lambda: os.dup2(nowhere, replies.fileno()))
    server = _ObjectServer()
    handle = server.set_up
    try:
        while request := _read(_requests):
            _write(replies, handle(request))
            handle = server.answer
    finally:
        server.close()
