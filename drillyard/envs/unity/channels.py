"""The side channels of one player: engine settings and parameters out, statistics in, and the user's own."""

import logging
import struct
import uuid
from collections.abc import Iterator, Sequence

from mlagents_envs.side_channel import IncomingMessage, SideChannel
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel

from drillyard.config.parameters import Constant, Gaussian, MultiRange, Uniform
from drillyard.config.run import EngineSettings
from drillyard.envs.adapter import Parameters
from drillyard.envs.unity.sensors import MalformedError
from drillyard.errors import InputError
from drillyard.specs import Aggregation, Stat
from drillyard.system.plugins import user_errors

log = logging.getLogger(__name__)

STATS_CHANNEL = uuid.UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")
_FRAME_HEAD = struct.Struct("<16si")


def frame(channel: uuid.UUID, payload: bytes) -> bytes:
    return _FRAME_HEAD.pack(channel.bytes_le, len(payload)) + payload


def frames(data: bytes) -> Iterator[tuple[uuid.UUID, bytes]]:
    position = 0
    while position < len(data):
        start = position + _FRAME_HEAD.size
        channel, length = _FRAME_HEAD.unpack_from(data, position) if start <= len(data) else (b"", -1)
        position = start + length
        if length < 0 or position > len(data):
            raise MalformedError("side-channel data is cut short")
        yield uuid.UUID(bytes_le=channel), data[start:position]


class Channels:
    def __init__(self, custom: Sequence[SideChannel], player_index: int) -> None:
        self._engine, self._parameters = EngineConfigurationChannel(), EnvironmentParametersChannel()
        self._all = {channel.channel_id: channel for channel in (self._engine, self._parameters, *custom)}
        if len(self._all) < len(custom) + 2:
            raise InputError("Two side channels have the same id. Give each its own UUID.")
        self._player_index = player_index
        self._unknown: set[uuid.UUID] = set()

    def queue_engine_settings(self, settings: EngineSettings) -> None:
        self._engine.set_configuration_parameters(**settings.model_dump(exclude={"no_graphics", "no_graphics_monitor"}))

    def queue_parameters(self, parameters: Parameters) -> None:
        channel = self._parameters
        for name, settings in parameters.items():
            if not name.isascii():
                raise InputError(f"Unity reads parameter names as ASCII, so '{name}' cannot reach it. Rename it.")
            sampler = settings.sampler_parameters
            seed = (sampler.seed + self._player_index * 7919) % 2**31  # Players should not all draw the same values.
            if isinstance(sampler, Constant):
                channel.set_float_parameter(name, sampler.value)
            elif isinstance(sampler, Uniform):
                channel.set_uniform_sampler_parameters(name, sampler.min_value, sampler.max_value, seed)
            elif isinstance(sampler, Gaussian):
                channel.set_gaussian_sampler_parameters(name, sampler.mean, sampler.st_dev, seed)
            elif isinstance(sampler, MultiRange):
                channel.set_multirangeuniform_sampler_parameters(name, sampler.intervals, seed)

    def outgoing(self) -> bytes:
        data = b""
        for channel_id, channel in self._all.items():
            while channel.message_queue:
                data += frame(channel_id, bytes(channel.message_queue.pop(0)))
        return data

    def deliver(self, data: bytes) -> list[Stat]:
        stats = []
        for channel_id, payload in frames(data):
            if channel := self._all.get(channel_id):
                with user_errors(f"the side channel {type(channel).__name__}"):
                    channel.on_message_received(IncomingMessage(payload))
            if channel_id == STATS_CHANNEL:
                stats.append(_read_stat(payload))
            elif channel is None and channel_id not in self._unknown:
                self._unknown.add(channel_id)
                log.warning(f"The game sends on side channel {channel_id}, which nothing reads. See side_channels.")
        return stats


def _read_stat(payload: bytes) -> Stat:
    message = IncomingMessage(payload)
    try:
        return Stat(message.read_string(), message.read_float32(), Aggregation(message.read_int32()))
    except (ValueError, struct.error) as error:
        raise MalformedError(f"a statistic cannot be read ({error})") from error
