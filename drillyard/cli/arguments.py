"""What the commands share: the parser, the flags that come from the settings, and tables as text."""

import argparse
import json
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from drillyard.config.base import ADDED, in_own_case
from drillyard.config.run import BLOCKS, FLAGS
from drillyard.errors import suggest
from drillyard.system.console import printable

_FIELDS = {flag: BLOCKS[block].model_fields[key] for flag, (block, key) in FLAGS.items()}
# A prefix that names one flag of mlagents-learn must keep naming it, although we have added flags that share it.
_ADDED = {"set", "demos", "imitate", *(flag for flag, field in _FIELDS.items() if field.json_schema_extra == ADDED)}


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

    def _get_value(self, action: argparse.Action, arg_string: str) -> Any:
        # A command's name comes here with all the words after it, which must stay as they are.
        choices = () if action.nargs == argparse.PARSER else action.choices or ()
        return super()._get_value(action, in_own_case(arg_string, choices))

    def _get_option_tuples(self, option_string: str) -> Any:
        matches = super()._get_option_tuples(option_string)
        return [match for match in matches if match[0].dest not in _ADDED] or matches


def add_output_arguments(parser: argparse.ArgumentParser, default: Any = None) -> None:
    parser.add_argument("--json", action="store_true", default=default, help="Print the result as JSON.")
    parser.add_argument("--debug", action="store_true", default=default, help="Show tracebacks and players' output.")


def add_flags(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    """Their values stay text, for the settings' own types to convert."""
    groups = {block: parser.add_argument_group(block) for block in BLOCKS}
    for name in names:
        field = _FIELDS[name]
        options: dict[str, Any] = {"default": None, "help": (field.description or "").replace("`", "")}
        if field.annotation is bool:
            options["action"] = "store_true"
        elif name == "env_args":
            options["nargs"] = argparse.REMAINDER
        elif name == "opponent":
            options |= {"action": "append", "metavar": "MODEL"}
        elif field.annotation == list[str]:
            options |= {"nargs": "+", "metavar": "MODULE:CLASS" if "MODULE" in options["help"] else "KEY"}
        elif not field.is_required() and field.default_factory is None and field.default is not None:
            options["help"] += f" Default: {field.default}."
        if options["help"].startswith("Deprecated"):
            options["help"] = argparse.SUPPRESS
        groups[FLAGS[name][0]].add_argument(f"--{name.replace('_', '-')}", **options)


def keywords(arguments: argparse.Namespace, *without: str) -> dict[str, Any]:
    """A command's arguments, which are named as its library call names them."""
    return {name: value for name, value in vars(arguments).items() if name not in ("command", "json", *without)}


def shown(arguments: argparse.Namespace, data: Any, text: str) -> str:
    """A command's result: `data` with --json, and otherwise `text`."""
    return json.dumps(data, default=str) if arguments.json else printable(text)


def format_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
