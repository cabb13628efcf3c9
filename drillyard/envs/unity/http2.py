"""As much of HTTP/2 (RFC 9113) as a server of one unary gRPC method needs.

grpcio's server passes each call through three threads, which all wait for the interpreter while an update runs. The h2
library spends longer on headers than the policy does on acting. Here a call wakes one thread, and a reply is one write.
"""

import socket
import struct
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress

import hpack

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, RST_STREAM, SETTINGS, PING, WINDOW_UPDATE, CONTINUATION = 0, 1, 3, 4, 6, 8, 9
END_STREAM, ACK, END_HEADERS, PADDED, PRIORITY = 0x1, 0x1, 0x4, 0x8, 0x20
INITIAL_WINDOW_SIZE, MAX_FRAME_SIZE = 4, 5

_FIRST_WINDOW, _LARGEST_WINDOW = 2**16 - 1, 2**31 - 1
_USUAL_FRAME, _LARGEST_FRAME = 2**14, 2**24 - 1
_FRAME_HEAD = struct.Struct(">IBI")  # Length << 8 | kind, flags, stream.
_MESSAGE_HEAD = struct.Struct(">?I")  # gRPC's: whether it is compressed, and its length.
_SETTING = struct.Struct(">HI")


def _literal(headers: dict[str, str]) -> bytes:
    """Never indexed, so that the same bytes serve every reply."""
    return hpack.Encoder().encode([(*each, True) for each in headers.items()], huffman=False)


_REPLY_HEADERS = _literal({":status": "200", "content-type": "application/grpc"})
_REPLY_TRAILERS = _literal({"grpc-status": "0"})


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return _FRAME_HEAD.pack(len(payload) << 8 | kind, flags, stream) + payload


class GrpcChannel:
    """One client's connection. One thread reads its `calls`, and any may `reply`."""

    def __init__(self, connection: socket.socket, path: str) -> None:
        self._socket = connection
        self._path = path.encode()
        self._lock = threading.RLock()  # Guards the windows, and keeps writes whole.
        self._changed = threading.Condition(self._lock)
        self._first_window = _FIRST_WINDOW
        self._window = _FIRST_WINDOW  # The bytes that the client will take, over all streams.
        self._credits: dict[int, int] = {}  # By open stream: its window less `_first_window`.

    def calls(self) -> Iterator[tuple[int, bytes]]:
        """Each one's stream and request, until the client leaves or turns out to want something else."""
        with self._socket, self._socket.makefile("rb", 2**16) as incoming:
            with suppress(OSError, ValueError, IndexError, struct.error, hpack.HPACKError):
                self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if incoming.read(len(PREFACE)) == PREFACE:
                    yield from self._serve(incoming.read)
            with self._lock:
                self._credits.clear()
                self._changed.notify_all()

    def reply(self, stream: int, message: bytes) -> None:
        """It never blocks: a reply that may have to wait for the client gets a thread of its own."""
        body = _MESSAGE_HEAD.pack(False, len(message)) + message
        with self._lock:
            if stream in self._credits and len(body) <= min(self._room(stream), _USUAL_FRAME):
                self._write_reply(stream, body)
            else:
                threading.Thread(target=self._write_reply, args=(stream, body), daemon=True).start()

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _serve(self, read: Callable[[int], bytes]) -> Iterator[tuple[int, bytes]]:
        limits = _SETTING.pack(INITIAL_WINDOW_SIZE, _LARGEST_WINDOW) + _SETTING.pack(MAX_FRAME_SIZE, _LARGEST_FRAME)
        self._write(frame(SETTINGS, 0, 0, limits) + _window_update(_LARGEST_WINDOW - _FIRST_WINDOW))
        requests: dict[int, list[bytes]] = defaultdict(list)
        first_headers: bytes | None = b""  # Only these are decoded, since a player never calls another method.
        received = 0
        while head := read(_FRAME_HEAD.size):
            size_and_kind, flags, stream = _FRAME_HEAD.unpack(head)
            size, kind = divmod(size_and_kind, 256)
            payload = read(size)
            if kind in (DATA, HEADERS) and flags & PADDED:
                payload = payload[1 : size - payload[0]]
            if kind == DATA:
                requests[stream].append(payload)
                if (received := received + size) > _LARGEST_FRAME:
                    self._write(_window_update(received))
                    received = 0
                if flags & END_STREAM and first_headers is None:
                    yield stream, _message_in(b"".join(requests.pop(stream)))
            elif kind in (HEADERS, CONTINUATION):
                self._credits.setdefault(stream, 0)
                if first_headers is not None:
                    first_headers += payload[5:] if flags & PRIORITY else payload
                    if flags & END_HEADERS:
                        if (b":path", self._path) not in map(tuple, hpack.Decoder().decode(first_headers, raw=True)):
                            return
                        first_headers = None
            else:
                self._control(kind, flags, stream, payload)

    def _control(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        with self._lock:
            if kind == WINDOW_UPDATE and not stream:
                self._window += int.from_bytes(payload)
            elif kind == WINDOW_UPDATE and stream in self._credits:
                self._credits[stream] += int.from_bytes(payload)
            elif kind == RST_STREAM:
                self._credits.pop(stream, None)
            elif kind == SETTINGS and not flags & ACK:
                self._first_window = dict(_SETTING.iter_unpack(payload)).get(INITIAL_WINDOW_SIZE, self._first_window)
                self._write(frame(SETTINGS, ACK, 0))
            elif kind == PING and not flags & ACK:
                self._write(frame(PING, ACK, 0, payload))
            self._changed.notify_all()

    def _write_reply(self, stream: int, body: bytes) -> None:
        frames, sent = [frame(HEADERS, END_HEADERS, stream, _REPLY_HEADERS)], 0
        with (
            self._lock,
            suppress(OSError),
        ):  # Whoever waits for a client that has gone finds that out by its silence.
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


def _message_in(body: bytes) -> bytes:
    if _MESSAGE_HEAD.unpack_from(body) != (False, len(body) - _MESSAGE_HEAD.size):
        raise ValueError("not one whole, uncompressed message")
    return body[_MESSAGE_HEAD.size :]
