"""The `drillyard` command: arguments in, one library call, a result printed."""

import argparse
import atexit
import gc
import io
import os
import sys
import traceback
from collections.abc import Callable, Sequence

from argcomplete import autocomplete

from drillyard.cli import about, demo, playing, results, training
from drillyard.cli.arguments import Parser, add_output_arguments
from drillyard.errors import DrillyardError
from drillyard.system.console import console_logging

# What adds a command's arguments, and what runs it. The docstring of the second is the command's help.
_COMMANDS: dict[str, tuple[Callable[..., None], Callable[..., int | None]]] = {
    "train": (training.add_settings_arguments, training.run_train),
    "doctor": (training.add_doctor_arguments, training.run_doctor),
    "check": (training.add_settings_arguments, training.run_check),
    "export": (results.add_export_arguments, results.run_export),
    "eval": (playing.add_eval_arguments, playing.run_eval),
    "compare": (playing.add_compare_arguments, playing.run_compare),
    "runs": (results.add_runs_arguments, results.run_runs),
    "report": (results.add_report_arguments, results.run_report),
    "demo": (demo.add_demo_arguments, demo.run_demo),
    "sweep": (training.add_sweep_arguments, training.run_sweep),
    "hub": (results.add_hub_arguments, results.run_hub),
    "completion": (about.add_completion_arguments, about.run_completion),
}


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A locale's encoding may lack the letters of a name.
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors="backslashreplace")
    if argv is None:  # The process is ours. Sweeps over all of torch's objects, as it loads and at exit, cost a second.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    parser = _parser()
    autocomplete(parser)  # It exits if a shell is asking.
    arguments = parser.parse_args(argv)
    try:
        with console_logging():
            _, run = _COMMANDS[arguments.command]
            return run(arguments) or 0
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
    parser.add_argument(
        "--version", action=about.ShowVersion, nargs=0, default=argparse.SUPPRESS, help="Print what a bug report needs."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (add_arguments, run) in _COMMANDS.items():
        subparser = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
        add_arguments(subparser)
        add_output_arguments(subparser)
    return parser
