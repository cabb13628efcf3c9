"""Reads a checkpoint of `mlagents-learn` as one of ours. The network's settings are read off its tensors."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from drillyard.checkpoints.checkpoint import Checkpoint, DamagedCheckpointError
from drillyard.checkpoints.mlagents_shapes import models_beside, read_model
from drillyard.config.behavior import BehaviorSettings
from drillyard.errors import InputError
from drillyard.specs import ActionSpec, BehaviorSpec, ObservationSpec, Runtime

Tensors = dict[str, Tensor]
_SENSOR = r"network_body\.(?:observation_encoder\.)?processors\.(\d+)\."
_ENCODER = r"network_body\.(?:observation_encoder\.)?"
_TRUNK = r"network_body\.(?:_body_endoder|linear_encoder)\.(?:seq_)?layers\.(\d+)\."
_ATTENTION_PARTS = {"q": "query", "k": "key", "v": "value", "out": "out"}
_FIRST_CONVOLUTIONS = {16: "simple", 32: "nature_cnn", 35: "match3"}
_DENSE_POSITIONS = {"simple": 5, "nature_cnn": 7, "match3": 5, "resnet": 14, "fully_connected": 1}


def is_mlagents_content(content: Mapping[str, Any]) -> bool:
    return "Policy" in content and "global_step" in content


def convert(
    content: Mapping[str, Any], path: Path, sensors: Sequence[ObservationSpec] | None, fallback: BehaviorSpec | None
) -> Checkpoint:
    try:
        policy = content["Policy"]
        trainer = "sac" if "Optimizer:q_network" in content else "poca" if "Optimizer:adam" in content else "ppo"
        encoder = _image_encoder(policy)
        actions = _actions(policy)
        tensors = _body(policy, "actor.body.", encoder) | _normalizers(policy) | _action_heads(policy)
        is_shared = any(name.startswith("value_heads.") for name in policy)
        if trainer == "ppo":
            critic = policy if is_shared else content.get("Optimizer:critic", {})
            tensors |= _value_heads(critic) | ({} if is_shared else _body(critic, "critic.", encoder))
        elif trainer == "sac":
            tensors |= _twin_critic(content["Optimizer:q_network"])
        settings = BehaviorSettings.model_validate(
            {
                "trainer_type": trainer,
                "hyperparameters": {"shared_critic": True} if is_shared and trainer == "ppo" else {},
                "network_settings": _network_settings(tensors, encoder),
            }
        )
        step = int(next(iter(content["global_step"].values())).item())
    except (KeyError, ValueError, TypeError, AttributeError, StopIteration) as error:
        raise DamagedCheckpointError(
            f"{path} is a checkpoint of ML-Agents, but its network is not one that 0.27 to 1.1 build ({error!r})."
        ) from error
    runtime: Runtime = "sentis"
    if model := next(filter(None, map(read_model, models_beside(path))), None):
        sensors, runtime = sensors or model[0], model[1]
    sensors = sensors or _sensors_from_weights(tensors) or (fallback.observations if fallback else None)
    if not sensors:
        raise InputError(
            f"{path} does not record its sensors' shapes, and no .onnx of the same behavior lies beside it. Put one "
            "there, or list the shapes in the order of the sensors' names, such as: --sensors 3x84x84 8"
        )
    behavior = path.parent.resolve().name if path.stem == "checkpoint" else re.sub(r"(?<=.)-\d+$", "", path.stem)
    return Checkpoint(
        behavior, BehaviorSpec(tuple(sensors), actions), settings, runtime, step, tensors, is_from_mlagents=True
    )


def _image_encoder(policy: Tensors) -> str:
    for name, tensor in policy.items():
        if re.fullmatch(_SENSOR + r"conv_layers\.0\.weight", name):
            return _FIRST_CONVOLUTIONS[len(tensor)]
        if re.match(_SENSOR + r"sequential\.", name):
            return "resnet"
    return "fully_connected" if any(re.match(_SENSOR + "dense", name) for name in policy) else "simple"


def _body(source: Tensors, prefix: str, encoder: str) -> Tensors:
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
        if rule := next((rule for rule in renames if re.match(rule[0], name)), None):
            renamed[prefix + re.sub(*rule, name, count=1)] = tensor
    if f"{prefix}hyper.matrix.weight" in renamed:  # Its bias is named as if it were that of a plain layer.
        depth = sum(name.startswith(f"{prefix}trunk.") and name.endswith("weight") for name in renamed)
        renamed[f"{prefix}hyper.bias"] = renamed.pop(f"{prefix}trunk.layers.{depth}.bias")
    return renamed


def _normalizers(policy: Tensors) -> Tensors:
    """Upstream's count and sum include an imagined first sample, which stays in ours, so that the outputs do."""
    tensors = {}
    for name, mean in policy.items():
        if found := re.fullmatch(_SENSOR + r"normalizer\.running_mean", name):
            theirs, ours = name.removesuffix("running_mean"), f"actor.preprocessor.normalizers.{found[1]}."
            tensors[ours + "mean"] = mean.double()
            tensors[ours + "count"] = torch.full(mean.shape, int(policy[theirs + "normalization_steps"]))
            tensors[ours + "squares"] = policy[theirs + "running_variance"].double()
    return tensors


