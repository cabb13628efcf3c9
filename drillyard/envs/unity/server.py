"""The gRPC server that one player calls, and that turns every other client away."""

import errno
import logging
import selectors
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from drillyard.envs.unity.decoding import is_handshake, parse_message
from drillyard.envs.unity.encoding import CLOSE, CLOSE_REPLY, CONTINUE
from drillyard.envs.unity.http2 import GrpcChannel, ProtocolError
from drillyard.errors import InputError

log = logging.getLogger(__name__)

EXCHANGE = "/communicator_objects.UnityToExternalProto/Exchange"
MOST_CONNECTIONS = 16
MOST_SILENT_SECONDS = 10  # Before a handshake, which Unity sends as soon as it has connected.
RECONNECT_SECONDS = 1  # gRPC may replace its connection between two calls.
_TAKEOVER_SECONDS = 0.02  # After the last `poll`, the player's own thread reads again.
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
    is_last: bool = False  # Its answer told the player to quit.

    def answer(self, reply: bytes) -> None:
        if self.is_open:
            self.is_open, self.is_last = False, reply == CLOSE_REPLY
            self.channel.reply(self.stream, reply)


class Server:
    """Accepts and reads in threads of its own, so that a player can connect while the trainer is busy."""

    def __init__(self, address: str, port: int, post: Callable[[Call], None]) -> None:
        self._post = post
        self._port = port
        self._name = f"drillyard-port-{port}"
        self._readers: dict[GrpcChannel, threading.Thread] = {}
        self._latest: Call | None = None  # The player's. No other client's call is posted.
        self._left_at: float | None = None  # When the connection of that call closed.
        self._changed = threading.Condition()
        self._is_quitting = False
        self._polled_until = 0.0
        self._listeners = _listen(address, port)
        self._stop_signal, self._stop_sender = socket.socketpair()
        self._acceptor = threading.Thread(target=self._accept, name=self._name, daemon=True)
        self._acceptor.start()

    @property
    def has_lost_player(self) -> bool:
        """Whether its connection has closed, and no other has taken its place. A paused player keeps its own open."""
        left_at = self._left_at
        return left_at is not None and time.monotonic() - left_at > RECONNECT_SECONDS

    def poll(self, seconds: float) -> bool:
        """Waits for the player's next call by reading in this thread, which spares waking another one for each step.

        False if it could not, and so has not waited. The call is posted either way.
        """
        last, deadline = self._latest, time.monotonic() + seconds
        if last is None or last.is_open or not (channel := last.channel).is_open:
            return False
        self._polled_until = deadline
        if not channel.reading.acquire(blocking=False):  # Its thread hands over once it has read something.
            return False
        try:
            while self._latest is last and channel.is_open and (left := deadline - time.monotonic()) > 0:
                if channel.has_data(left):
                    self._receive(channel)
        finally:
            self._polled_until = time.monotonic() + _TAKEOVER_SECONDS
            channel.reading.release()
        return True

    def hang_up(self) -> None:
        """Makes room for another player."""
        if self._latest:
            self._latest.channel.close()

    def ask_to_quit(self) -> None:
        """Tells the player to quit, in its open call or in its next one."""
        with self._changed:
            self._is_quitting = True
            if self._latest:
                self._latest.answer(CLOSE_REPLY)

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
        channel = GrpcChannel(connection, EXCHANGE, self._may_be_player)
        channel.set_timeout(MOST_SILENT_SECONDS)
        reader = threading.Thread(target=self._read, args=(channel,), name=self._name, daemon=True)
        with self._changed:
            if len(self._readers) >= MOST_CONNECTIONS:  # The oldest goes, or idle clients could lock a player out.
                oldest = next(each for each in self._readers if not self._is_player(each))
                oldest.close()
                del self._readers[oldest]
                self._report(f"it was the oldest of over {MOST_CONNECTIONS}")
            self._readers[channel] = reader
        reader.start()

    def _read(self, channel: GrpcChannel) -> None:
        try:
            while channel.is_open:
                if self._is_player(channel) and time.monotonic() < self._polled_until:
                    time.sleep(_TAKEOVER_SECONDS)
                else:
                    with channel.reading:
                        self._receive(channel)
        finally:
            channel.is_open = False
            channel.release()
            with self._changed:
                self._readers.pop(channel, None)
                if self._is_player(channel):
                    self._left_at = time.monotonic()
                self._changed.notify_all()

    def _receive(self, channel: GrpcChannel) -> None:
        try:
            for stream, request in channel.receive() if channel.is_open else ():
                with self._changed:
                    if not self._is_player(channel):
                        self._admit(request)
                        channel.set_timeout(None)
                    self._latest = call = Call(request, channel, stream)
                    self._left_at = None
                    if self._is_quitting:
                        call.answer(CLOSE_REPLY)
                    else:
                        self._post(call)
            return
        except ProtocolError as error:
            self._report(str(error))
        except TimeoutError:
            self._report(f"it made no handshake, and was silent for {MOST_SILENT_SECONDS} s")
        except OSError as error:  # No fault of the protocol: a program that ends may reset its connection.
            log.debug(f"A connection to port {self._port} broke: {error}")
        channel.is_open = False

    def _admit(self, request: bytes) -> None:
        """Raises ProtocolError, unless a connection with this first call is to be the player's."""
        try:
            message = parse_message(request)
        except DecodeError as error:
            raise ProtocolError("its message is not one of ML-Agents") from error
        if self._latest and self._is_taken():
            self._latest.channel.ping()
        if not self._changed.wait_for(lambda: not self._is_taken(), RECONNECT_SECONDS):
            raise ProtocolError("another game is playing there. A second one needs a trainer and a port of its own")
        if not (is_handshake(message) or (self._awaits_return() and message.header.status in (CONTINUE, CLOSE))):
            raise ProtocolError("it did not begin with a handshake")

    def _is_player(self, channel: GrpcChannel) -> bool:
        return self._latest is not None and self._latest.channel is channel

    def _may_be_player(self, channel: GrpcChannel) -> bool:
        return self._is_player(channel) or self._awaits_return()

    def _is_taken(self) -> bool:
        """After Stop the Editor may leave its connection open."""
        return self._latest is not None and not self._latest.is_last and self._left_at is None

    def _awaits_return(self) -> bool:
        return self._left_at is not None and not self.has_lost_player

    def _report(self, cause: str) -> None:
        if not self._is_quitting:
            log.warning(f"Closed a connection to port {self._port}: {cause}.")


def _listen(address: str, port: int) -> list[socket.socket]:
    """Unity dials "localhost", which may mean either loopback, so both are served where both exist."""
    if sys.platform != "linux":
        _refuse_wildcard_holder(port)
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


def _refuse_wildcard_holder(port: int) -> None:
    """mlagents-learn listens on every address. Windows and macOS would let one address bind beside it, and take its
    players. Nothing listens here, so no firewall asks."""
    for family in (socket.AF_INET, socket.AF_INET6):
        try:
            with socket.socket(family) as trial:
                # Elsewhere this ignores closed connections. On Windows it would share the port.
                trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, sys.platform != "win32")
                trial.bind(("", port))
        except OSError as error:
            if error.errno not in _NO_SUCH_ADDRESS:
                raise PortInUseError(port) from error
