"""As much of HTTP/2 (RFC 9113) as a server of one unary gRPC method needs.

grpcio's server passes each call through three threads, which all wait for the interpreter while an update runs. The h2
library spends longer on headers than the policy does on acting. Here a call wakes one thread, and a reply is one write.
"""

import selectors
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress

import hpack

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = 0, 1, 3, 4, 6, 7, 8, 9
END_STREAM, ACK, END_HEADERS, PADDED, PRIORITY = 0x1, 0x1, 0x4, 0x8, 0x20
INITIAL_WINDOW_SIZE, MAX_FRAME_SIZE = 4, 5
NO_ERROR, CANCEL = 0, 8

MOST_MESSAGE_BYTES = 2**29  # 256 agents with uncompressed cameras of 256 x 256 send 200 MB.
MOST_SMALL_BYTES = 2**16  # Of headers, other frames without data, and a stranger's message. A handshake has about 60.
MOST_STREAMS = 8  # Unity makes one call at a time.

_FIRST_WINDOW, _LARGEST_WINDOW = 2**16 - 1, 2**31 - 1
_USUAL_FRAME, _LARGEST_FRAME = 2**14, 2**24 - 1
_FRAME_HEAD = struct.Struct(">IBI")  # Length << 8 | kind, flags, stream.
_MESSAGE_HEAD = struct.Struct(">?I")  # gRPC's: whether it is compressed, and its length.
_SETTING = struct.Struct(">HI")
_LIMITS = _SETTING.pack(INITIAL_WINDOW_SIZE, _LARGEST_WINDOW) + _SETTING.pack(MAX_FRAME_SIZE, _LARGEST_FRAME)
_READ_BYTES = 2**16


def _literal(headers: dict[str, str]) -> bytes:
    """Never indexed, so that the same bytes serve every reply."""
    return hpack.Encoder().encode([(*each, True) for each in headers.items()], huffman=False)


_REPLY_HEADERS = _literal({":status": "200", "content-type": "application/grpc"})
_REPLY_TRAILERS = _literal({"grpc-status": "0"})


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return _FRAME_HEAD.pack(len(payload) << 8 | kind, flags, stream) + payload


class ProtocolError(Exception):
    """The message says what the client did."""


