"""The server's own HTTP/2, against gRPC's client and against frames that this client happens not to send."""

import socket
import struct
import threading
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from types import SimpleNamespace

import grpc
import hpack
import numpy as np
import pytest

from drillyard.envs.unity.server import EXCHANGE, Server
from tests.envs.unity.wire import UnityMessage

DATA, HEADERS, RESET, SETTINGS, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = 0, 1, 3, 4, 6, 7, 8, 9
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
REQUEST = hpack.Encoder().encode([(":method", "POST"), (":scheme", "http"), (":path", EXCHANGE)])
HELLO = UnityMessage(unity_output={"rl_initialization_output": {"communication_version": "1.5.0"}}).SerializeToString()


@pytest.fixture
def served(free_port):
    queue, threads = SimpleQueue(), []
    server = Server("localhost", free_port, lambda call: (threads.append(threading.current_thread()), queue.put(call)))
    yield SimpleNamespace(server=server, calls=queue, threads=threads)
    server.stop()


@pytest.fixture
def calls(served):
    return served.calls


@pytest.fixture
def channel(calls, free_port):
    options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
    with grpc.insecure_channel(f"localhost:{free_port}", options) as opened:
        greeting = opened.unary_unary(EXCHANGE).future(HELLO, timeout=20)
        calls.get(timeout=20).answer(b"")
        greeting.result()
        yield opened


def frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


def call(stream, message):
    return frame(HEADERS, 4, stream, REQUEST) + frame(DATA, 1, stream, struct.pack(">BI", 0, len(message)) + message)


@pytest.fixture
def client(calls, free_port):
    with socket.create_connection(("127.0.0.1", free_port), 20) as opened:
        yield opened


@pytest.fixture
def any_greeting(monkeypatch):
    """For tests of frames, whose messages are not Unity's."""
    monkeypatch.setattr(Server, "_admit", lambda *_: None)


def is_hung_up_on(client, sent=b""):
    with suppress(ConnectionError):
        if sent:
            client.sendall(sent)
        while client.recv(1000):
            pass
    return True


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


def test_a_caller_that_polls_reads_the_calls_itself_and_the_server_takes_over_when_it_stops(
    served, client, any_greeting, monkeypatch
):
    server, calls = served.server, served.calls
    monkeypatch.setattr("drillyard.envs.unity.server._TAKEOVER_SECONDS", 1)
    client.sendall(PREFACE + call(1, b"first"))
    for stream in range(3, 13, 2):
        calls.get(timeout=20).answer(b"")
        message = call(stream, b"next")
        for piece in (message[:-2], message[-2:]):  # Half a call must not hold the caller.
            assert calls.empty()
            client.sendall(piece)
            server.poll(0.05)
    assert served.threads[0] is not threading.current_thread() is served.threads[-1]
    assert not server.poll(20)  # Its call is unanswered, so no other will come.
    frames_until_pong(client)
    calls.get().answer(b"")
    client.close()
    while not server.has_lost_player:
        server.poll(0.05)


def test_padded_and_continued_frames_are_read_in_any_pieces(client, calls, any_greeting):
    sent = PREFACE + frame(SETTINGS, 0, 0) + frame(0xFA, 0, 0, b"unknown")
    sent += frame(HEADERS, 0x28, 1, b"\x02" + bytes(5) + REQUEST[:9] + bytes(2))
    sent += frame(CONTINUATION, 4, 1, REQUEST[9:])
    sent += frame(DATA, 8, 1, b"\x01" + b"\0\0\0\0\x02h" + b"\0") + frame(DATA, 0, 1, b"i") + frame(DATA, 1, 1)
    for byte in sent:
        client.sendall(bytes([byte]))
    assert calls.get(timeout=20).request == b"hi"


def test_a_reply_keeps_to_the_clients_window_without_holding_up_the_trainer(client, calls, any_greeting):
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


def test_replies_together_keep_to_the_window_of_the_clients_connection(client, calls, any_greeting):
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

    client.sendall(PREFACE + frame(SETTINGS, 0, 0) + call(1, HELLO))
    calls.get(timeout=20).answer(b"")
    window = first = 65_535 + granted() - len(HELLO) - 5
    for stream in range(3, 120, 2):
        client.sendall(call(stream, bytes(1_000_000)))
        calls.get(timeout=20).answer(b"")
        window += granted() - 1_000_005
        assert first - 20_000_000 < window < 2**31  # A larger one is an error of the protocol.


def test_a_cancelled_call_gets_no_reply_and_the_next_one_does(client, calls, any_greeting):
    client.sendall(PREFACE + call(1, b"a") + frame(RESET, 0, 1, bytes(4)) + call(3, b"b"))
    frames_until_pong(client)
    for _ in range(2):
        received = calls.get(timeout=20)
        received.answer(received.request)
    assert [payload[5:] for kind, _, payload in frames_until_pong(client) if kind == DATA] == [b"b"]


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_junk_ends_only_its_own_connection(channel, calls, free_port):
    rng = np.random.default_rng(0)
    for _ in range(200):
        junk = np.frombuffer(frame(SETTINGS, 0, 0, bytes(6)) + call(1, b"abc"), np.uint8).copy()
        junk[rng.integers(len(junk), size=3)] = rng.integers(256, size=3)
        with socket.create_connection(("127.0.0.1", free_port), 20) as client:
            client.sendall(PREFACE + junk.tobytes())
            with suppress(OSError):
                client.shutdown(socket.SHUT_WR)
            assert is_hung_up_on(client)
    future = channel.unary_unary(EXCHANGE).future(b"still here", timeout=20)
    (received := calls.get(timeout=20)).answer(b"yes")
    assert (received.request, future.result()) == (b"still here", b"yes")


