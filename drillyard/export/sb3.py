"""From a model that Stable-Baselines3 saved to the one that Unity loads, without unpickling anything.

The file's `data` holds each object as a pickle, and beside that its attributes as text. Only the text is read here.
"""

import io
import json
import logging
import math
import os
import re
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from drillyard.config.base import in_own_case
from drillyard.errors import InputError, either
from drillyard.export.graph import Graph
from drillyard.export.model import PolicyOutputs, finish_model
from drillyard.export.modules import in_declared_order, sample, squash, write_choices
from drillyard.specs import ActionSpec, BehaviorSpec, ObservationSpec, Runtime, centred_range
from drillyard.system.archives import refuse_oversized
from drillyard.system.files import user_path

log = logging.getLogger(__name__)

NO_NORMALIZATION = "none"
_IS_OFF_POLICY = {
    "stable_baselines3.common.policies": False,
    "sb3_contrib.common.maskable.policies": False,
    "stable_baselines3.sac.policies": True,
}
_PLAIN_EXTRACTORS = [
    f"<class 'stable_baselines3.common.torch_layers.{kind}Extractor'>" for kind in ("Flatten", "Combined")
]
_ACTIVATIONS = {kind.__name__: kind for kind in (nn.Tanh, nn.ReLU, nn.LeakyReLU, nn.ELU, nn.SiLU, nn.Sigmoid)}
_SPACE_IN_DICT = re.compile(r"'([^']*)'[:,] (\w+)\((?:(\d+)\)|.*?, \(([\d, ]*)\), (\w+)\))?", re.DOTALL)
_HOW_TO_SAVE = (
    "In your own script, with the VecNormalize as env, save its numbers:\n"
    '    numpy.savez("normalization.npz", mean=env.obs_rms.mean, var=env.obs_rms.var, clip=env.clip_obs, '
    "epsilon=env.epsilon)\n"
    "and add --normalization normalization.npz. For a Dict, name each key's arrays KEY.mean and KEY.var."
)
_LOG_STD_RANGE = (-20.0, 2.0)  # SAC's,
_CLIP_MEAN, _LEAST_VARIANCE = 2.0, 1e-6  # and the defaults of gSDE.


class Normalization(NamedTuple):
    """VecNormalize's clip((x - mean) / std), by sensor."""

    moments: dict[str, tuple[np.ndarray, np.ndarray]]
    clip: float


@dataclass(frozen=True)
class SB3Policy:
    weights: dict[str, Tensor]
    sensors: list[ObservationSpec]  # In the order in which the network joins them. A lone one is named "".
    actions: ActionSpec
    is_off_policy: bool
    activation: nn.Module
    options: Mapping[str, Any]  # Its policy_kwargs.
    has_state_dependent_noise: bool
    was_normalized: bool | None  # None if the file cannot tell.


def read_policy(path: Path) -> SB3Policy:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give the .zip that the model's `save` wrote.")
    try:
        refuse_oversized(path)
        with zipfile.ZipFile(path) as archive:
            data = json.loads(archive.read("data"))
            refuse_oversized(packed := archive.read("policy.pth"))
            weights = torch.load(io.BytesIO(packed), map_location="cpu", weights_only=True)
        module, options = data["policy_class"]["__module__"], data["policy_kwargs"]
        if module not in _IS_OFF_POLICY:
            raise InputError(
                f"{path} has a policy from {module}. Only PPO's and SAC's own MLP policies can be exported."
            )
        is_off_policy = _IS_OFF_POLICY[module]
        extractor = options.get("features_extractor_class", _PLAIN_EXTRACTORS[0])
        has_own_layers = any("features_extractor" in name for name in weights)
        if has_own_layers or extractor not in _PLAIN_EXTRACTORS or options.get("use_expln"):
            raise InputError(
                f"{path} has a CNN, a features extractor or use_expln. Only an MLP policy can be exported."
            )
        activation = re.findall(r"\w+", options.get("activation_fn", "ReLU" if is_off_policy else "Tanh"))[-1]
        if activation not in _ACTIVATIONS:
            raise InputError(f"{path} uses the activation {activation}. Unity gets {either(list(_ACTIVATIONS))}.")
        # PPO keeps this only behind a VecNormalize. SAC keeps it always.
        has_raw_observation = data.get("_last_original_obs") is not None
        return SB3Policy(
            {name: tensor.float() for name, tensor in weights.items()},
            _sensors(data["observation_space"]),
            _actions(data["action_space"]),
            is_off_policy,
            _ACTIVATIONS[activation](),
            options,
            bool(data.get("use_sde")),
            None if is_off_policy or data.get("_last_obs") is None else has_raw_observation,
        )
    except InputError:
        raise
    except Exception as error:  # An archive, JSON and torch each fail in their own ways.
        reason = str(error).partition("\n")[0]
        raise InputError(f"{path} is damaged, or is not a model of Stable-Baselines3 ({reason}).") from error


