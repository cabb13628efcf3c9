"""`drillyard.export_onnx`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import onnx

from drillyard.checkpoints.mlagents import is_original_model, parse_sensors
from drillyard.checkpoints.store import delivered_checkpoint, find_checkpoints, open_checkpoint
from drillyard.config.base import in_own_case
from drillyard.errors import InputError, suggest
from drillyard.export.model import build_model
from drillyard.export.sb3 import build_sb3_model, read_normalization, read_policy
from drillyard.specs import Runtime
from drillyard.system.files import file_name, refuse_same_but_for_case, user_path, write_atomically
from drillyard.system.plugins import distrusting

_BESIDE_ORIGINAL = ".drillyard.onnx"


def export_onnx(
    source: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    behavior: str | None = None,
    runtime: Runtime | None = None,
    sensors: Sequence[str] | None = None,
    normalization: Any = None,
) -> dict[str, Path]:
    """Writes the ONNX model of a checkpoint, or of each behavior of a run, and returns the files by behavior.

    Args:
        source: A run folder, a behavior's folder in one, or a `.pt` file, from Drillyard or from `mlagents-learn`.
            Or the `.zip` of a PPO or SAC model of Stable-Baselines3.
        out: A file ending in `.onnx`, or a folder. By default the model goes where training would have put it, or,
            for a checkpoint of `mlagents-learn`, whose folder is never changed, into the working directory.
        behavior: Export only this one. For a `.zip`, the name that the model gets.
        runtime: "sentis" or "barracuda", in place of the one that the checkpoint was trained for.
        sensors: Shapes such as "8", "3x84x84" or "goal:2", for a checkpoint of `mlagents-learn` without its `.onnx`,
            or for a `.zip` whose one vector joins several sensors.
        normalization: For a `.zip`: its `VecNormalize`, an `.npz` file of that one's statistics, or "none".
    """
    if (runtime := in_own_case(runtime, get_args(Runtime))) not in (None, *get_args(Runtime)):
        raise InputError(f"Unknown runtime '{runtime}'. {suggest(str(runtime), get_args(Runtime))}")
    given, target = user_path(source), None if out is None else user_path(out)
    is_one_file = target is not None and target.suffix.lower() == ".onnx"
    if given.suffix.lower() == ".zip":
        policy, name = read_policy(given), behavior or given.stem
        moments, inputs = read_normalization(normalization, policy, given), parse_sensors(sensors or ())
        file = target if target and is_one_file else (target or given.parent) / f"{file_name(name)}.onnx"
        return {name: _write(file, build_sb3_model(policy, moments, inputs, name, runtime or "sentis"))}
    if normalization is not None:
        raise InputError(f"--normalization is for a .zip of Stable-Baselines3. {given} holds its own.")
    with distrusting(given):
        paths = find_checkpoints(given)
    if behavior is not None and not given.is_file():
        if behavior not in paths:
            raise InputError(f"{given} has no behavior '{behavior}'. {suggest(behavior, paths)}")
        paths = {behavior: paths[behavior]}
    if is_one_file and len(paths) > 1:
        raise InputError(f"{given} has the behaviors {', '.join(paths)}. Choose one with --behavior, or give a folder.")
    refuse_same_but_for_case(paths if target else (), "behaviors")
    written = {}
    for path in paths.values():
        with distrusting(given):
            checkpoint = open_checkpoint(path, parse_sensors(sensors) if sensors else None)
            actor = checkpoint.build_actor()
        if given.is_file() and behavior not in (None, checkpoint.behavior):
            raise InputError(f"{given} has no behavior '{behavior}', only '{checkpoint.behavior}'.")
        if sensors and not checkpoint.is_from_mlagents:
            raise InputError(f"{path} knows its own sensors. --sensors is for checkpoints of mlagents-learn.")
        name = f"{file_name(checkpoint.behavior)}.onnx"
        if target is not None:
            file = target if is_one_file else target / name
            if checkpoint.is_from_mlagents and is_original_model(file, path):
                if is_one_file:
                    raise InputError(f"{file} is the model that mlagents-learn wrote. Choose another name with --out.")
                file = file.with_suffix(_BESIDE_ORIGINAL)
        elif checkpoint.is_from_mlagents:
            file = Path(name).with_suffix(_BESIDE_ORIGINAL) if Path(name).exists() else Path(name)
        elif given.is_file():
            file = path.with_suffix(".onnx")
        elif (file := Path(f"{path.parent.resolve()}.onnx")).exists() and path != delivered_checkpoint(path.parent):
            raise InputError(f"The checkpoint of {file} is damaged or gone, and {path.name} may be worse. Give --out.")
        origin = checkpoint.state.get("origin")
        model = build_model(actor, checkpoint.behavior, runtime or checkpoint.runtime, origin)
        written[checkpoint.behavior] = _write(file, model)
    return written


def _write(file: Path, model: onnx.ModelProto) -> Path:
    try:
        write_atomically(file, model.SerializeToString())
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}. Choose another place with --out.") from error
    return file