def _branches(policy: Tensors, part: str) -> list[Tensor]:
    found: list[Tensor] = []
    while (name := f"action_model._discrete_distribution.branches.{len(found)}.{part}") in policy:
        found.append(policy[name])
    return found


def _actions(policy: Tensors) -> ActionSpec:
    continuous = len(policy.get("action_model._continuous_distribution.mu.bias", ()))
    return ActionSpec(continuous, tuple(map(len, _branches(policy, "bias"))))


def _action_heads(policy: Tensors) -> Tensors:
    theirs, tensors = "action_model._continuous_distribution.", {}
    for part in ("weight", "bias"):
        if branches := _branches(policy, part):
            tensors[f"actor.discrete.logits.{part}"] = torch.cat(branches)
        for their_layer, our_layer in (("mu", "mean"), ("log_sigma", "log_std")):
            if (name := f"{theirs}{their_layer}.{part}") in policy:
                tensors[f"actor.continuous.{our_layer}.{part}"] = policy[name]
    if theirs + "log_sigma" in policy:
        tensors["actor.continuous.log_std"] = policy[theirs + "log_sigma"].flatten()
    return tensors


def _value_heads(critic: Tensors) -> Tensors:
    theirs = "value_heads.value_heads."
    return {"values." + name.removeprefix(theirs): tensor for name, tensor in critic.items() if name.startswith(theirs)}


def _twin_critic(networks: Tensors) -> Tensors:
    """Only for vectors. Upstream's twins each have their own encoders and memory, which ours share."""
    twins = []
    for prefix in ("q1_network.", "q2_network."):
        own = {name.removeprefix(prefix): tensor for name, tensor in networks.items() if name.startswith(prefix)}
        heads = {name.replace("values.", "heads.", 1): tensor for name, tensor in _value_heads(own).items()}
        twins.append(_body(own, "", "simple") | heads)
    if not all(name.startswith(("trunk.", "heads.")) for name in twins[0]):
        return {}
    pairs = {name: torch.stack([twin[name] for twin in twins]) for name in twins[0]}
    joined = {name: pair.flatten(0, 1) if pair.dim() == 3 else pair.unsqueeze(1) for name, pair in pairs.items()}
    return {f"{copy}.{name}": tensor for copy in ("critic", "target") for name, tensor in joined.items()}


def _network_settings(tensors: Tensors, encoder: str) -> dict[str, Any]:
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


def _sensors_from_weights(tensors: Tensors) -> list[ObservationSpec] | None:
    """Where every sensor is a normalized vector, the normalizers give the sizes."""
    sensors: list[ObservationSpec] = []
    while (name := f"actor.preprocessor.normalizers.{len(sensors)}.mean") in tensors:
        sensors.append(ObservationSpec(f"obs_{len(sensors)}", tuple(tensors[name].shape)))
    is_plain = not any(name.startswith(("actor.body.sensors.", "actor.body.hyper.")) for name in tensors)
    return sensors if is_plain and sensors else None