def read_normalization(given: Any, policy: SB3Policy, path: Path) -> Normalization | None:
    """`given` is an .npz file, "none", or a VecNormalize itself."""
    given = in_own_case(given, [NO_NORMALIZATION])
    if given is None and policy.was_normalized is not False:
        known = "was trained behind VecNormalize" if policy.was_normalized else "does not say if it had a VecNormalize"
        raise InputError(
            f"{path} {known}, whose statistics the model needs. {_HOW_TO_SAVE}\n"
            f"If its observations were not normalized, add --normalization {NO_NORMALIZATION}."
        )
    if given == NO_NORMALIZATION and policy.was_normalized:
        log.warning(f"{path} had a VecNormalize, so this model is right only if that had norm_obs=False.")
    if given in (None, NO_NORMALIZATION) or not getattr(given, "norm_obs", True):
        return None
    arrays = _load_arrays(user_path(given)) if isinstance(given, str | os.PathLike) else _arrays_of(given)
    moments = {}
    try:
        for sensor in policy.sensors:
            prefix = f"{sensor.name}." if sensor.name else ""
            if f"{prefix}mean" in arrays:  # norm_obs_keys may leave some out.
                mean, variance = (arrays.pop(prefix + key).reshape(sensor.shape).ravel() for key in ("mean", "var"))
                moments[sensor.name] = mean, np.sqrt(variance + arrays["epsilon"])
        normalization = Normalization(moments, float(arrays["clip"]))
        is_whole = (
            moments and arrays.keys() == {"clip", "epsilon"} and np.isfinite(np.hstack([*moments.values()])).all()
        )
    except (KeyError, ValueError, TypeError):
        is_whole = False
    if not is_whole:
        shapes = ", ".join(f"{sensor.name} {sensor.shape}".strip() for sensor in policy.sensors)
        raise InputError(f"The normalization does not fit the observations of {path}: {shapes}. {_HOW_TO_SAVE}")
    return normalization


def _load_arrays(path: Path) -> dict[str, np.ndarray]:
    if path.suffix.lower() == ".pkl":
        raise InputError(f"{path} is a pickle, which can run any code, so Drillyard does not open it. {_HOW_TO_SAVE}")
    try:
        refuse_oversized(path)
        with np.load(path, allow_pickle=False) as archive:
            return dict(archive)
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        reason = f" ({error})" if isinstance(error, zipfile.BadZipFile) else ""
        raise InputError(f"{path} is missing, or is no .npz file of numbers{reason}. {_HOW_TO_SAVE}") from error


def _arrays_of(env: Any) -> dict[str, np.ndarray]:
    if not hasattr(env, "obs_rms"):
        raise InputError(f"normalization takes a VecNormalize, an .npz file or 'none', not a {type(env).__name__}.")
    parts = (
        {f"{key}.": each for key, each in env.obs_rms.items()} if isinstance(env.obs_rms, dict) else {"": env.obs_rms}
    )
    arrays = {prefix + key: getattr(each, key) for prefix, each in parts.items() for key in ("mean", "var")}
    return arrays | {"clip": env.clip_obs, "epsilon": env.epsilon}


