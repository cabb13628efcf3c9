"""The protocol with one Unity player, from its handshake until it quits."""

import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from google.protobuf.message import DecodeError
from mlagents_envs.side_channel import SideChannel

from drillyard import __version__
from drillyard.config.run import RunSettings
from drillyard.envs.adapter import EnvAdapter, EnvQuitError, EnvRestartedError, EnvStep, Parameters
from drillyard.envs.unity import encoding
from drillyard.envs.unity.channels import Channels
from drillyard.envs.unity.decoding import BehaviorDecoder, action_spec_of, is_handshake, parse_message, parse_team
from drillyard.envs.unity.schema import message_class
from drillyard.envs.unity.sensors import ImageConventions, MalformedError, parse_version
from drillyard.envs.unity.server import Call, Server
from drillyard.errors import InputError, RunError
from drillyard.specs import Actions, ActionSpec, Stat, Team
from drillyard.system.plugins import import_subclass, user_errors
from drillyard.system.processes import timeout_clock

log = logging.getLogger(__name__)

PROTOCOL_VERSION = "1.5.0"
_UPGRADE = "Install com.unity.ml-agents 2.0 to 4.x in Unity's Package Manager, and build the game again."
_CAPABILITIES = (
    "baseRLCapabilities",
    "concatenatedPngObservations",
    "compressedChannelMapping",
    "hybridActions",
    "variableLengthObservation",
    "multiAgentGroups",
)


