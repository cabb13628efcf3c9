"""Side channels, against the byte layouts that Unity reads and writes."""

import struct
import uuid

import pytest
from mlagents_envs.side_channel import OutgoingMessage, SideChannel

from drillyard.errors import InputError, RunError
from drillyard.specs import Aggregation, Stat
from tests.envs.driving import answer, sampler

ENGINE = uuid.UUID("e951342c-4f7e-11ea-b238-784f4387d1f7")
PARAMETERS = uuid.UUID("534c891e-810f-11ea-a9d0-822485860400")
STATS = uuid.UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")
OWN = uuid.UUID("00112233-4455-6677-8899-aabbccddeeff")
DOUBLER = f"{__name__}:Doubler"


class Doubler(SideChannel):
    """Says 1 at the start, and answers each number with its double."""

    def __init__(self):
        super().__init__(OWN)
        self.say(1)

    def on_message_received(self, msg):
        self.say(2 * msg.read_int32())

    def say(self, number):
        message = OutgoingMessage()
        message.write_int32(number)
        self.queue_message_to_send(message)


def frame(channel, layout, *values):
    return channel.bytes_le + struct.pack(f"<i{layout}", struct.calcsize(f"<{layout}"), *values)


def parameter(layout, *values):
    return frame(PARAMETERS, f"i4s{layout}", 4, b"mass", *values)


def side_channel_of_next_reply(game, sent=b""):
    answer(game.pool, game.step(side_channel=sent))
    return game.orders().side_channel


def test_engine_settings_are_sent_once_before_the_first_step(editor):
    game = editor(width=640, height=480, quality_level=0, time_scale=2.5, capture_frame_rate=0).connect()
    kinds = [("iii", 0, 640, 480), ("ii", 1, 0), ("if", 2, 2.5), ("ii", 3, -1), ("ii", 4, 0)]
    assert game.first_orders.side_channel == b"".join(frame(ENGINE, *kind) for kind in kinds)
    assert side_channel_of_next_reply(game) == b""


@pytest.mark.parametrize(
    ("mass", "expected"),
    [
        (sampler("constant", value=2.5), parameter("if", 0, 2.5)),
        (sampler("uniform", min_value=1, max_value=2, seed=9), parameter("iiiff", 1, 9, 0, 1, 2)),
        (sampler("gaussian", mean=3, st_dev=4, seed=9), parameter("iiiff", 1, 9, 1, 3, 4)),
        (sampler("multirangeuniform", intervals=[[1, 2], [5, 6]], seed=9), parameter("iiii4f", 1, 9, 2, 4, 1, 2, 5, 6)),
    ],
    ids=["constant", "uniform", "gaussian", "ranges"],
)
def test_a_parameter_arrives_before_the_first_step(editor, mass, expected):
    assert editor(parameters={"mass": mass}).connect().first_orders.side_channel.endswith(expected)


def test_only_a_parameter_that_changed_is_sent_again(editor):
    game = editor(parameters={"mass": sampler("constant", value=1), "wind": sampler("uniform", seed=1)}).connect()
    game.pool.set_parameters({"mass": sampler("constant", value=2), "wind": sampler("uniform", seed=1)})
    assert side_channel_of_next_reply(game) == parameter("if", 0, 2)


def test_players_sample_with_different_seeds(start_pool, dial, free_port):
    pool = start_pool(attach=True, num_envs=2, base_port=free_port, parameters={"mass": sampler("uniform", seed=1)})
    first, second = (dial(pool, free_port + index).connect().first_orders.side_channel for index in range(2))
    assert len(first) == len(second)
    assert first != second


def test_a_parameter_name_that_unity_cannot_read_is_refused(editor):
    with pytest.raises(InputError, match="'größe' cannot reach it"):
        editor(parameters={"größe": sampler("constant")}).connect()


def test_statistics_keep_their_aggregation(editor):
    sent = b"".join(frame(STATS, "i4sfi", 4, b"Hits", 1.5, method) for method in range(4))
    kinds = [Aggregation.AVERAGE, Aggregation.MOST_RECENT, Aggregation.SUM, Aggregation.HISTOGRAM]
    assert editor().connect().step(side_channel=sent).stats == [Stat("Hits", 1.5, kind) for kind in kinds]


def test_a_users_channel_speaks_first_listens_and_answers(editor):
    game = editor(side_channels=[DOUBLER]).connect()
    assert game.first_orders.side_channel.endswith(frame(OWN, "i", 1))
    assert side_channel_of_next_reply(game, frame(OWN, "i", 21)) == frame(OWN, "i", 42)


def test_a_player_that_starts_again_gets_all_that_the_first_one_got(editor):
    game = editor(side_channels=[DOUBLER], parameters={"mass": sampler("constant")}).connect()
    first = game.first_orders.side_channel
    assert game.connect().first_orders.side_channel == first


def test_an_exception_in_a_users_channel_is_blamed_on_it(editor, monkeypatch):
    monkeypatch.setattr(Doubler, "on_message_received", lambda self, msg: 1 / 0)
    with pytest.raises(RunError, match="The side channel Doubler raised ZeroDivisionError"):
        editor(side_channels=[DOUBLER]).connect().step(side_channel=frame(OWN, "i", 1))


def test_two_channels_cannot_share_an_id(editor):
    with pytest.raises(InputError, match="same id"):
        editor(side_channels=[DOUBLER, DOUBLER])


def test_a_channel_that_nothing_reads_gets_one_warning(editor, caplog):
    editor().connect().step(side_channel=frame(OWN, "i", 1) * 3)
    assert caplog.text.count(str(OWN)) == 1


@pytest.mark.parametrize(
    "sent",
    [frame(OWN, "i", 1)[:-1], frame(OWN, "i", 1)[:9], frame(STATS, "i4sfi", 4, b"Hits", 1, 9)],
    ids=["payload", "head", "aggregation"],
)
def test_damaged_side_channel_data_is_blamed_on_the_player(editor, sent):
    with pytest.raises(RunError, match="Cannot read a message from the Editor"):
        editor().connect().step(side_channel=sent)
