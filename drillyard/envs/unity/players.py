"""The two kinds of Unity player: builds that the trainer launches, and those that someone else starts."""

import logging
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from drillyard.config.run import RunSettings
from drillyard.envs.adapter import EnvLostError, EnvQuitError
from drillyard.envs.unity.builds import find_executable
from drillyard.envs.unity.connection import Connection
from drillyard.envs.unity.encoding import CLOSE_REPLY
from drillyard.envs.unity.server import Call, PortInUseError
from drillyard.errors import InputError
from drillyard.system.files import tidying
from drillyard.system.processes import Child, timeout_clock

log = logging.getLogger(__name__)

_PAUSE_NOTICE_SECONDS = 30
_PORTS_TO_TRY = 200
_DIAL_SECONDS = 15  # A little less than gRPC gives a server to accept a connection.


def create_players(settings: RunSettings, seed: int, logs: Path) -> Sequence[Connection]:
    env = settings.env_settings
    indices = range(env.num_envs)
    if env.env_path:
        executable = find_executable(env.env_path)
        spare = 0 if "base_port" in env.model_fields_set else _PORTS_TO_TRY
        ports = iter(range(env.base_port, env.base_port + env.num_envs + spare))
        return [LaunchedPlayer(index, settings, seed, executable, ports, bool(spare), logs) for index in indices]
    players: list[AttachedPlayer] = []
    for index in indices:
        name, port = (f"player {index}", env.base_port + index) if env.attach else ("the Editor", env.editor_port)
        players.append(AttachedPlayer(name, index, settings, seed, port, players))
    return players


class AttachedPlayer(Connection):
    """The Editor, or a build started by hand. It may be paused for any time, and started again."""

    restartable = False
    can_be_paused = True

    def __init__(
        self, name: str, index: int, settings: RunSettings, seed: int, port: int, peers: Sequence[Connection]
    ) -> None:
        super().__init__(name, index, settings, seed)
        self._port, self._peers = port, peers
        self._noticed_pause_at = 0.0
        attach = settings.env_settings.attach
        self._how_to_start = f"Start a player with --mlagents-port {port}." if attach else "Press Play in the Editor."

    def start(self, post: Callable[[Any], None]) -> None:
        try:
            self._listen(self._port, post)
        except PortInUseError as error:
            if self._settings.env_settings.attach:
                raise
            raise PortInUseError(self._port, "in Project Settings > ML-Agents and pass it as --editor-port") from error
        log.info(f"Listening on port {self._port}. {self._how_to_start}")

    def dismiss(self) -> None:
        if self.connected and self._call:
            self._call.answer(CLOSE_REPLY)
        self.connected, self._call = False, None

    def check(self) -> None:
        if self.connected and self._server and self._server.has_lost_player:
            self._end_after_crash()
        timeout, silent = self._settings.env_settings.timeout_wait, self._silent_seconds()
        is_expected = self._settings.checkpoint_settings.keep_open or any(peer.connections for peer in self._peers)
        if silent > timeout and not is_expected:
            raise EnvLostError(
                f"No player connected to port {self._port} in {timeout} s. {self._how_to_start} The scene needs an "
                "Agent whose Behavior Type is Default. --timeout-wait gives you longer, and --env launches a build."
            )
        if self.connected and silent > _PAUSE_NOTICE_SECONDS and self._noticed_pause_at != self._answered_at:
            self._noticed_pause_at = self._answered_at
            log.info(f"Waiting for {self.name}, which seems to be paused. Ctrl+C saves and exits.")

    def _end_after_crash(self) -> None:
        """The run fails, unless it has another Play to wait for or other players to go on with."""
        self.dismiss()
        news = f"Lost the connection to {self.name}, which has probably crashed or been killed."
        if not (self._settings.checkpoint_settings.keep_open or any(peer.connected for peer in self._peers)):
            raise EnvLostError(news)
        log.warning(news)
        raise EnvQuitError(f"Training ends for {self.name}, until it connects again.")