class Connection(EnvAdapter):
    """Subclasses decide who starts the player, and what its silence means."""

    starts_early = True

    def __init__(self, name: str, index: int, settings: RunSettings, seed: int) -> None:
        self.name = name
        self.connected = False
        # Whether a message in which no agent decides needs no `send`. The game then goes on while it is decoded.
        self.answers_ends = False
        self._configured = False
        self._index = index
        self._settings = settings
        self._seed = seed
        self._server: Server | None = None
        self._call: Call | None = None
        self._answered_at = timeout_clock.now()
        self._parameters: Parameters = {}
        self.connections = 0
        paths = settings.env_settings.side_channels
        self._channel_classes = [import_subclass(path, SideChannel, "a side channel") for path in paths]
        self._open_channels()

    def read(self, posted: Call) -> EnvStep | None:
        try:
            return self._read(posted)
        except (MalformedError, DecodeError) as error:
            raise RunError(f"Cannot read a message from {self.name}: {error}.") from error

    def poll(self, seconds: float) -> bool:
        return self._server is not None and self._server.poll(seconds)

    def send(self, actions: Mapping[Team, Actions]) -> None:
        self._answer(encoding.STEP, [self._encoders[team].encode(rows) for team, rows in actions.items()])

    def reset(self) -> None:
        self._fresh = True
        self._answer(encoding.RESET, [])

    def set_parameters(self, parameters: Parameters) -> None:
        # Sending a sampler again would restart it from its seed.
        changed = {name: sampler for name, sampler in parameters.items() if sampler != self._parameters.get(name)}
        self._parameters = parameters
        if self.connected:
            self._channels.queue_parameters(changed)

    def ask_to_quit(self) -> None:
        if self._server:
            self._server.ask_to_quit()

    def close(self) -> None:
        if self._server:
            self._server.stop()

    def _open_channels(self) -> None:
        with user_errors("a side channel"):
            self._channels = Channels([channel() for channel in self._channel_classes], self._index)

    def _listen(self, port: int, post: Callable[[Any], None]) -> None:
        self._server = Server(self._settings.env_settings.listen_address, port, post)
        self._port = port
        self._start_waiting()

    def _start_waiting(self) -> None:
        self._answered_at = timeout_clock.now()

    def _silent_seconds(self) -> float:
        return timeout_clock.now() - self._answered_at

    def _read(self, call: Call) -> EnvStep | None:
        message = parse_message(call.request)
        output = message.unity_output
        if message.header.status != encoding.CONTINUE:
            call.answer(encoding.CLOSE_REPLY)
            self.connected, self._call = False, None
            raise EnvQuitError(f"Training ends for {self.name}, which was stopped.")
        if is_handshake(message):
            self._shake_hands(call, output.rl_initialization_output)
            if self._call:
                self._call.answer(encoding.CLOSE_REPLY)  # The old player may still wait for it.
                raise EnvRestartedError
            return None
        if not self.connected:  # A late message from a player that has been replaced.
            call.answer(encoding.CLOSE_REPLY)
            return None
        self._call = call
        if not self._configured:
            self._configured = True
            self._channels.queue_engine_settings(self._settings.engine_settings)
            self._channels.queue_parameters(self._parameters)
            self.reset()
            return None
        if output.HasField("rl_initialization_output"):
            self._read_action_specs(output.rl_initialization_output.brain_parameters)
        return self._decode(output.rl_output)

    def _shake_hands(self, call: Call, hello: Any) -> None:
        env, package = self._settings.env_settings, parse_version(hello.package_version)
        if package and package < (2,):  # Not by the protocol, which 1.9 shares with 2.0.
            raise InputError(
                f"The game uses com.unity.ml-agents {hello.package_version}. Packages before 2.0 can read neither "
                f"Drillyard's actions nor its models. {_UPGRADE}"
            )
        if not (1, 5) <= (parse_version(hello.communication_version) or (0,)) < (2,):
            raise InputError(
                f"The game speaks protocol {hello.communication_version}, and Drillyard speaks {PROTOCOL_VERSION}. "
                f"{_UPGRADE}"
            )
        self.runtime = "barracuda" if package and package < (3,) else "sentis"
        self._conventions = ImageConventions(package, env.float_image_order, env.float_images_as_bytes)
        self._action_specs: dict[str, ActionSpec] = {}
        self._decoders: dict[str, BehaviorDecoder] = {}
        self._encoders: dict[Team, encoding.ActionEncoder] = {}
        self.connected, self._configured = True, False
        if self.connections:  # What a user's channel says when it is made must reach a restarted player too.
            self._open_channels()
        reply = message_class("unity_rl_initialization_input", "UnityRLInitializationInputProto")(
            # A restarted player gets a new seed, or it might replay its way to the same crash.
            seed=(self._seed + self._index + self.connections * env.num_envs) % 2**31,
            communication_version=PROTOCOL_VERSION,
            package_version=__version__,
            capabilities=dict.fromkeys(_CAPABILITIES, True),
            num_areas=env.num_areas,
        )
        self.connections += 1
        self._start_waiting()
        call.answer(encoding.handshake_reply(reply.SerializeToString()))
        log.info(f"Connected to {self.name}: package {hello.package_version}, protocol {hello.communication_version}.")

    def _read_action_specs(self, brains: Iterable[Any]) -> None:
        for brain in brains:
            self._action_specs[brain.brain_name] = spec = action_spec_of(brain)
            if spec.continuous_size < 0 or min(spec.branches, default=1) < 1:
                raise InputError(
                    f"Behavior '{parse_team(brain.brain_name).behavior}' has {spec.continuous_size} continuous actions "
                    f"and discrete branches {list(spec.branches)}. In its Behavior Parameters give each branch a size "
                    "of 1 or more, or set Discrete Branches to 0."
                )

    def _decode(self, output: Any) -> EnvStep:
        infos = output.agentInfos  # Sorted, since a map's own order differs from run to run.
        by_key = {key: records for key in sorted(infos) if (records := infos[key].value)}
        if self.answers_ends and all(record.done for records in by_key.values() for record in records):
            self.send({})
        stats: list[Stat] = self._channels.deliver(data) if (data := output.side_channel) else []
        message = EnvStep({}, stats, fresh=self._fresh)
        self._fresh = False
        for key, records in by_key.items():
            team = parse_team(key)
            if key not in self._decoders:
                if key not in self._action_specs:
                    raise MalformedError(f"behavior '{key}' sent agents before its BrainParameters")
                self._decoders[key] = BehaviorDecoder(self._action_specs[key], records[0], self._conventions)
                self._encoders[team] = encoding.ActionEncoder(key, self._action_specs[key])
                message.specs[team] = self._decoders[key].spec
            message.steps[team] = self._decoders[key].decode(records).ends_first()
        return message

    def _answer(self, command: int, actions: list[bytes]) -> None:
        assert self._call is not None
        reply = encoding.step_reply(command, actions, self._channels.outgoing())
        if len(reply) > encoding.MOST_REPLY_BYTES:
            raise RunError(
                f"One step's actions take {len(reply):,} bytes, and Unity accepts at most 4 MiB. "
                "Use fewer agents in each player, and more players with --num-envs."
            )
        self._start_waiting()
        self._call.answer(reply)
