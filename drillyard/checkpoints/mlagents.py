"""Converts an ML-Agents checkpoint. The network's settings are read off its tensors, and its sensors off its model."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from google.protobuf.message import DecodeError
from torch import Tensor

from drillyard.checkpoints.checkpoint import Checkpoint, DamagedCheckpointError
from drillyard.config.behavior import BehaviorSettings
from drillyard.errors import InputError
from drillyard.specs import ActionSpec, BehaviorSpec, ObservationSpec, Runtime

Weights = dict[str, Tensor]
_ENCODER = r"network_body\.(?:observation_encoder\.)?"
_SENSOR = _ENCODER + r"processors\.(\d+)\."
_TRUNK = r"network_body\.(?:_body_endoder|linear_encoder)\.(?:seq_)?layers\.(\d+)\."
_CONTINUOUS = "action_model._continuous_distribution."
_VALUE_HEADS = "value_heads.value_heads."
_ATTENTION_PARTS = {"q": "query", "k": "key", "v": "value", "out": "out"}
_FIRST_CONVOLUTIONS = {16: "simple", 32: "nature_cnn", 35: "match3"}  # By their output channels.
_DENSE_POSITIONS = {"simple": 5, "nature_cnn": 7, "match3": 5, "resnet": 14, "fully_connected": 1}  # In `layers`.
_NO_MODEL: tuple[list[ObservationSpec], Runtime] = ([], "sentis")


def convert(
    content: Mapping[str, Any], path: Path, sensors: Sequence[ObservationSpec] | None, fallback: BehaviorSpec | None
) -> Checkpoint:
    try:
        policy = content["Policy"]
        trainer = "sac" if "Optimizer:q_network" in content else "poca" if "Optimizer:adam" in content else "ppo"
        encoder = _image_encoder(policy)
        actions = ActionSpec(len(policy.get(_CONTINUOUS + "mu.bias", ())), tuple(map(len, _branches(policy, "bias"))))
        tensors = _body(policy, "actor.body.", encoder) | _normalizers(policy) | _action_heads(policy)
        is_shared = any(name.startswith("value_heads.") for name in policy)
        if trainer == "ppo" and is_shared:
            tensors |= _moved(policy, _VALUE_HEADS, "values.")
        elif trainer == "ppo":
            critic = content.get("Optimizer:critic", {})
            tensors |= _moved(critic, _VALUE_HEADS, "values.") | _body(critic, "critic.", encoder)
        elif trainer == "sac":
            tensors |= _twin_critic(content["Optimizer:q_network"])
        hyperparameters = {"shared_critic": True} if is_shared and trainer == "ppo" else {}
        network = _network_settings(tensors, encoder)
        settings = BehaviorSettings.model_validate(
            {"trainer_type": trainer, "hyperparameters": hyperparameters, "network_settings": network}
        )
        step = int(next(iter(content["global_step"].values())).item())
    except (KeyError, ValueError, TypeError, AttributeError, StopIteration) as error:
        raise DamagedCheckpointError(
            f"{path} is a checkpoint of ML-Agents, but its network is not one that 0.27 to 1.1 build ({error!r})."
        ) from error
    models = filter(None, map(_read_model, _models_beside(path)))
    exported, runtime = next(models, _NO_MODEL)
    sensors = sensors or exported or _sensors_from_weights(tensors) or (fallback.observations if fallback else None)
    if not sensors:
        raise InputError(
            f"{path} does not record its sensors' shapes, and no .onnx of the same behavior lies beside it. Put one "
            "there, or list the shapes in the order of the sensors' names, such as: --sensors 3x84x84 8"
        )
    behavior = path.parent.resolve().name if path.stem == "checkpoint" else re.sub(r"(?<=.)-\d+$", "", path.stem)
    spec = BehaviorSpec(tuple(sensors), actions)
    return Checkpoint(behavior, spec, settings, runtime, step, tensors, is_from_mlagents=True)


def _moved(source: Weights, old: str, new: str) -> Weights:
    """The tensors whose names start with `old`, under names that start with `new`."""
    return {new + name.removeprefix(old): tensor for name, tensor in source.items() if name.startswith(old)}


def _image_encoder(policy: Weights) -> str:
    for name, tensor in policy.items():
        if re.fullmatch(_SENSOR + r"conv_layers\.0\.weight", name):
            return _FIRST_CONVOLUTIONS[len(tensor)]
        if re.match(_SENSOR + r"sequential\.", name):
            return "resnet"
    return "fully_connected" if any(re.match(_SENSOR + "dense", name) for name in policy) else "simple"


def _body(source: Weights, prefix: str, encoder: str) -> Weights:
    renames: list[tuple[str, Any]] = [
        (_SENSOR + r"(?:conv_layers|sequential)\.", r"sensors.encoders.\1.layers."),
        (_SENSOR + r"dense\.(?:0\.)?", rf"sensors.encoders.\1.layers.{_DENSE_POSITIONS[encoder]}."),
        (_SENSOR + r"self_ent_encoder\.seq_layers\.0\.", r"sensors.entities.embeddings.\1."),
        (_ENCODER + r"x_self_encoder\.seq_layers\.0\.", "sensors.entities.own."),
        (_ENCODER + r"rsa\.fc_(\w+)\.", lambda found: f"sensors.entities.attention.{_ATTENTION_PARTS[found[1]]}."),
        (_TRUNK + r"hypernet\.([02])\.", lambda found: f"hyper.generator.layers.{int(found[2]) // 2}."),
        (_TRUNK + r"hypernet\.5\.", "hyper.matrix."),
        (_TRUNK, lambda found: f"trunk.layers.{int(found[1]) // 2}."),
        (r"network_body\.lstm\.lstm\.", "memory.cell."),
    ]
    renamed = {}
    for name, tensor in source.items():
        for pattern, replacement in renames:
            if re.match(pattern, name):
                renamed[prefix + re.sub(pattern, replacement, name, count=1)] = tensor
                break
    if f"{prefix}hyper.matrix.weight" in renamed:  # Its bias is named as if it were that of a plain layer.
        depth = sum(name.startswith(f"{prefix}trunk.") and name.endswith("weight") for name in renamed)
        renamed[f"{prefix}hyper.bias"] = renamed.pop(f"{prefix}trunk.layers.{depth}.bias")
    return renamed


def _normalizers(policy: Weights) -> Weights:
    """ML-Agents' count and sum include an imagined first sample, which stays in ours, so that the outputs do."""
    tensors = {}
    for name, mean in policy.items():
        if found := re.fullmatch(_SENSOR + r"normalizer\.running_mean", name):
            theirs = name.removesuffix("running_mean")
            ours = f"actor.preprocessor.normalizers.{found[1]}."
            tensors[ours + "mean"] = mean.double()
            tensors[ours + "count"] = torch.full(mean.shape, int(policy[theirs + "normalization_steps"]))
            tensors[ours + "squares"] = policy[theirs + "running_variance"].double()
    return tensors


