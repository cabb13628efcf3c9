"""Serves a built-in scene over Unity's protocol, as a player would, for tests and benchmarks.

python -m drillyard.envs.scenes.player --scene match                 # as the Editor: connects to port 5004
python -m drillyard.envs.scenes.player --write-launcher FOLDER       # makes a "build" for --env
"""

import argparse
import json
import os
import shlex
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

import grpc
import numpy as np
from mlagents_envs.side_channel import IncomingMessage, OutgoingMessage
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel

from drillyard.config.parameters import SamplerSettings
from drillyard.config.yaml_file import parse_yaml
from drillyard.envs.scenes import SCENES, make_scene
from drillyard.envs.unity.channels import STATS_CHANNEL, frame, frames
from drillyard.envs.unity.decoding import add_records, brain_parameters, parse_team
from drillyard.envs.unity.encoding import CLOSE, CONTINUE, RESET
from drillyard.envs.unity.schema import message_class
from drillyard.envs.unity.sensors import parse_version
from drillyard.envs.unity.server import EXCHANGE
from drillyard.specs import Actions, Steps, Team

_PARAMETERS_CHANNEL = EnvironmentParametersChannel().channel_id
_Message = message_class("unity_message", "UnityMessageProto")
_CAPABILITIES = message_class("capabilities", "UnityRLCapabilitiesProto").DESCRIPTOR.fields_by_name
# cmd reads each line in the console's code page, so that is UTF-8 for the one line that may have any letters.
_BATCH_FILE = """@setlocal
@for /f "tokens=2 delims=:." %%p in ('chcp') do @set page=%%p
@chcp 65001 >nul
@set "python={}"
@chcp %page% >nul
@"%python%" {} %*
"""


def write_launcher(folder: Path) -> Path:
    """An executable that runs this module in this interpreter. Pass the scene with --env-args."""
    command = [sys.executable, "-m", "drillyard.envs.scenes.player"]
    folder.mkdir(parents=True, exist_ok=True)
    if sys.platform == "win32":
        launcher = folder / "Scene.bat"
        script = _BATCH_FILE.format(sys.executable.replace("%", "%%"), " ".join(command[1:]))
    else:
        launcher = folder / "Scene.x86_64"
        script = f'#!/bin/sh\nOMP_NUM_THREADS=1 exec {shlex.join(command)} "$@"\n'
    launcher.write_text(script, encoding="utf-8")
    launcher.chmod(0o755)
    return launcher


class ScenePlayer:
    def __init__(self, options: argparse.Namespace, exchange: Callable[[Any], Any]) -> None:
        self._options, self._exchange = options, exchange
        self._package = parse_version(options.package) or (0,)
        self._announced: set[Team] = set()
        self._parameters: dict[str, SamplerSettings] = {}
        self._returns: dict[tuple[Team, int], float] = defaultdict(float)
        self.steps = 0
        self.episodes: list[tuple[int, float, float]] = []  # Agent steps, seconds and score at each end.
        self._started = time.perf_counter()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    @property
    def wants_stop(self) -> bool:
        return self.steps >= self._options.stop_after or self._has_scored_enough()

    def play(self) -> None:
        options = self._options
        hello = {"communication_version": "1.5.0", "package_version": options.package}
        hello["capabilities"] = dict.fromkeys(_CAPABILITIES, True)
        reply = self._call(unity_output={"rl_initialization_output": hello})
        self._scene = make_scene(options.scene, reply.unity_input.rl_initialization_input.seed, options.options)
        reply = self._call()
        self._started = time.perf_counter()
        report: Mapping[Team, Steps] | None = None
        while reply.header.status == CONTINUE:
            rl_input = reply.unity_input.rl_input
            self._read_parameters(rl_input.side_channel)
            if report is None or rl_input.command == RESET:
                self._returns.clear()
                report = self._scene.reset()
            else:
                report = self._scene.step(self._read_actions(rl_input.agent_actions, report))
            self._keep_score(report)
            if self.steps >= options.crash_after:
                os._exit(139)
            if self.wants_stop:
                return
            if options.step_ms or self.steps >= options.hang_after:
                time.sleep(1e6 if self.steps >= options.hang_after else options.step_ms / 1000)
            reply = self._exchange(self._message(report))

    def quit(self) -> None:
        self._exchange(_Message(header={"status": CLOSE}))

    def _has_scored_enough(self) -> bool:
        if self._options.until is None or len(self.episodes) < self._options.window:
            return False
        return fmean(score for *_, score in self.episodes[-self._options.window :]) >= self._options.until

    def _call(self, **fields: Any) -> Any:
        return self._exchange(_Message(header={"status": CONTINUE}, **fields))

    def _message(self, report: Mapping[Team, Steps]) -> Any:
        message = _Message(header={"status": CONTINUE})
        output = message.unity_output
        output.rl_output.SetInParent()
        for team, steps in report.items():
            key, spec = f"{team.behavior}?team={team.number}", self._scene.specs[team.behavior]
            add_records(output.rl_output.agentInfos[key].value, steps, spec, self._package)
            if team not in self._announced:
                self._announced.add(team)
                output.rl_initialization_output.brain_parameters.append(brain_parameters(key, spec.actions))
        for stat in self._scene.stats:
            payload = OutgoingMessage()
            payload.write_string(stat.key)
            payload.write_float32(stat.value)
            payload.write_int32(stat.aggregation)
            output.rl_output.side_channel += frame(STATS_CHANNEL, bytes(payload.buffer))
        self._scene.stats = []
        return message

    def _read_actions(self, sent: Any, report: Mapping[Team, Steps]) -> dict[Team, Actions]:
        actions = {
            parse_team(key): Actions(
                np.array([row.continuous_actions[:] for row in rows.value], np.float32),
                np.array([row.discrete_actions[:] for row in rows.value], np.int64),
            )
            for key, rows in sent.items()
        }
        wanted = {team: len(steps) - steps.ended for team, steps in report.items() if len(steps) > steps.ended}
        if {team: len(rows.continuous) for team, rows in actions.items()} != wanted:
            raise ValueError(f"The trainer's actions do not match the agents that asked for one: {wanted}.")
        self.steps += sum(wanted.values())
        return actions

    def _read_parameters(self, side_channels: bytes) -> None:
        for channel, payload in frames(side_channels):
            if channel == _PARAMETERS_CHANNEL:
                message = IncomingMessage(payload)
                name = message.read_string()
                self._parameters[name] = _read_sampler(message)
                self._scene.set_parameters(self._parameters)

    def _keep_score(self, report: Mapping[Team, Steps]) -> None:
        for team, steps in report.items() if self._options.report else ():
            rewards = steps.rewards if steps.group_rewards is None else steps.rewards + steps.group_rewards
            rows = zip(steps.agents.tolist(), rewards.tolist(), steps.endings.tolist(), strict=True)
            for agent, reward, ending in rows:
                self._returns[team, agent] += reward
                if ending:
                    self.episodes.append((self.steps, self.seconds, self._returns.pop((team, agent))))


