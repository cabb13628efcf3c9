"""The arguments that come from the settings."""

import argparse
import logging
from collections.abc import Iterable
from typing import Any, NoReturn

from drillyard.config.flags import BLOCKS, FLAGS
from drillyard.config.loader import parse_override
from drillyard.config.yaml_file import parse_yaml
from drillyard.errors import suggest

log = logging.getLogger(__name__)

_HIDDEN = ("load", "train")
_REMOVED = ("torch", "tensorflow")
# A prefix that names one flag of mlagents-learn must keep naming it, although we have added flags that share it.
_ADDED = {"resume_or_start", "runtime", "torch_threads", "env_kwargs", "editor_port", "float_image_order"}
_ADDED |= {"float_images_as_bytes", "subprocesses", "side_channels", "listen_address", "set", "torch_compile"}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        sentence = message[0].upper() + message[1:] + ("" if message.endswith((".", "?")) else ".")
        self.exit(2, f"[ERROR] {sentence} See `{self.prog} --help`.\n")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        rest = None
        if args and "--env-args" in self._option_string_actions:
            # Cut off here, or argparse would refuse a build's argument that is a prefix of several of our flags.
            starts = (at for at, word in enumerate(args) if word.startswith("--env-") and "--env-args".startswith(word))
            if (start := next(starts, None)) is not None:
                args, rest = args[:start], list(args[start + 1 :])
        parsed, unknown = super().parse_known_args(args, namespace)
        if rest is not None:
            parsed.env_args = rest
        if unknown:
            flags = [flag for flag in self._option_string_actions if flag.startswith("--")]
            hint = suggest(unknown[0].partition("=")[0], flags) if unknown[0].startswith("-") else ""
            self.error(f"unknown argument '{unknown[0]}'. {hint if hint.endswith('?') else ''}".rstrip())
        return parsed, unknown

    def _get_option_tuples(self, option_string: str) -> Any:
        matches = super()._get_option_tuples(option_string)
        return [match for match in matches if match[0].dest not in _ADDED] or matches


def add_output_arguments(parser: argparse.ArgumentParser, default: Any = None) -> None:
    parser.add_argument("--json", action="store_true", default=default, help="Print the result as JSON.")
    parser.add_argument("--debug", action="store_true", default=default, help="Show tracebacks and players' output.")


def add_flags(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    groups = {block: parser.add_argument_group(block) for block in BLOCKS}
    for name in names:
        block, key = FLAGS[name]
        field = BLOCKS[block].model_fields[key]
        options: dict[str, Any] = {"default": None, "help": (field.description or "").replace("`", "")}
        if field.annotation is bool:
            options["action"] = "store_true"
        elif name == "env_args":
            options["nargs"] = argparse.REMAINDER
        elif field.annotation == list[str]:
            options |= {"nargs": "+", "metavar": "MODULE:CLASS"}
        elif not field.is_required() and field.default_factory is None and field.default is not None:
            options["help"] += f" Default: {field.default}."
        if name in _HIDDEN:
            options["help"] = argparse.SUPPRESS
        groups[block].add_argument(f"--{name.replace('_', '-')}", **options)


def flag_values(arguments: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Values stay text, for the settings' own types to convert."""
    flags = {name: getattr(arguments, name) for name in names}
    if flags.get("env_kwargs") is not None:
        flags["env_kwargs"] = parse_yaml(flags["env_kwargs"], "--env-kwargs")
    return flags


def add_settings_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", nargs="?", help="A YAML file, or the name of a shipped config such as cartpole.")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="Set any key: behaviors.Ball.max_steps=1e5."
    )
    parser.add_argument("--deterministic", action="store_true", default=None, help="Always take the likeliest action.")
    add_flags(parser, FLAGS)
    for name in _REMOVED:
        parser.add_argument(f"--{name}", action="store_true", help=argparse.SUPPRESS)


def settings_arguments(arguments: argparse.Namespace) -> dict[str, Any]:
    """As keyword arguments."""
    for name in _REMOVED:
        if getattr(arguments, name):
            log.warning(f"--{name} has no effect: Drillyard always uses PyTorch.")
    flags = flag_values(arguments, (*FLAGS, "deterministic", "debug"))
    return {"config": arguments.config, "overrides": dict(map(parse_override, arguments.set)), **flags}
