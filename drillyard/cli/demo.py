"""The command `demo`."""

import argparse
from pathlib import Path
from typing import Any

from drillyard.cli.arguments import add_flags, add_output_arguments, keywords, shown
from drillyard.cli.playing import POLICY_HELP, add_playing_arguments
from drillyard.config.loader import load_settings, parse_override
from drillyard.config.signals import DEMO_PATH
from drillyard.errors import InputError
from drillyard.system.files import file_name, user_path

_CLONE_FLAGS = (
    "run_id",
    "results_dir",
    "force",
    "seed",
    "runtime",
    "torch_device",
    "torch_threads",
    "float_image_order",
)


def add_demo_arguments(parser: argparse.ArgumentParser) -> None:
    jobs = parser.add_subparsers(dest="job", required=True, metavar="JOB")
    info = jobs.add_parser("info", help="Show the spec, transitions, episodes and returns.")
    record = jobs.add_parser("record", help="Write a policy's episodes as a .demo file.")
    clone = jobs.add_parser("clone", help="Train a model from demonstrations, with no environment.")
    for job in (info, clone):
        job.add_argument("demo", help=DEMO_PATH.replace("`", ""))
    record.add_argument("policy", help=POLICY_HELP)
    record.add_argument("--out", help="The .demo file. Default: the behavior's name.")
    record.add_argument("--force", action="store_true", help="Replace the file if it exists.")
    add_playing_arguments(record, episodes=20)
    clone.add_argument("--config", help="The config that training will use, for its network_settings and trainer_type.")
    clone.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="Set any key of the config.")
    clone.add_argument("--behavior", help="The behavior's name. Default: the config's only one, or the recording's.")
    clone.add_argument("--epochs", type=int, help="Default: until the held-out error stops falling.")
    clone.add_argument("--batch-size", type=int, default=64, help="Default: 64.")
    clone.add_argument("--learning-rate", type=float, default=2e-3, help="At the start. Default: 0.002.")
    clone.add_argument("--held-out", type=float, default=0.2, help="The share of episodes to measure on. Default: 0.2.")
    add_flags(clone, _CLONE_FLAGS)
    for job in (info, record, clone):
        add_output_arguments(job, default=argparse.SUPPRESS)


def run_demo(arguments: argparse.Namespace) -> None:
    """Inspect demonstrations, record them, or clone a policy from them."""
    result = {"info": _info, "record": _record, "clone": _clone}[arguments.job](arguments)
    lines = [f"{key}: {_text(value)}" for key, value in result.items()]
    print(shown(arguments, result, "\n".join(lines)))


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value[:20])) + (", ..." if len(value) > 20 else "") or "none"
    if isinstance(value, dict):
        return f"{value['name'] or 'unnamed'} {'x'.join(map(str, value['shape']))}"
    return f"{value:.4g}" if isinstance(value, float) else "none" if value is None else str(value)


def _info(arguments: argparse.Namespace) -> dict[str, Any]:
    from drillyard.demos.demo_sources import load_demonstrations

    return load_demonstrations(arguments.demo).describe()


def _record(arguments: argparse.Namespace) -> dict[str, Any]:
    from drillyard.demos.demo_file import write_demo
    from drillyard.evaluation.recording import record

    def checked(name: str) -> Path:
        if (path := user_path(name)).exists() and not arguments.force:
            raise InputError(f"{path} exists. Replace it with --force, or choose another file with --out.")
        if path.suffix != ".demo":
            raise InputError(f"{path} must end in .demo, or ML-Agents will not read it.")
        return path

    chosen = arguments.out and checked(arguments.out)
    demonstrations = record(**keywords(arguments, "job", "out", "force"))
    path = chosen or checked(f"{file_name(demonstrations.behavior)}.demo")
    try:
        write_demo(path, demonstrations)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place with --out.") from error
    return {"file": str(path), **demonstrations.describe()}


def _clone(arguments: argparse.Namespace) -> dict[str, Any]:
    from drillyard.demos.demo_file import float_image_order
    from drillyard.run.offline_cloning import CloningOptions, clone

    flags = {name: getattr(arguments, name) for name in _CLONE_FLAGS}
    flags["run_id"] = flags["run_id"] or "cloned"  # Not the config's, which is for the training that follows.
    overrides = dict(map(parse_override, arguments.set))
    settings = load_settings(arguments.config or {"default_settings": {}}, overrides, **flags)
    schedule = CloningOptions(arguments.epochs, arguments.batch_size, arguments.learning_rate, arguments.held_out)
    with float_image_order(settings.env_settings.float_image_order):
        return clone(arguments.demo, settings, schedule, arguments.behavior)