def _kind(space: Mapping[str, Any]) -> str:
    return str(re.findall(r"\w+", space[":type:"])[-1])


def _numbers(text: Any) -> list[float]:
    return [float(word) for word in re.findall(r"[^\s,()\[\]]+", str(text))]


def _whole_numbers(text: Any) -> tuple[int, ...]:
    return tuple(map(int, _numbers(text)))


def _sensors(space: Mapping[str, Any]) -> list[ObservationSpec]:
    if _kind(space) == "Dict":
        return [_sensor(*found) for found in _SPACE_IN_DICT.findall(space["spaces"])]
    return [_sensor("", _kind(space), space.get("n", ""), space["_shape"], space["dtype"])]


def _sensor(name: str, kind: str, choices: Any, shape: Any, dtype: str) -> ObservationSpec:
    if kind == "Discrete" and choices:
        return ObservationSpec(name, (int(choices),), layout="one_hot", choices=(int(choices),), starts=(0,))
    sizes = _whole_numbers(shape)
    if kind != "Box" or not 0 < len(sizes) <= 3 or (dtype == "uint8" and len(sizes) == 3):
        what = f"{name or 'Its observation'} is {'an image' if kind == 'Box' else f'a {kind}'}"
        raise InputError(f"{what}. Only models that observe Boxes of numbers or Discrete spaces can be exported.")
    return ObservationSpec(name, sizes)


def _actions(space: Mapping[str, Any]) -> ActionSpec:
    if (kind := _kind(space)) == "Box":
        low, high = tuple(_numbers(space["low"])), tuple(_numbers(space["high"]))
        return ActionSpec(len(low), low=low, high=high)
    if kind not in ("Discrete", "MultiDiscrete"):
        raise InputError(f"The model acts in a {kind}. Only Box, Discrete and MultiDiscrete can be exported.")
    return ActionSpec(0, _whole_numbers(space.get("nvec") or space["n"]))


def build_sb3_model(
    policy: SB3Policy,
    normalization: Normalization | None,
    sensors: Sequence[ObservationSpec] | None,
    behavior: str,
    runtime: Runtime,
) -> onnx.ModelProto:
    """`sensors` are the game's, if the policy has seen them joined in one vector."""
    graph, branches, declared = Graph(), policy.actions.branches, policy.actions
    inputs, value = _observations(graph, policy, normalization, sensors, runtime)
    width = sum(math.prod(sensor.shape) for sensor in inputs)
    trunk = "actor.latent_pi" if policy.is_off_policy else "mlp_extractor.policy_net"
    layers = [name.removesuffix(".bias") for name in policy.weights if re.fullmatch(rf"{trunk}\.\d+\.bias", name)]
    head = next((each for each in ("action_net", "actor.mu", "actor.mu.0") if f"{each}.bias" in policy.weights), "")
    first = policy.weights.get(f"{[*layers, head][0]}.weight")
    if not head or first is None or first.shape[1:] != (width,) or any("shared_net" in name for name in policy.weights):
        raise InputError(
            f"The model's layers are not those of an MLP policy of Stable-Baselines3 2 on {width} numbers."
        )
    for name in layers:
        value = graph.module(policy.activation, _linear(graph, policy, name, value))
    outputs = _linear(graph, policy, head, value)
    if branches:
        allowed = graph.batch_input("action_masks", [sum(branches)])
        actions = PolicyOutputs(discrete=write_choices(graph, outputs, allowed, branches))
    else:
        continuous, declared = _continuous(graph, policy, value, outputs)
        actions = PolicyOutputs(continuous)
    spec = BehaviorSpec(tuple(inputs), declared)
    return finish_model(graph, actions, spec, {"behavior": behavior, "runtime": runtime})