OPENED = PREFACE + frame(HEADERS, 4, 1, REQUEST)
GREETED = PREFACE + call(3, HELLO) + frame(HEADERS, 4, 5, REQUEST)
# Nothing follows a frame's head or a message's length, so those must be refused before the rest is read.
FAULTS = {
    "it began with b'GET / HTTP/1.1": b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "it called b'/Check'": PREFACE + frame(HEADERS, 4, 1, hpack.Encoder().encode([(":path", "/Check")])),
    "malformed frame (InvalidTableIndex": PREFACE + frame(HEADERS, 4, 1, b"\xf0"),
    "malformed frame (error(": PREFACE + frame(SETTINGS, 0, 0, b"odd"),
    "it reported HTTP/2 error 6: 'big\\x1b'": PREFACE + frame(GOAWAY, 0, 0, struct.pack(">II", 0, 6) + b"big\x1b"),
    "it reported HTTP/2 error 1": OPENED + frame(RESET, 0, 1, (1).to_bytes(4)),
    "data outside a call": PREFACE + frame(DATA, 0, 1, b"x"),
    "more than the message that it announced": OPENED + frame(DATA, 0, 1, bytes(6)),
    "compressed or cut short": OPENED + frame(DATA, 1, 1, b"\1\0\0\0\0"),
    "not one of ML-Agents": PREFACE + call(1, b"\xff\xff\xff"),
    "did not begin with a handshake": PREFACE + call(1, UnityMessage(header={"status": 400}).SerializeToString()),
    "over 8 calls open at once": PREFACE + b"".join(frame(HEADERS, 4, 2 * n + 1, REQUEST) for n in range(9)),
    "a frame of type 6 of over 65,536": GREETED + frame(PING, 0, 0, bytes(65_537))[:9],
    "headers of over 65,536": PREFACE + frame(HEADERS, 0, 1, bytes(65_536)) + frame(CONTINUATION, 0, 1, b"x"),
    "a message of over 65,536": OPENED + frame(DATA, 0, 1, bytes(65_537))[:9],
    "a message of over 536,870,912": GREETED + frame(DATA, 0, 5, struct.pack(">BI", 0, 2**29)),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_closes_its_connection_at_once_and_is_logged_with_its_cause(client, calls, caplog, cause):
    assert is_hung_up_on(client, FAULTS[cause])
    assert [cause in entry.message for entry in caplog.records] == [True]
    assert calls.qsize() == FAULTS[cause].startswith(GREETED)


def test_the_messages_of_all_open_calls_count_together(client, caplog):
    half = struct.pack(">BI", 0, 40_000) + bytes(39_000)
    assert is_hung_up_on(client, OPENED + frame(DATA, 0, 1, half) + frame(HEADERS, 4, 3) + frame(DATA, 0, 3, half))
    assert "a message of over 65,536" in caplog.text


def test_half_a_frame_is_no_call(client, calls, caplog):
    client.sendall(PREFACE + call(1, HELLO)[:-1])
    client.shutdown(socket.SHUT_WR)
    assert is_hung_up_on(client)
    assert "in the middle of a frame" in caplog.text


def test_only_the_player_may_be_silent(calls, free_port, monkeypatch, caplog):
    monkeypatch.setattr("drillyard.envs.unity.server.MOST_SILENT_SECONDS", 0.3)
    with socket.create_connection(("127.0.0.1", free_port), 20) as player:
        player.sendall(PREFACE + call(1, HELLO))
        calls.get(timeout=20)
        for _ in range(2):
            with socket.create_connection(("127.0.0.1", free_port), 20) as stranger:
                assert is_hung_up_on(stranger)
        assert frames_until_pong(player)
    assert caplog.text.count("was silent for 0.3 s") == 2


def test_past_16_connections_the_oldest_stranger_goes(client, calls, free_port, caplog):
    client.sendall(PREFACE + call(1, HELLO))
    calls.get(timeout=20)
    with ExitStack() as stack:
        strangers = [stack.enter_context(socket.create_connection(("127.0.0.1", free_port), 5)) for _ in range(16)]
        assert is_hung_up_on(strangers[0])
        strangers[1].sendall(PREFACE)
        assert frames_until_pong(strangers[1])
        assert frames_until_pong(client)
        assert caplog.text.count("the oldest of over 16") == 1


def test_a_newcomer_has_the_player_pinged_and_takes_its_place_if_that_ends_its_connection(client, calls, free_port):
    """As a forwarded port does, once it writes to a machine that has restarted."""
    client.sendall(PREFACE + call(1, HELLO))
    calls.get(timeout=20)
    frames_until_pong(client)
    with socket.create_connection(("127.0.0.1", free_port), 20) as newcomer:
        newcomer.sendall(PREFACE + call(7, HELLO))
        assert receive(client, 9)[3] == PING
        client.close()
        assert calls.get(timeout=20).stream == 7
