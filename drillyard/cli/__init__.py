"""The `drillyard` command: arguments in, one library call, a result printed."""

import argparse
import atexit
import gc
import io
import json
import os
import platform
import re
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import metadata
from typing import Any

from argcomplete import autocomplete

from drillyard import __version__
from drillyard.cli import demo, playing, results, training
from drillyard.cli.arguments import Parser, add_output_arguments, format_table, shown
from drillyard.errors import DrillyardError
from drillyard.system.console import console_logging, say

_SHELLS = ("bash", "zsh", "fish", "powershell")


class ShowVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> None:
        print(version_report())
        parser.exit()


def version_report() -> str:
    """For a bug report. It names no folder and no machine."""
    import psutil

    rows = [
        ["Python", f"{platform.python_version()} ({platform.python_implementation()})"],
        ["System", platform.platform()],
        ["Machine", f"{platform.machine()}, {psutil.cpu_count()} cores, {psutil.virtual_memory().total / 1e9:.0f} GB"],
        ["Devices", _devices()],
    ]
    commit = ""
    with suppress(metadata.PackageNotFoundError):  # It may run from a checkout.
        origin = json.loads(metadata.distribution("drillyard").read_text("direct_url.json") or "{}")
        commit = f" (commit {origin['vcs_info']['commit_id'][:10]})" if "vcs_info" in origin else ""
        for name in sorted({re.split(r"[^\w.-]", line)[0].lower() for line in metadata.requires("drillyard") or ()}):
            with suppress(metadata.PackageNotFoundError):
                rows.append([name, metadata.version(name)])
    return f"drillyard {__version__}{commit}\n{format_table(rows)}"


def _devices() -> str:
    try:
        import torch
    except Exception as error:  # A broken torch is a likely reason to ask for this report.
        return f"torch does not load: {type(error).__name__}"
    gpus = [f"cuda:{index} {torch.cuda.get_device_name(index)}" for index in range(torch.cuda.device_count())]
    devices = [f"cpu ({torch.backends.cpu.get_cpu_capability()})", *gpus, *["mps"] * torch.backends.mps.is_available()]
    build = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
    return f"{', '.join(devices)}; torch is built {build}"


def add_completion_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=_SHELLS)


def run_completion(arguments: argparse.Namespace) -> None:
    """Print the script with which a shell completes commands and flags."""
    from argcomplete import shellcode

    script = shellcode(["drillyard"], shell=arguments.shell)
    print(shown(arguments, {"script": script}, script))


# What adds a command's arguments, and what runs it. The docstring of the second is the command's help.
_COMMANDS: dict[str, tuple[Callable[..., None], Callable[..., int | None]]] = {
    "train": (training.add_settings_arguments, training.run_train),
    "doctor": (training.add_doctor_arguments, training.run_doctor),
    "check": (training.add_settings_arguments, training.run_check),
    "export": (results.add_export_arguments, results.run_export),
    "eval": (playing.add_eval_arguments, playing.run_eval),
    "compare": (playing.add_compare_arguments, playing.run_compare),
    "exploit": (playing.add_exploit_arguments, playing.run_exploit),
    "runs": (results.add_runs_arguments, results.run_runs),
    "report": (results.add_report_arguments, results.run_report),
    "demo": (demo.add_demo_arguments, demo.run_demo),
    "sweep": (training.add_sweep_arguments, training.run_sweep),
    "hub": (results.add_hub_arguments, results.run_hub),
    "completion": (add_completion_arguments, run_completion),
}


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A locale's encoding may lack the letters of a name.
            stream.reconfigure(encoding=stream.encoding if stream.isatty() else "utf-8", errors="backslashreplace")
    if argv is None:  # Run as a program. Garbage collection of torch's objects, at load and exit, costs a second.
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
            say(traceback.format_exc().rstrip(), sys.stderr)
        say(f"[ERROR] {error}", sys.stderr)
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
        "--version", action=ShowVersion, nargs=0, default=argparse.SUPPRESS, help="Print what a bug report needs."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (add_arguments, run) in _COMMANDS.items():
        subparser = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
        add_arguments(subparser)
        add_output_arguments(subparser)
    return parser