class LaunchedPlayer(Connection):
    def __init__(
        self,
        index: int,
        settings: RunSettings,
        seed: int,
        executable: Path,
        ports: Iterator[int],
        skip_busy_ports: bool,
        logs: Path,
    ) -> None:
        super().__init__(f"player {index}", index, settings, seed)
        self._executable = executable
        self._ports = ports
        self._skip_busy_ports = skip_busy_ports
        self._log_file = (logs / f"Player-{index}.log").absolute()
        self._child: Child | None = None
        self._may_relaunch = True

    def start(self, post: Callable[[Any], None]) -> None:
        if self._child and self._server:
            self._child.end(patience=0)
            self._server.hang_up()  # A script may have started the game out of our reach, as in a container.
            with tidying(self._log_file):  # The new player would overwrite the log of the crash.
                self._log_file.replace(self._log_file.with_stem(f"{self._log_file.stem}-prev"))
        else:
            self._listen_on_next_port(post)
        self.connected = False
        self._log_file.parent.mkdir(parents=True, exist_ok=True)
        output = None if self._settings.debug else subprocess.DEVNULL
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        try:
            self._child = Child(self.name, self._command(), env=_without_proxy_for_localhost(), **streams)
        except OSError as error:
            raise InputError(
                f"Cannot start {self._executable}: {error.strerror}. It must be a build for this system, "
                "and on Linux and macOS marked executable (chmod +x)."
            ) from error
        self._start_waiting()
        self._post, self._skipped_at_launch = post, timeout_clock.skipped

    def check(self) -> None:
        try:
            self._check_process()
        except EnvLostError:
            # Unity dials only once, and a suspended trainer cannot accept. That is no fault of the player's.
            was_away = timeout_clock.skipped - self._skipped_at_launch > _DIAL_SECONDS
            if self.connected or not (was_away and self._may_relaunch):
                raise
            log.info(f"{self.name.capitalize()} could not reach the trainer, which was paused. Starting it again.")
            self._may_relaunch = False
            self.start(self._post)

    def _check_process(self) -> None:
        assert self._child is not None
        timeout, silent = self._settings.env_settings.timeout_wait, self._silent_seconds()
        where = f"See {self._log_file}, or run with --debug to see its output."
        if how := self._child.exit_description():
            raise EnvLostError(
                f"{self.name.capitalize()} {how}{'' if self.connected else ' before it connected'}. {where}"
            )
        if silent > timeout:
            self._child.end(patience=0)
            if self.connected:
                advice = f"did not answer for {timeout} s: it hangs, or no agent is asking for decisions"
            else:
                advice = (
                    f"did not connect in {timeout} s. Its first scene needs an Agent whose Behavior Type is Default, "
                    "and without a screen it needs --no-graphics"
                )
            raise EnvLostError(f"{self.name.capitalize()} {advice}. If it is only slow, raise --timeout-wait. {where}")

    def ask_to_quit(self) -> None:
        if self._child:
            self._child.expect_exit()
        super().ask_to_quit()

    def close(self) -> None:
        try:
            if self._child:
                self._child.end(self._settings.env_settings.timeout_wait if self.connections else 0)
        finally:
            super().close()

    def _shake_hands(self, call: Call, hello: Any) -> None:
        if self._child:
            self._child.note_descendants()  # After a crash its child processes could not be found.
        self._may_relaunch = True
        super()._shake_hands(call, hello)

    def _listen_on_next_port(self, post: Callable[[Any], None]) -> None:
        for port in self._ports:
            try:
                return self._listen(port, post)
            except PortInUseError:
                if not self._skip_busy_ports:
                    raise
        raise InputError(f"None of the {_PORTS_TO_TRY} ports after the base port is free. Choose another --base-port.")

    def _command(self) -> list[str]:
        engine = self._settings.engine_settings
        own_arguments = self._settings.env_settings.env_args or []
        command = [str(self._executable)]
        if engine.no_graphics or (engine.no_graphics_monitor and self._index > 0):
            command += ["-nographics", "-batchmode"]
        command += ["--mlagents-port", str(self._port)]
        if "-logfile" not in map(str.lower, own_arguments):
            command += ["-logFile", str(self._log_file)]
        return command + own_arguments


def _without_proxy_for_localhost() -> dict[str, str]:
    """gRPC sends even "localhost" to `http_proxy`. The game's other requests keep their proxy."""
    variables = dict(os.environ)
    for name in ("no_proxy", "no_grpc_proxy"):  # Newer versions of gRPC prefer the second.
        hosts = os.getenv(name) or os.getenv("no_proxy") or os.getenv("NO_PROXY")
        variables[name.upper() if sys.platform == "win32" else name] = f"{hosts},localhost" if hosts else "localhost"
    return variables
