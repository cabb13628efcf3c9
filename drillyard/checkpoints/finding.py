"""From what a user points at to checkpoints."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from drillyard.checkpoints.checkpoint import Checkpoint, DamagedCheckpointError, read_content
from drillyard.checkpoints.mlagents import convert, is_mlagents_content
from drillyard.errors import InputError
from drillyard.files import name_of_file
from drillyard.specs import BehaviorSpec, ObservationSpec

log = logging.getLogger(__name__)

LATEST, BEST = "checkpoint.pt", "best.pt"


def checkpoints_in(folder: Path) -> list[Path]:
    """Those of a behavior's folder: the latest, and then the numbered ones, newest first."""
    steps = {path: re.search(r"-(\d+)$", path.stem) for path in folder.glob("*.pt")}
    numbered = sorted(((int(step[1]), path) for path, step in steps.items() if step), reverse=True)
    return [folder / LATEST] * (folder / LATEST).is_file() + [path for _, path in numbered]


def behavior_folders(run_folder: Path) -> dict[str, Path]:
    """Those that hold a checkpoint, by behavior name."""
    folders = sorted(run_folder.iterdir()) if run_folder.is_dir() else []
    return {name_of_file(folder.name): folder for folder in folders if folder.is_dir() and checkpoints_in(folder)}


def continuation_of(run_folder: Path) -> Path:
    """Where a run of `mlagents-learn` is resumed, since its own folder is never changed."""
    return run_folder.parent / f"{run_folder.name}-drillyard"


def find_checkpoints(path: Path) -> dict[str, Path]:
    """By behavior: the file itself, the latest in a behavior's folder, or the latest of each behavior in a run."""
    if path.is_file():
        if path.suffix.lower() == ".onnx":
            raise InputError(f"{path} is already a model, not a checkpoint. Give a run's folder or a .pt file.")
        return {name_of_file(path.parent.resolve().name): path}
    folders = {name_of_file(path.resolve().name): path} if checkpoints_in(path) else behavior_folders(path)
    if not folders:
        problem = "holds no checkpoint" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}. Give a run's folder, such as results/ppo, or a .pt file.")
    continuation = continuation_of(next(iter(folders.values())).resolve().parent)
    if behavior_folders(continuation):
        log.warning(f"Using {path}, whose training went on in {continuation}. Name that run for the later weights.")
    return {name: _latest_sound(folder) for name, folder in folders.items()}


def _latest_sound(folder: Path) -> Path:
    """If none is sound, the latest, so that opening it says what is wrong."""
    files = checkpoints_in(folder)
    for index, file in enumerate(files):
        try:
            if not is_mlagents_content(content := read_content(file)):
                Checkpoint.from_content(content, file)
        except DamagedCheckpointError:
            continue
        for damaged in files[:index]:
            log.warning(f"{damaged} is damaged. Using {file.name} instead.")
        return file
    return files[0]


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
