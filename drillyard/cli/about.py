"""`--version`, and the command `completion`."""

import argparse
import json
import platform
import re
from contextlib import suppress
from importlib import metadata
from typing import Any

from drillyard import __version__
from drillyard.cli.arguments import format_table, shown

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
    except Exception as error:  # That is when the report is needed most.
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