def _read_sampler(message: IncomingMessage) -> SamplerSettings:
    values: dict[str, Any]
    if message.read_int32() == 0:
        kind, values = "constant", {"value": message.read_float32()}
    else:
        seed = message.read_int32()
        kind = ("uniform", "gaussian", "multirangeuniform")[message.read_int32()]
        if kind == "multirangeuniform":
            values = {"intervals": np.reshape(message.read_float32_list(), (-1, 2)).tolist()}
        else:
            keys = ("min_value", "max_value") if kind == "uniform" else ("mean", "st_dev")
            values = {key: message.read_float32() for key in keys}
        values["seed"] = seed
    return SamplerSettings.model_validate({"sampler_type": kind, "sampler_parameters": values})


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--scene", choices=SCENES, default="match")
    parser.add_argument("--options", type=lambda text: parse_yaml(text, "--options"), default={}, help="as YAML")
    parser.add_argument("--mlagents-port", type=int, default=5004)
    parser.add_argument("--package", default="4.0.0", help="the version of com.unity.ml-agents to act as")
    parser.add_argument("--step-ms", type=float, default=0, help="idle this long in each step")
    for fault, effect in (("crash", "die"), ("hang", "stop answering"), ("stop", "quit as Stop in the Editor does")):
        parser.add_argument(f"--{fault}-after", type=float, default=np.inf, help=f"{effect} after so many agent steps")
    parser.add_argument("--until", type=float, help="quit once the mean of --window episodes reaches this score")
    parser.add_argument("--window", type=int, default=100)
    parser.add_argument("--report", type=Path, help="write the steps, seconds and episodes to this JSON file")
    parser.add_argument("--write-launcher", type=Path, metavar="FOLDER")
    return parser.parse_known_args()[0]  # The rest are Unity's own, such as -batchmode.


def main() -> None:
    options = _parse_arguments()
    if options.write_launcher:
        print(write_launcher(options.write_launcher))
        return
    with grpc.insecure_channel(f"localhost:{options.mlagents_port}", [("grpc.enable_http_proxy", 0)]) as channel:
        exchange = channel.unary_unary(EXCHANGE, _Message.SerializeToString, _Message.FromString)
        player = ScenePlayer(options, exchange)
        with suppress(grpc.RpcError):  # A player quits when its trainer is gone.
            player.play()
        if options.report:
            summary = {"steps": player.steps, "seconds": player.seconds, "episodes": player.episodes}
            options.report.write_text(json.dumps(summary), encoding="utf-8")
        if player.wants_stop:
            with suppress(grpc.RpcError):
                player.quit()


if __name__ == "__main__":
    main()
