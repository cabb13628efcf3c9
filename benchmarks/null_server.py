"""Answers a Unity player with zeros as fast as Python can, which is the limit for any trainer written in it.

It shares no code with Drillyard, and serves one well-behaved player whose replies fit in one HTTP/2 frame.
"""

import argparse
import socket
import struct
import subprocess
from collections import defaultdict
from collections.abc import Iterator

HEADERS, TRAILERS = b"\x88\x0f\x10\x10application/grpc", b"\x00\x0bgrpc-status\x010"
WINDOW = 2**30


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, payload: bytes) -> bytes:
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def parse(message: bytes) -> dict[int, list]:
    """By field number: whole numbers as such, and all else as bytes."""
    fields, at = defaultdict(list), 0
    while at < len(message):
        (number, kind), value, shift = divmod(message[at], 8), 0, 0
        at += 1
        while kind != 5:
            value, shift, at = value | (message[at] & 127) << shift, shift + 7, at + 1
            if message[at - 1] < 128:
                break
        size = (value if kind == 2 else 4) if kind else 0
        fields[number].append(message[at : at + size] if kind else value)
        at += size
    return fields


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return struct.pack(">IBI", len(payload) << 8 | kind, flags, stream) + payload


def requests(connection: socket.socket) -> Iterator[tuple[int, bytes]]:
    incoming, body = connection.makefile("rb", 2**16), b""
    incoming.read(24)
    connection.sendall(frame(4, 0, 0, struct.pack(">HI", 4, WINDOW)) + frame(8, 0, 0, WINDOW.to_bytes(4)))
    while head := incoming.read(9):
        kind, flags, stream = struct.unpack(">BBI", head[3:])
        payload = incoming.read(int.from_bytes(head[:3]))
        if kind in (4, 6) and not flags:  # Settings and pings want an answer.
            connection.sendall(frame(kind, 1, 0, payload if kind == 6 else b""))
        elif kind == 0:
            body += payload
            if flags & 1:
                yield stream, body[5:]
                body = b""


def inputs(connection: socket.socket, most_steps: int) -> Iterator[tuple[int, bytes | None]]:
    """For each call, its stream and a UnityInputProto, or None to end the game."""
    calls, zeros, steps = requests(connection), {}, 0
    yield next(calls)[0], field(2, field(2, b"1.5.0") + field(4, b""))
    yield next(calls)[0], field(1, b"\x20\x01")
    for stream, request in calls:
        output, actions = parse(b"".join(parse(request)[2])), b""
        for brain in map(parse, parse(b"".join(output[2]))[5]):
            spec = parse(brain[9][0])
            zeros[brain[7][0]] = field(1, field(6, bytes(4 * sum(spec[1]))) + field(7, bytes(sum(spec[2]))))
        for entry in map(parse, parse(b"".join(output[1]))[2]):
            # `done` is field 8, which only the five bytes of a reward can precede.
            deciding = sum(each[5 * (each[0] == 0x3D)] != 0x40 for each in parse(b"".join(entry[2]))[1])
            actions += field(1, field(1, entry[1][0]) + field(2, zeros[entry[1][0]] * deciding)) if deciding else b""
            steps += deciding
        yield stream, field(1, actions) if output[1] and steps <= most_steps else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", type=int)
    parser.add_argument("--env", required=True)
    parser.add_argument("--base-port", type=int, required=True)
    parser.add_argument("--env-args", nargs=argparse.REMAINDER, default=[])
    options = parser.parse_args()
    with (
        socket.create_server(("127.0.0.1", options.base_port)) as listener,
        subprocess.Popen([options.env, "--mlagents-port", str(options.base_port), *options.env_args]),
        listener.accept()[0] as connection,
    ):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for stream, given in inputs(connection, options.steps):
            reply = field(1, b"\x08" + varint(400 if given is None else 200)) + field(3, given or b"")
            data = frame(0, 0, stream, struct.pack(">BI", 0, len(reply)) + reply)
            connection.sendall(frame(1, 4, stream, HEADERS) + data + frame(1, 5, stream, TRAILERS))


if __name__ == "__main__":
    main()
