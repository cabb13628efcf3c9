"""What a run writes before its first step."""

import json
import logging
import platform
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from drillyard import __version__
from drillyard.auto.rules import choose
from drillyard.checkpoints.manifest import STATISTICS
from drillyard.checkpoints.store import CONFIG, RECORD, Store
from drillyard.config.run import RunSettings
from drillyard.config.yaml_file import dump_yaml
from drillyard.envs.unity.builds import find_executable
from drillyard.errors import InputError
from drillyard.run.context import RunContext
from drillyard.run.trainer import Trainer
from drillyard.system.files import partial_path, user_path, write_atomically

log = logging.getLogger(__name__)

RECORD_VERSION = 1
_RECORDED_PACKAGES = ("torch", "numpy", "onnx", "gymnasium", "protobuf", "mlagents-envs")


def open_run_folder(context: RunContext) -> None:
    """Called once a behavior is ready to train, so that a run that cannot start has cost nothing."""
    store, config = context.store, saved_config(context, context.settings.env_settings.step_ms)
    if context.start.replaces_earlier_run:
        store.set_aside()
    if store.has_replaced_models:
        log.info(f"The replaced run is kept in {store.replaced_folder} until this one saves a trained model.")
    _add_to_record(store.folder / RECORD, context)  # First, since it marks the config as a run's.
    write_atomically(store.folder / CONFIG, config)


def saved_config(context: RunContext, step_ms: float | None) -> str:
    """With what was drawn or measured, so that it repeats the run."""
    saved = context.settings.model_copy(deep=True)
    saved.env_settings.seed, saved.env_settings.step_ms = context.seed, step_ms
    saved.checkpoint_settings.force = False  # Running the saved config must not erase this run.
    saved.checkpoint_settings.note = None  # It is of this run alone.
    return saved.to_yaml()


def make_behavior_folder(store: Store, behavior: str) -> None:
    """Now, so that a name which this disk cannot hold is found before the training and not after."""
    longest = partial_path(store.numbered_path(behavior, 10**9, ".onnx"))
    try:
        longest.parent.mkdir(exist_ok=True)
        longest.touch()
        longest.unlink()
    except OSError as error:
        raise InputError(
            f"Cannot write the files of behavior '{behavior}': {error}. Rename it, or choose another --results-dir."
        ) from error
    for name, folder in store.manifest.folders.items():
        is_same_folder = name != behavior and folder.exists() and folder.samefile(longest.parent)
        if is_same_folder or f"{name}.onnx" == behavior or f"{behavior}.onnx" == name:
            raise InputError(f"The behaviors '{name}' and '{behavior}' would share their files. Rename one.")
    store.claim(behavior, STATISTICS)  # So that the next behavior finds this one listed.


def save_chosen_settings(store: Store, trainer: Trainer) -> None:
    """Without `auto`'s bonus, which would never fade in a run that is trained from this file."""
    settings = choose(trainer.spec, replace(trainer.evidence, bonus=0)) if trainer.evidence else trainer.settings
    chosen = dump_yaml({"behaviors": {trainer.name: settings.as_written()}})
    write_atomically(store.claim(trainer.name, "chosen_settings.yaml"), chosen)


def _game_commit(settings: RunSettings) -> str | None:
    """Of the repository that holds the build, or else the working directory. `-dirty` marks uncommitted changes."""
    build = settings.env_settings.env_path if settings.is_unity else None
    for folder in ([user_path(build).parent] if build else []) + [Path()]:
        with suppress(OSError, subprocess.SubprocessError):
            command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
            return subprocess.check_output(command, cwd=folder, stderr=subprocess.DEVNULL, timeout=5).decode().strip()
    return None


def _game_version(settings: RunSettings, now: str) -> str | None:
    """What tells runs of an edited game apart: when a build's files were last written.

    Edits in the Editor, or of the user's own Python code, leave no trace. So each such run has a version of its own,
    unless it was given a seed, as repeats are.
    """
    own = settings.env_settings
    if settings.is_unity and own.env_path:
        build = find_executable(own.env_path)
        data = build.parents[1] if build.parent.name == "MacOS" else build.with_name(f"{build.stem}_Data")
        return str(max(int(each.stat().st_mtime) for each in (build, *data.rglob("*")) if each.is_file()))
    may_be_edited = not own.env_path or own.env_path.startswith("python:")
    return now if may_be_edited and own.seed < 0 else None


def _add_to_record(path: Path, context: RunContext) -> None:
    starts = []
    with suppress(OSError, ValueError, KeyError, TypeError):
        starts = list(json.loads(path.read_bytes())["starts"])
    versions = {"drillyard": __version__, "python": platform.python_version()}
    now = datetime.now(UTC).isoformat(timespec="seconds")
    start = {
        "time": now,
        "command": sys.argv,
        "working_directory": str(Path.cwd()),
        "seed": context.seed,
        "note": context.settings.checkpoint_settings.note,
        "parent": context.start.parent,
        "game_commit": _game_commit(context.settings),
        "game_version": _game_version(context.settings, now),
        "platform": platform.platform(),
        "versions": versions | {package: version(package) for package in _RECORDED_PACKAGES},
    }
    write_atomically(path, json.dumps({"version": RECORD_VERSION, "starts": [*starts, start]}, indent=4))
