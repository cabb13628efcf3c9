"""The arguments of the commands that play a policy."""

import argparse
from typing import Any

from drillyard.cli.arguments import add_flags, flag_values
from drillyard.config.flags import FLAGS

POLICY_HELP = "A run folder, a .pt checkpoint, an .onnx model, or `random`."
LIMIT_HELP = "Score only the first N decisions of each episode, for an environment that never ends them."
_FLAGS = [name for name, (block, _) in FLAGS.items() if block in ("env_settings", "engine_settings")]
_FLAGS = [name for name in _FLAGS if name not in ("seed", "runtime")]


def add_playing_arguments(parser: argparse.ArgumentParser, episodes: int) -> None:
    parser.add_argument("--episodes", type=int, default=episodes, help=f"How many to play. Default: {episodes}.")
    parser.add_argument("--deterministic", action="store_true", help="Take the likeliest actions.")
    parser.add_argument("--seed", type=int, default=0, help="Of the environment and of the sampling. Default: 0.")
    parser.add_argument("--behavior", help="Score only this behavior, in an environment that has several.")
    add_flags(parser, _FLAGS)


def playing_arguments(arguments: argparse.Namespace) -> dict[str, Any]:
    own = {name: getattr(arguments, name) for name in ("episodes", "deterministic", "seed", "behavior", "debug")}
    return own | flag_values(arguments, _FLAGS)


def describe_interval(interval: tuple[float, float] | None) -> str:
    return "unknown" if interval is None else f"{interval[0]:.3f} to {interval[1]:.3f}"