def _branches(policy: Weights, part: str) -> list[Tensor]:
    found: list[Tensor] = []
    while (name := f"action_model._discrete_distribution.branches.{len(found)}.{part}") in policy:
        found.append(policy[name])
    return found


def _action_heads(policy: Weights) -> Weights:
    tensors = _moved(policy, _CONTINUOUS + "mu.", "actor.continuous.mean.")
    tensors |= _moved(policy, _CONTINUOUS + "log_sigma.", "actor.continuous.log_std.")  # SAC's is a layer.
    if _CONTINUOUS + "log_sigma" in policy:
        tensors["actor.continuous.log_std"] = policy[_CONTINUOUS + "log_sigma"].flatten()
    for part in ("weight", "bias"):
        if branches := _branches(policy, part):
            tensors[f"actor.discrete.logits.{part}"] = torch.cat(branches)
    return tensors


def _twin_critic(networks: Weights) -> Weights:
    """Only for vectors. ML-Agents' twins each have their own encoders and memory, which ours share."""
    twins = []
    for prefix in ("q1_network.", "q2_network."):
        network = _moved(networks, prefix, "")
        twins.append(_body(network, "", "simple") | _moved(network, _VALUE_HEADS, "heads."))
    if not all(name.startswith(("trunk.", "heads.")) for name in twins[0]):
        return {}
    pairs = {name: torch.stack([twin[name] for twin in twins]) for name in twins[0]}
    joined = {name: pair.flatten(0, 1) if pair.dim() == 3 else pair.unsqueeze(1) for name, pair in pairs.items()}
    return _moved(joined, "", "critic.") | _moved(joined, "", "target.")


def _network_settings(tensors: Weights, encoder: str) -> dict[str, Any]:
    biases = [t for name, t in tensors.items() if re.fullmatch(r"actor\.body\.(trunk\.layers\.\d+|hyper)\.bias", name)]
    recurrent = tensors.get("actor.body.memory.cell.weight_hh_l0")
    return {
        "normalize": any(".normalizers." in name for name in tensors),
        "hidden_units": len(next(iter(biases))),
        "num_layers": len(biases),
        "vis_encode_type": encoder,
        "goal_conditioning_type": "hyper" if "actor.body.hyper.bias" in tensors else "none",
        "memory": None if recurrent is None else {"memory_size": 2 * recurrent.shape[1]},
    }


def _sensors_from_weights(tensors: Weights) -> list[ObservationSpec] | None:
    """Where every sensor is a normalized vector, the normalizers give the sizes."""
    sensors: list[ObservationSpec] = []
    while (name := f"actor.preprocessor.normalizers.{len(sensors)}.mean") in tensors:
        sensors.append(ObservationSpec(f"obs_{len(sensors)}", tuple(tensors[name].shape)))
    is_plain = not any(name.startswith(("actor.body.sensors.", "actor.body.hyper.")) for name in tensors)
    return sensors if is_plain and sensors else None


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


def _models_beside(checkpoint: Path) -> list[Path]:
    """The exports of the same behavior, nearest first."""
    folder = checkpoint.parent.resolve()
    candidates = [checkpoint.with_suffix(".onnx"), Path(f"{folder}.onnx"), *sorted(folder.glob("*.onnx"))]
    return [path for path in candidates if path.is_file()]


def is_original_model(path: Path, checkpoint: Path) -> bool:
    """Whether it is one of the checkpoint's models, and not an earlier export of ours."""
    if not (path.is_file() and any(map(path.samefile, _models_beside(checkpoint)))):
        return False
    try:
        return all(entry.key != "drillyard" for entry in onnx.load(path, load_external_data=False).metadata_props)
    except DecodeError:
        return False


def _read_model(path: Path) -> tuple[list[ObservationSpec], Runtime] | None:
    """Its sensors and the runtime that it was written for. None if it has no inputs named obs_<i>."""
    try:
        graph = onnx.load(path, load_external_data=False).graph
    except DecodeError:
        return None
    shapes = {value.name: tuple(d.dim_value for d in value.type.tensor_type.shape.dim[1:]) for value in graph.input}
    goals = _goal_inputs(graph)
    sensors: list[ObservationSpec] = []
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
