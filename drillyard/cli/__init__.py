"""The `drillyard` command: arguments in, one library call, a result printed."""

import argparse
import atexit
import gc
import io
import os
import sys
import traceback
from collections.abc import Sequence

from drillyard import __version__
from drillyard.cli import check, compare, demo, evaluate, export, report, sweep, train
from drillyard.cli.arguments import Parser, add_output_arguments
from drillyard.errors import DrillyardError
from drillyard.system.console import console_logging

_COMMANDS = {
    "train": train,
    "check": check,
    "export": export,
    "eval": evaluate,
    "compare": compare,
    "report": report,
    "demo": demo,
    "sweep": sweep,
}


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # Not the locale's, which may lack a name.
    if argv is None:  # The process is ours. A last sweep over all of torch's objects would take half a second.
        atexit.register(gc.freeze)
    arguments = _parser().parse_args(argv)
    try:
        with console_logging():
            return _COMMANDS[arguments.command].run(arguments) or 0
    except DrillyardError as error:
        if arguments.debug or error.wants_traceback:
            traceback.print_exc()
        print(f"[ERROR] {error}", file=sys.stderr)
        return error.exit_status
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        print("[INFO] Interrupted.", file=sys.stderr)
        return 0 if arguments.command == "train" else 1


def _parser() -> argparse.ArgumentParser:
    parser = Parser(prog="drillyard", description="Trains policies for Unity ML-Agents and Gymnasium environments.")
    parser.add_argument("--version", action="version", version=f"drillyard {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in _COMMANDS.items():
        subparser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        add_output_arguments(subparser)
    return parser
