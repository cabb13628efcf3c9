"""The trainer's replies as bytes. Actions are laid out with numpy, which spares a protobuf object for each agent."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from drillyard.specs import Actions, ActionSpec

STEP, RESET = 0, 1
CONTINUE, CLOSE = 200, 400
MOST_REPLY_BYTES = 4 * 1024 * 1024  # gRPC's default limit, which Unity does not lift.


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        number, low = divmod(number, 0x80)
        encoded.append(low | 0x80)
    return bytes([*encoded, number])


@lru_cache(1024)
def length_prefix(field: int, length: int) -> bytes:
    return varint(field << 3 | 2) + varint(length)


def _nested(field: int, payload: bytes) -> bytes:
    return length_prefix(field, len(payload)) + payload


def _header(status: int) -> bytes:
    return _nested(1, b"\x08" + varint(status))


CLOSE_REPLY = _header(CLOSE)
_CONTINUE_HEADER = _header(CONTINUE)


def handshake_reply(initialization: bytes) -> bytes:
    """Wraps a UnityRLInitializationInputProto."""
    return _CONTINUE_HEADER + _nested(3, _nested(2, initialization))


def step_reply(command: int, actions: Iterable[bytes], side_channels: bytes) -> bytes:
    """A UnityMessageProto with an rl_input, which Unity needs even when it is empty."""
    rl_input = b"".join(actions)
    if command != STEP:
        rl_input += b"\x20" + varint(command)
    if side_channels:
        rl_input += _nested(5, side_channels)
    return _CONTINUE_HEADER + _nested(3, _nested(1, rl_input))


class ActionEncoder:
    """Makes one behavior's entry of the agent_actions map. Every agent's record has the same length."""

    def __init__(self, key: str, spec: ActionSpec) -> None:
        self._key = _nested(1, key.encode())
        # A varint may be longer than it needs to be, so all choices take the width of the largest.
        width = len(varint(max(spec.branches, default=1) - 1))
        self._shifts = 7 * np.arange(width)
        self._continuation = np.where(np.arange(width) < width - 1, 0x80, 0)
        floats = _nested(6, bytes(4 * spec.continuous_size)) if spec.continuous_size else b""
        choices = _nested(7, bytes(width * len(spec.branches))) if spec.branches else b""
        self._template = _nested(1, floats + choices)
        end = len(self._template)
        self._floats = slice(end - len(choices) - 4 * spec.continuous_size, end - len(choices))
        self._choices = slice(end - width * len(spec.branches), end)

    def encode(self, actions: Actions) -> bytes:
        count = len(actions.continuous)
        records = bytearray(self._template * count)
        table = np.frombuffer(records, np.uint8).reshape(count, -1)
        if actions.continuous.size:
            table[:, self._floats] = np.ascontiguousarray(actions.continuous, "<f4").view(np.uint8)
        if actions.discrete.size:
            groups = actions.discrete[:, :, None] >> self._shifts & 0x7F | self._continuation
            table[:, self._choices] = groups.reshape(count, -1)
        return _nested(1, self._key + _nested(2, bytes(records)))