class GrpcChannel:
    """One client's connection. One thread at a time may `receive`, and any may `reply`."""

    def __init__(self, connection: socket.socket, path: str, may_be_player: Callable[["GrpcChannel"], bool]) -> None:
        self.reading = threading.Lock()
        self.is_open = True
        self._socket = connection
        self._selector = selectors.DefaultSelector()
        self._selector.register(connection, selectors.EVENT_READ)
        self._incoming = bytearray()  # What has arrived of the next frame.
        self._has_preface = False
        self._first_headers: bytes | None = b""  # Only these are decoded, since a player never calls another method.
        self._unacknowledged = 0  # Bytes of data.
        self._path = path.encode()
        self._may_be_player = may_be_player
        self._lock = threading.RLock()  # Guards the windows, and keeps writes whole.
        self._changed = threading.Condition(self._lock)
        self._first_window = _FIRST_WINDOW
        self._window = _FIRST_WINDOW  # The bytes that the client will take, over all streams.
        self._credits: dict[int, int] = {}  # By open stream: its window less `_first_window`.
        self._requests: dict[int, bytearray] = {}  # By stream, while they arrive.

    def has_data(self, seconds: float) -> bool:
        """Waits that long for `receive` to have something to read."""
        return bool(self._selector.select(seconds))

    def receive(self) -> Iterator[tuple[int, bytes]]:
        """Reads once, and gives the stream and request of each call that is now whole. Hold `reading` for it."""
        data, incoming = self._socket.recv(_READ_BYTES), self._incoming
        if not data:
            if incoming and self._has_preface:
                raise ProtocolError("it left in the middle of a frame")
            self.is_open = False
        incoming += data
        if not self._has_preface:
            self._read_preface()
        try:
            while self._has_preface and len(incoming) >= _FRAME_HEAD.size:
                size_and_kind, flags, stream = _FRAME_HEAD.unpack_from(incoming)
                size, kind = divmod(size_and_kind, 256)
                self._check_size(kind, size)
                if len(incoming) < (end := _FRAME_HEAD.size + size):
                    break
                payload = bytes(memoryview(incoming)[_FRAME_HEAD.size : end])
                del incoming[:end]
                if (request := self._read_frame(kind, flags, stream, payload)) is not None:
                    yield stream, request
        except (IndexError, struct.error, hpack.HPACKError) as error:
            raise ProtocolError(f"it sent a malformed frame ({error!r:.200})") from error

    def reply(self, stream: int, message: bytes) -> None:
        """It never blocks: a reply that may have to wait for the client gets a thread of its own."""
        body = _MESSAGE_HEAD.pack(False, len(message)) + message
        with self._lock:
            if stream in self._credits and len(body) <= min(self._room(stream), _USUAL_FRAME):
                self._write_reply(stream, body)
            else:
                threading.Thread(target=self._write_reply, args=(stream, body), daemon=True).start()

    def set_timeout(self, seconds: float | None) -> None:
        self._socket.settimeout(seconds)

    def ping(self) -> None:
        """A peer that vanished without closing its connection is found out only by a write."""
        with suppress(OSError):
            self._write(frame(PING, 0, 0, bytes(8)))

    def close(self) -> None:
        """From any thread. The next `receive` finds that the client has left."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def release(self) -> None:
        """After the last `receive`."""
        self.close()
        with self.reading, self._lock:
            self._credits.clear()
            self._changed.notify_all()
            self._selector.close()
            self._socket.close()

    def _read_preface(self) -> None:
        if not PREFACE.startswith(start := bytes(self._incoming[: len(PREFACE)])):
            raise ProtocolError(f"it began with {start!r}, which is not HTTP/2")
        if start == PREFACE:
            del self._incoming[: len(PREFACE)]
            self._has_preface = True
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._write(frame(SETTINGS, 0, 0, _LIMITS) + _window_update(_LARGEST_WINDOW - _FIRST_WINDOW))

    def _read_frame(self, kind: int, flags: int, stream: int, payload: bytes) -> bytes | None:
        """The request that it completes, if any."""
        size = len(payload)
        if kind in (DATA, HEADERS) and flags & PADDED:
            payload = payload[1 : size - payload[0]]
        if kind == DATA:
            self._add_data(stream, payload)
            self._unacknowledged += size
            if self._unacknowledged > _LARGEST_FRAME:
                self._write(_window_update(self._unacknowledged))
                self._unacknowledged = 0
            if flags & END_STREAM and self._first_headers is None:
                return _message_in(self._requests.pop(stream))
        elif kind in (HEADERS, CONTINUATION):
            self._open(stream)
            if self._first_headers is not None:
                self._first_headers += payload[5:] if flags & PRIORITY else payload
                self._check_size(HEADERS, len(self._first_headers))
                if flags & END_HEADERS:
                    self._check_path(self._first_headers)
                    self._first_headers = None
        else:
            self._control(kind, flags, stream, payload)
        return None

    def _check_size(self, kind: int, size: int) -> None:
        """Of a frame before it is read. Data counts with all that waits for the rest of its message."""
        if kind == DATA:
            size += sum(map(len, self._requests.values()))
        if size > MOST_SMALL_BYTES:
            most = MOST_MESSAGE_BYTES if kind == DATA and self._may_be_player(self) else MOST_SMALL_BYTES
            if size > most:
                what = {DATA: "a message", HEADERS: "headers"}.get(kind, f"a frame of type {kind}")
                raise ProtocolError(f"it sent {what} of over {most:,} bytes")

    def _check_path(self, headers: bytes) -> None:
        path = dict(hpack.Decoder(MOST_SMALL_BYTES).decode(headers, raw=True)).get(b":path")
        if path != self._path:
            raise ProtocolError(f"it called {path!r:.200}, which is not the method of ML-Agents")

    def _open(self, stream: int) -> None:
        self._credits.setdefault(stream, 0)
        self._requests.setdefault(stream, bytearray())
        if max(len(self._credits), len(self._requests)) > MOST_STREAMS:
            raise ProtocolError(f"it had over {MOST_STREAMS} calls open at once")

    def _add_data(self, stream: int, payload: bytes) -> None:
        if (body := self._requests.get(stream)) is None:
            raise ProtocolError("it sent data outside a call")
        body += payload
        if len(body) >= _MESSAGE_HEAD.size:  # So a message that cannot be taken is refused by its first frame.
            size = _MESSAGE_HEAD.size + _MESSAGE_HEAD.unpack_from(body)[1]
            if len(body) > size:
                raise ProtocolError("it sent more than the message that it announced")
            self._check_size(DATA, size - len(body))

    def _control(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        if kind in (RST_STREAM, GOAWAY):
            reason = payload[4:] if kind == GOAWAY else payload
            if (code := int.from_bytes(reason[:4])) not in (NO_ERROR, CANCEL):
                raise ProtocolError(f"it reported HTTP/2 error {code}: {reason[4:200].decode(errors='replace')!r}")
        with self._lock:
            if kind == WINDOW_UPDATE and not stream:
                self._window += int.from_bytes(payload)
            elif kind == WINDOW_UPDATE and stream in self._credits:
                self._credits[stream] += int.from_bytes(payload)
            elif kind == RST_STREAM:
                self._credits.pop(stream, None)
                self._requests.pop(stream, None)
            elif kind == SETTINGS and not flags & ACK:
                self._first_window = dict(_SETTING.iter_unpack(payload)).get(INITIAL_WINDOW_SIZE, self._first_window)
                self._write(frame(SETTINGS, ACK, 0))
            elif kind == PING and not flags & ACK:
                self._write(frame(PING, ACK, 0, payload))
            self._changed.notify_all()

    def _write_reply(self, stream: int, body: bytes) -> None:
        frames, sent = [frame(HEADERS, END_HEADERS, stream, _REPLY_HEADERS)], 0
        with self._lock, suppress(OSError):  # The reader finds out that the client has gone.
            while stream in self._credits:
                if sent == len(body):
                    del self._credits[stream]
                    self._write(b"".join([*frames, frame(HEADERS, END_HEADERS | END_STREAM, stream, _REPLY_TRAILERS)]))
                elif (size := min(self._room(stream), _USUAL_FRAME, len(body) - sent)) > 0:
                    frames.append(frame(DATA, 0, stream, body[sent : sent + size]))
                    sent += size
                    self._window -= size
                    self._credits[stream] -= size
                else:
                    self._write(b"".join(frames))
                    frames = []
                    self._changed.wait()

    def _room(self, stream: int) -> int:
        return min(self._window, self._first_window + self._credits[stream])

    def _write(self, frames: bytes) -> None:
        with self._lock:
            self._socket.sendall(frames)


def _window_update(size: int) -> bytes:
    return frame(WINDOW_UPDATE, 0, 0, size.to_bytes(4))


def _message_in(body: bytearray) -> bytes:
    if _MESSAGE_HEAD.unpack_from(body) != (False, len(body) - _MESSAGE_HEAD.size):
        raise ProtocolError("its message is compressed or cut short")
    return bytes(memoryview(body)[_MESSAGE_HEAD.size :])
