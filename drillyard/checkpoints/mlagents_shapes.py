"""Finds the sensor shapes that a checkpoint of ML-Agents does not record."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from drillyard.errors import InputError
from drillyard.specs import ObservationSpec, Runtime


def parse_sensors(texts: Sequence[str]) -> list[ObservationSpec]:
    """From the likes of "8", "3x84x84" and "goal:2"."""
    sensors = []
    for index, text in enumerate(texts):
        given = re.fullmatch(r"(goal:)?(\d+(?:x\d+){0,2})", text.strip())
        shape = tuple(map(int, given[2].split("x"))) if given else (0,)
        if not given or not 0 < math.prod(shape) < 2**28:
            raise InputError(
                f"'{text}' is not a sensor shape. Write a vector as 8, entities as 20x5, an image as 3x84x84 "
                "(channels first), and a goal signal with goal: in front."
            )
        sensors.append(ObservationSpec(f"obs_{index}", shape, is_goal=bool(given[1])))
    return sensors


def models_beside(checkpoint: Path) -> list[Path]:
    """The exports of the same behavior, nearest first."""
    folder = checkpoint.parent.resolve()
    candidates = [
        checkpoint.with_suffix(".onnx"),
        folder.parent / f"{folder.name}.onnx",
        *sorted(folder.glob("*.onnx")),
    ]
    return [path for path in candidates if path.is_file()]


def is_original_model(path: Path, checkpoint: Path) -> bool:
    """Whether it is one of the checkpoint's models, and not an earlier export of ours."""
    if not (path.is_file() and any(map(path.samefile, models_beside(checkpoint)))):
        return False
    try:
        return all(entry.key != "drillyard" for entry in onnx.load(path, load_external_data=False).metadata_props)
    except DecodeError:
        return False


def read_model(path: Path) -> tuple[list[ObservationSpec], Runtime] | None:
    """Its sensors and the runtime that it was written for. None if it has no inputs named obs_<i>."""
    try:
        graph = onnx.load(path, load_external_data=False).graph
    except DecodeError:
        return None
    shapes = {value.name: tuple(d.dim_value for d in value.type.tensor_type.shape.dim[1:]) for value in graph.input}
    goals, sensors = _goal_inputs(graph), list[ObservationSpec]()
    while (name := f"obs_{len(sensors)}") in shapes:
        sensors.append(ObservationSpec(name, shapes[name], is_goal=name in goals))
    entities = {sensor.name for sensor in sensors if sensor.is_entities}
    swaps_axes = any(node.op_type == "Transpose" and node.input[0] in entities for node in graph.node)
    return (sensors, "barracuda" if swaps_axes else "sentis") if sensors else None


def _goal_inputs(graph: onnx.GraphProto) -> set[str]:
    """All that flows into the hypernetwork's first layer."""
    reached: set[str] = set()
    for node in reversed(graph.node):
        if reached.intersection(node.output) or any(name.endswith("hypernet.0.weight") for name in node.input):
            reached.update(node.input)
    return reached
