"""Finds and opens the checkpoints at a path that a user gives."""

import logging
from collections.abc import Sequence
from pathlib import Path

from drillyard.checkpoints.checkpoint import Checkpoint, DamagedCheckpointError, is_mlagents_content, read_content
from drillyard.checkpoints.manifest import Manifest, latest_first
from drillyard.errors import InputError
from drillyard.specs import BehaviorSpec, ObservationSpec
from drillyard.system.files import name_of_file

log = logging.getLogger(__name__)


def continuation_of(run_folder: Path) -> Path:
    """Where a run of `mlagents-learn` is resumed, since its own folder is never changed."""
    return run_folder.parent / f"{run_folder.name}-drillyard"


def delivered_checkpoint(behavior_folder: Path) -> Path:
    """The one that a run stands for. Every command that is given a folder goes by this."""
    folder = behavior_folder.resolve()
    return behavior_folder / Manifest(folder.parent).delivered(name_of_file(folder.name))


def find_checkpoints(path: Path) -> dict[str, Path]:
    """By behavior: the file itself, or the delivered one of a behavior's folder or of each behavior in a run."""
    if path.is_file():
        if path.suffix.lower() == ".onnx":
            raise InputError(f"{path} is already a model, not a checkpoint. Give a run's folder or a .pt file.")
        return {name_of_file(path.parent.resolve().name): path}
    found = Manifest(path).checkpoints()
    if not found and (own := latest_first(path, path.glob("*.pt"))):
        found = {name_of_file(path.resolve().name): own}
    if not found:
        problem = "holds no checkpoint" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}. Give a run's folder, such as results/ppo, or a .pt file.")
    continuation = continuation_of(next(iter(found.values()))[0].resolve().parents[1])
    if Manifest(continuation).checkpoints():
        log.warning(f"Using {path}, whose training went on in {continuation}. Name that run for the later weights.")
    delivered = {name: delivered_checkpoint(files[0].parent) for name, files in found.items()}
    return {
        name: _first_undamaged(sorted(own, key=lambda file: file != delivered[name])) for name, own in found.items()
    }


def _first_undamaged(files: Sequence[Path]) -> Path:
    """If all are damaged, the first, so that opening it says what is wrong."""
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
        from drillyard.checkpoints.mlagents import convert  # It loads torch.

        checkpoint = convert(content, path, sensors, fallback)
    else:
        checkpoint = Checkpoint.from_content(content, path)
    if not checkpoint.is_finite:
        raise InputError(
            f"{path} was saved after training had diverged: its weights are not finite. "
            "Use an earlier numbered .pt file of that run."
        )
    return checkpoint
