"""The gRPC server that one player calls."""

import errno
import selectors
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from drillyard.envs.unity.encoding import CLOSE_REPLY
from drillyard.envs.unity.http2 import GrpcChannel
from drillyard.errors import InputError

EXCHANGE = "/communicator_objects.UnityToExternalProto/Exchange"
_NO_SUCH_ADDRESS = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)


class PortInUseError(InputError):
    def __init__(self, port: int, how: str = "with --base-port") -> None:
        super().__init__(
            f"Port {port} is in use or reserved, probably by another trainer. Stop that one, or set another port {how}."
        )


@dataclass(eq=False, slots=True)
class Call:
    """A request whose sender is blocked until `answer`. Only the first answer counts."""

    request: bytes
    channel: GrpcChannel
    stream: int
    is_open: bool = True

    def answer(self, reply: bytes) -> None:
        if self.is_open:
            self.is_open = False
            self.channel.reply(self.stream, reply)


class Server:
    """Accepts and reads in threads of its own, so that a player can connect while the trainer is busy."""

    def __init__(self, address: str, port: int, post: Callable[[Call], None]) -> None:
        self._post = post
        self._name = f"drillyard-port-{port}"
        self._readers: dict[GrpcChannel, threading.Thread] = {}
        self._latest: dict[GrpcChannel, Call] = {}
        self._quitting = threading.Lock()
        self._is_quitting = False
        self._listeners = _listen(address, port)
        self._stop_signal, self._stop_sender = socket.socketpair()
        self._acceptor = threading.Thread(target=self._accept, name=self._name, daemon=True)
        self._acceptor.start()

    def ask_to_quit(self) -> None:
        """Tells the player to quit, in its open call or in its next one."""
        with self._quitting:
            self._is_quitting = True
            for call in self._latest.values():
                call.answer(CLOSE_REPLY)

    def stop(self) -> None:
        self.ask_to_quit()
        with self._stop_sender, suppress(OSError):  # A byte, since a forked child could keep the socket open.
            self._stop_sender.send(b"!")
        self._acceptor.join()
        for channel, reader in list(self._readers.items()):
            channel.close()
            reader.join(1)

    def _accept(self) -> None:
        with ExitStack() as stack:
            selector = stack.enter_context(selectors.DefaultSelector())
            for each in (*self._listeners, self._stop_signal):
                selector.register(stack.enter_context(each), selectors.EVENT_READ, each)
            while self._stop_signal not in (ready := [key.data for key, _ in selector.select()]):
                for listener in ready:
                    with suppress(OSError):  # The client has already left.
                        self._start_reader(listener.accept()[0])

    def _start_reader(self, connection: socket.socket) -> None:
        connection.setblocking(True)
        channel = GrpcChannel(connection, EXCHANGE)
        reader = threading.Thread(target=self._read, args=(channel,), name=self._name, daemon=True)
        self._readers[channel] = reader
        reader.start()

    def _read(self, channel: GrpcChannel) -> None:
        for stream, request in channel.calls():
            with self._quitting:
                self._latest[channel] = call = Call(request, channel, stream)
                if self._is_quitting:
                    call.answer(CLOSE_REPLY)
                else:
                    self._post(call)
        with self._quitting:
            self._latest.pop(channel, None)
            del self._readers[channel]


def _listen(address: str, port: int) -> list[socket.socket]:
    """Unity dials "localhost", which may mean either loopback, so both are served where both exist."""
    listeners: list[socket.socket] = []
    for host in ("127.0.0.1", "::1") if address == "localhost" else (address,):
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        takes_both = host == "::" and socket.has_dualstack_ipv6()
        try:
            listeners.append(socket.create_server((host, port), family=family, dualstack_ipv6=takes_both))
            listeners[-1].setblocking(False)
        except OSError as error:
            if error.errno not in _NO_SUCH_ADDRESS and not isinstance(error.__context__, socket.gaierror):
                for listener in listeners:
                    listener.close()
                raise PortInUseError(port) from error
    if not listeners:
        raise InputError(f"Cannot listen on '{address}': it is not an address of this machine. Check --listen-address.")
    return listeners
