"""The server's own HTTP/2, against gRPC's client and against frames that this client happens not to send."""

import socket
import struct
from queue import SimpleQueue

import grpc
import hpack
import numpy as np
import pytest

from drillyard.envs.unity.server import EXCHANGE, Server

DATA, HEADERS, RESET, SETTINGS, PING, WINDOW_UPDATE, CONTINUATION = 0, 1, 3, 4, 6, 8, 9
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
REQUEST = hpack.Encoder().encode([(":method", "POST"), (":scheme", "http"), (":path", EXCHANGE)])


@pytest.fixture
def calls(free_port):
    queue = SimpleQueue()
    server = Server("localhost", free_port, queue.put)
    yield queue
    server.stop()


@pytest.fixture
def channel(calls, free_port):
    options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
    with grpc.insecure_channel(f"localhost:{free_port}", options) as opened:
        yield opened


def frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


def call(stream, message):
    return frame(HEADERS, 4, stream, REQUEST) + frame(DATA, 1, stream, struct.pack(">BI", 0, len(message)) + message)


@pytest.fixture
def client(calls, free_port):
    with socket.create_connection(("127.0.0.1", free_port), 20) as opened:
        yield opened


def receive(client, size):
    received = b""
    while len(received) < size:
        more = client.recv(size - len(received))
        assert more, "The server has closed the connection."
        received += more
    return received


def frames_until_pong(client):
    """All that the server has sent so far, and after it has read all that it was sent."""
    client.sendall(frame(PING, 0, 0, b"12345678"))
    frames = []
    while (head := receive(client, 9))[3] != PING:
        frames.append((head[3], head[4], receive(client, int.from_bytes(head[:3]))))
    assert receive(client, 8) == b"12345678"
    return frames


def test_messages_of_any_size_arrive_whole_in_both_directions(channel, calls):
    rng = np.random.default_rng(0)
    edges = [0, 1, *range(16_378, 16_386), 65_530, 65_531, 9_000_000, 20_000_000]
    for size in [*edges, *rng.integers(40_000, size=300).tolist()]:
        request = rng.bytes(size)
        future = channel.unary_unary(EXCHANGE).future(request, timeout=60)
        received = calls.get(timeout=60)
        assert received.request == request
        received.answer(request[::-1])
        assert future.result() == request[::-1]


def test_a_call_of_another_method_never_reaches_the_trainer(channel, calls):
    with pytest.raises(grpc.RpcError):
        channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=20)
    assert calls.empty()


def test_padded_and_continued_frames_are_read_in_any_pieces(client, calls):
    sent = PREFACE + frame(SETTINGS, 0, 0) + frame(0xFA, 0, 0, b"unknown")
    sent += frame(HEADERS, 0x28, 1, b"\x02" + bytes(5) + REQUEST[:9] + bytes(2))
    sent += frame(CONTINUATION, 4, 1, REQUEST[9:])
    sent += frame(DATA, 8, 1, b"\x01" + b"\0\0\0\0\x02h" + b"\0") + frame(DATA, 0, 1, b"i") + frame(DATA, 1, 1)
    for byte in sent:
        client.sendall(bytes([byte]))
    assert calls.get(timeout=20).request == b"hi"


def test_a_reply_keeps_to_the_clients_window_without_holding_up_the_trainer(client, calls):
    client.sendall(PREFACE + frame(SETTINGS, 0, 0, struct.pack(">HI", 4, 8)) + call(1, b""))
    calls.get(timeout=20).answer(b"0123456789")
    frames = []
    for more, expected in ((0, b"012"), (4, b"0123456"), (100, b"0123456789")):
        client.sendall(frame(WINDOW_UPDATE, 0, 1, more.to_bytes(4)) if more else b"")
        while len(body := b"".join(payload for kind, _, payload in frames if kind == DATA)[5:]) < len(expected):
            frames += frames_until_pong(client)
        assert body == expected
    decoder = hpack.Decoder()
    assert [(flags, decoder.decode(block)) for kind, flags, block in frames if kind == HEADERS] == [
        (4, [(":status", "200"), ("content-type", "application/grpc")]),
        (5, [("grpc-status", "0")]),
    ]


def test_replies_together_keep_to_the_window_of_the_clients_connection(client, calls):
    """It starts at 65,535 bytes, however large the streams' windows are."""
    client.sendall(PREFACE + frame(SETTINGS, 0, 0, struct.pack(">HI", 4, 2**30)) + call(1, b"") + call(3, b""))
    for _ in range(2):
        calls.get(timeout=20).answer(bytes(40_000))
    arrived = 0
    for more, expected in ((0, 65_535), (1000, 66_535), (100_000, 80_010)):
        client.sendall(frame(WINDOW_UPDATE, 0, 0, more.to_bytes(4)) if more else b"")
        while arrived < expected:
            arrived += sum(len(payload) for kind, _, payload in frames_until_pong(client) if kind == DATA)
        assert arrived == expected


def test_the_server_gives_back_the_window_that_requests_have_used(client, calls):
    """Or a player would wait for ever once it has sent 2 GiB."""

    def granted():
        return sum(int.from_bytes(payload) for kind, _, payload in frames_until_pong(client) if kind == WINDOW_UPDATE)

    client.sendall(PREFACE + frame(SETTINGS, 0, 0))
    window = first = 65_535 + granted()
    for stream in range(1, 120, 2):
        client.sendall(call(stream, bytes(1_000_000)))
        calls.get(timeout=20).answer(b"")
        window += granted() - 1_000_005
        assert first - 20_000_000 < window < 2**31  # A larger one is an error of the protocol.


def test_a_cancelled_call_gets_no_reply_and_the_next_one_does(client, calls):
    client.sendall(PREFACE + call(1, b"a") + frame(RESET, 0, 1, bytes(4)) + call(3, b"b"))
    frames_until_pong(client)
    for _ in range(2):
        received = calls.get(timeout=20)
        received.answer(received.request)
    assert [payload[5:] for kind, _, payload in frames_until_pong(client) if kind == DATA] == [b"b"]


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_junk_ends_only_its_own_connection(channel, calls, free_port):
    rng = np.random.default_rng(0)
    for trial in range(200):
        junk = np.frombuffer(frame(SETTINGS, 0, 0, bytes(6)) + call(1, b"abc"), np.uint8).copy()
        junk[rng.integers(len(junk), size=3)] = rng.integers(256, size=3)
        with socket.create_connection(("127.0.0.1", free_port), 20) as client:
            client.sendall(PREFACE + junk.tobytes() if trial else b"GET / HTTP/1.1\r\n\r\n")
            client.shutdown(socket.SHUT_WR)
            while client.recv(1000):
                pass
    future = channel.unary_unary(EXCHANGE).future(b"still here", timeout=20)
    while (received := calls.get(timeout=20)).request != b"still here":
        pass
    received.answer(b"yes")
    assert future.result() == b"yes"