def _observations(
    graph: Graph,
    policy: SB3Policy,
    normalization: Normalization | None,
    sensors: Sequence[ObservationSpec] | None,
    runtime: Runtime,
) -> tuple[list[ObservationSpec], str]:
    """The model's inputs, and the vector that the policy reads. A Dict may sort obs_10 before obs_2."""
    own = policy.sensors
    if sensors and (len(own) > 1 or sum(math.prod(each.shape) for each in sensors) != math.prod(own[0].shape)):
        sizes = " + ".join(str(math.prod(each.shape)) for each in own)
        raise InputError(f"--sensors splits one vector of observations, and must add up to it. The model has {sizes}.")
    by_name = {sensor.name: sensor for sensor in own}
    numbered = [f"obs_{index}" for index in range(len(own))]
    inputs = list(sensors or (map(by_name.__getitem__, numbered) if by_name.keys() == set(numbered) else own))
    flat = {}
    for index, sensor in enumerate(inputs):
        value = in_declared_order(graph, graph.batch_input(f"obs_{index}", sensor.shape), sensor, runtime)
        flat[sensor.name] = value if sensor.is_vector else graph.reshape(value, -1, math.prod(sensor.shape))
    parts = {own[0].name: graph.concatenate(list(flat.values()))} if sensors else {name: flat[name] for name in by_name}
    for name, (mean, std) in normalization.moments.items() if normalization else ():
        assert normalization is not None
        scaled = graph.op("Mul", graph.op("Sub", parts[name], mean), 1 / std)
        parts[name] = graph.op("Clip", scaled, min=-normalization.clip, max=normalization.clip)
    named = [replace(sensor, name=sensor.name or "observation") for sensor in inputs]
    return named, graph.concatenate(list(parts.values()))


def _linear(graph: Graph, policy: SB3Policy, name: str, value: str) -> str:
    weight, bias = policy.weights[f"{name}.weight"], policy.weights[f"{name}.bias"]
    return graph.op("Gemm", value, weight, bias, alpha=1.0, beta=1.0, transB=1)


def _continuous(graph: Graph, policy: SB3Policy, features: str, mean: str) -> tuple[tuple[str, str], ActionSpec]:
    """In -1..1, with the range that this stands for. SAC squashes into the action's bounds, and PPO clips to them."""
    std: str | torch.Tensor
    if policy.has_state_dependent_noise:  # Each step of gSDE alone is normal, with the variance features^2 @ std^2.
        variances = (2 * policy.weights["actor.log_std" if policy.is_off_policy else "log_std"]).exp()
        variances = variances.expand(-1, policy.actions.continuous_size).T.contiguous()
        least = torch.full((len(variances),), _LEAST_VARIANCE)
        squares = graph.op("Mul", features, features)
        std = graph.op("Sqrt", graph.op("Gemm", squares, variances, least, alpha=1.0, beta=1.0, transB=1))
        if "actor.mu.0.bias" in policy.weights:
            limit = float(policy.options.get("clip_mean", _CLIP_MEAN))
            mean = graph.op("Clip", mean, min=-limit, max=limit)
    elif policy.is_off_policy:
        log_std = _linear(graph, policy, "actor.log_std", features)
        std = graph.op("Exp", graph.op("Clip", log_std, min=_LOG_STD_RANGE[0], max=_LOG_STD_RANGE[1]))
    else:
        std = policy.weights["log_std"].exp()
    if policy.is_off_policy or policy.options.get("squash_output"):
        return (squash(graph, sample(graph, mean, std)), squash(graph, mean)), policy.actions
    low, high = np.array(policy.actions.low), np.array(policy.actions.high)
    bottom, top = centred_range(low, high)

    def clipped(value: str) -> str:
        shifted = graph.op("Sub", graph.clip(value, low, high), (top + bottom) / 2)
        return graph.op("Mul", shifted, 2 / np.where(top > bottom, top - bottom, 1))

    declared = replace(policy.actions, low=tuple(bottom.tolist()), high=tuple(top.tolist()))
    return (clipped(sample(graph, mean, std)), clipped(mean)), declared
