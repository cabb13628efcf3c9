"""From what a user points at to checkpoints."""

import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from drillyard.checkpoints.checkpoint import Checkpoint, read_content
from drillyard.checkpoints.mlagents import convert, is_mlagents_content
from drillyard.errors import InputError
from drillyard.specs import BehaviorSpec, ObservationSpec

LATEST, BEST = "checkpoint.pt", "best.pt"


def numbered_checkpoints(folder: Path) -> list[Path]:
    """Newest first."""
    steps = {path: re.search(r"-(\d+)$", path.stem) for path in folder.glob("*.pt")}
    return [path for _, path in sorted(((int(step[1]), path) for path, step in steps.items() if step), reverse=True)]


def latest_in(folder: Path) -> Path | None:
    return folder / LATEST if (folder / LATEST).is_file() else next(iter(numbered_checkpoints(folder)), None)


def behavior_folders(run_folder: Path) -> dict[str, Path]:
    """Those that hold a checkpoint, by behavior name."""
    folders = sorted(run_folder.iterdir()) if run_folder.is_dir() else []
    return {_behavior_of(folder): folder for folder in folders if folder.is_dir() and latest_in(folder)}


def _behavior_of(folder: Path) -> str:
    """Undoes `files.file_name`."""
    return unquote(re.sub(r"^%(?![0-9A-F]{2})", "", folder.name))


def find_checkpoints(path: Path) -> dict[str, Path]:
    """By behavior: the file itself, the latest in a behavior's folder, or the latest of each behavior in a run."""
    if file := path if path.is_file() else latest_in(path):
        return {_behavior_of(file.parent.resolve()): file}
    if found := {name: file for name, folder in behavior_folders(path).items() if (file := latest_in(folder))}:
        return found
    problem = "holds no checkpoint" if path.exists() else "does not exist"
    raise InputError(f"{path} {problem}. Give a run's folder, such as results/ppo, or a .pt file.")


def open_checkpoint(
    path: Path, sensors: Sequence[ObservationSpec] | None = None, fallback: BehaviorSpec | None = None
) -> Checkpoint:
    """A checkpoint of ML-Agents lacks its sensors' shapes. They come from `sensors`, its ONNX model or `fallback`."""
    content = read_content(path)
    if is_mlagents_content(content):
        checkpoint = convert(content, path, sensors, fallback)
    else:
        checkpoint = Checkpoint.from_content(content, path)
    if not checkpoint.is_finite:
        raise InputError(
            f"{path} was saved after training had diverged: its weights are not finite. "
            "Use an earlier numbered .pt file of that run."
        )
    return checkpoint
