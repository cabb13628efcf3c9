"""What the trainer's own HTTP/2 server gains over grpcio's, which takes its place in every other run."""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import grpc
from common import PLAYER, Figures, add_arguments, behaviors, load_config, record, train
from timing import Scene, free_port

from drillyard.envs.unity.encoding import CLOSE_REPLY
from drillyard.envs.unity.server import EXCHANGE, Server

SCENE = Scene("balance", "roller --agents 12")
# The config, its max_steps, and whether updates run beside the game.
CASES = {"ppo": ("ball_ppo", 24_000, False), "sac_threaded": ("ball_sac", 9_000, True)}
WARM_UP_SHARE = 0.2


class GrpcioCall:
    def __init__(self, request: bytes) -> None:
        self.request = request
        self.reply: Future[bytes] = Future()

    def answer(self, reply: bytes) -> None:
        if not self.reply.done():
            self.reply.set_result(reply)


class GrpcioServer:
    """As much of `Server` as one launched player needs. It checks nothing, so it does no work that ours is spared."""

    def __init__(self, address: str, port: int, post: Callable[[Any], None]) -> None:
        self._post = post
        self._latest = GrpcioCall(b"")
        self._is_quitting = False
        _, service, method = EXCHANGE.split("/")
        methods = {method: grpc.unary_unary_rpc_method_handler(self._exchange)}
        self._server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler(service, methods)])
        self._server.add_insecure_port(f"{address}:{port}")
        self._server.start()

    def poll(self, seconds: float) -> bool:
        return False

    def ask_to_quit(self) -> None:
        self._is_quitting = True
        self._latest.answer(CLOSE_REPLY)

    def stop(self) -> None:
        self._server.stop(1).wait()

    def _exchange(self, request: bytes, context: Any) -> bytes:
        self._latest = call = GrpcioCall(request)
        if self._is_quitting:
            return CLOSE_REPLY
        self._post(call)
        return call.reply.result()


def calls_a_second(server: Any, config: dict[str, Any], seed: int, folder: Path, **flags: Any) -> float:
    times: list[float] = []

    def timed_server(address: str, port: int, post: Callable[[Any], None]) -> Any:
        def timed_post(call: Any) -> None:
            times.append(time.perf_counter())
            post(call)

        return server(address, port, timed_post)

    with patch("drillyard.envs.unity.connection.Server", timed_server):
        train(config, seed, folder, base_port=free_port(), **flags)
    steady = times[int(WARM_UP_SHARE * len(times)) :]
    return (len(steady) - 1) / (steady[-1] - steady[0])


def compare(config: dict[str, Any], player: Path | None, seed: int, folder: Path) -> Figures:
    """The servers take turns to go first, so that a drift in the machine's speed favours neither."""
    flags = {"env": player or PLAYER, "env_args": ["--scene", *SCENE.flags(player)["scene"].split()]}
    order = (Server, GrpcioServer) if seed % 2 else (GrpcioServer, Server)
    rates = {server: calls_a_second(server, config, seed, folder / server.__name__, **flags) for server in order}
    own, other = rates[Server], rates[GrpcioServer]
    return {"Times as fast": own / other, "Calls a second": [own, other]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--player", type=Path, help="a player with the scene `roller`, in place of the project's own")
    add_arguments(parser, CASES, seeds=6)
    options = parser.parse_args()
    for name in options.cases:
        config_name, steps, threaded = CASES[name]
        config = {"default_settings": behaviors(load_config(config_name, options.steps or steps))[0]}
        config["default_settings"]["threaded"] = threaded
        flags = {"config": config_name, "threaded": threaded} | SCENE.flags(options.player)
        record("server", name, flags, partial(compare, config, options.player), options)


if __name__ == "__main__":
    main()
