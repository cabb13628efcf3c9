"""The gRPC server that one player calls."""

import errno
import os
import socket
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

from drillyard.envs.unity.encoding import CLOSE_REPLY
from drillyard.errors import InputError

# Both are read when grpc loads. Its logs would bury the run's own, and no child uses grpc after a fork.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

import grpc

SERVICE, METHOD = "communicator_objects.UnityToExternalProto", "Exchange"
_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_send_message_length", -1),
    ("grpc.so_reuseport", 0),  # Or two trainers would share a port and each get some of the calls.
    ("grpc.keepalive_time_ms", 2**31 - 1),  # Never: a ping's deadline would run on while the trainer is suspended.
]
_NO_SUCH_ADDRESS = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)


class PortInUseError(InputError):
    def __init__(self, port: int, how: str = "with --base-port") -> None:
        super().__init__(
            f"Port {port} is in use or reserved, probably by another trainer. Stop that one, or set another port {how}."
        )


class Call:
    """A request whose sender is blocked until `answer`."""

    def __init__(self, request: bytes) -> None:
        self.request = request
        self.replies: SimpleQueue[bytes] = SimpleQueue()

    def answer(self, reply: bytes) -> None:
        self.replies.put(reply)


class Server:
    def __init__(self, address: str, port: int, post: Callable[[Call], None]) -> None:
        self._post = post
        self._open_calls: set[Call] = set()
        self._closing = False
        hosts = _bindable_hosts(address, port)
        self._threads = ThreadPoolExecutor(4, f"drillyard-port-{port}")
        handlers = {METHOD: grpc.unary_unary_rpc_method_handler(self._exchange)}
        self._server = grpc.server(
            self._threads, [grpc.method_handlers_generic_handler(SERVICE, handlers)], options=_OPTIONS
        )
        try:
            for host in hosts:
                self._server.add_insecure_port(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
        except RuntimeError as error:  # Taken since the trial.
            raise PortInUseError(port) from error
        self._server.start()

    def ask_to_quit(self) -> None:
        """Tells the player to quit, in its open call or in its next one."""
        self._closing = True
        for call in list(self._open_calls):
            call.answer(CLOSE_REPLY)

    def stop(self) -> None:
        self.ask_to_quit()
        self._server.stop(grace=1).wait()
        self._threads.shutdown()

    def _exchange(self, request: bytes, _context: Any) -> bytes:
        call = Call(request)
        self._open_calls.add(call)
        try:
            if self._closing:
                return CLOSE_REPLY
            self._post(call)
            return call.replies.get()
        finally:
            self._open_calls.discard(call)


def _bindable_hosts(address: str, port: int) -> list[str]:
    """Unity dials "localhost", which may mean either loopback, so both are served where both exist."""
    hosts = []
    for host in ("127.0.0.1", "::1") if address == "localhost" else (address,):
        try:
            with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as trial:
                if sys.platform != "win32":  # There the option would allow binding a port that is in use.
                    trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                trial.bind((host, port))
            hosts.append(host)
        except OSError as error:
            if error.errno not in _NO_SUCH_ADDRESS and not isinstance(error, socket.gaierror):
                raise PortInUseError(port) from error
    if not hosts:
        raise InputError(f"Cannot listen on '{address}': it is not an address of this machine. Check --listen-address.")
    return hosts
