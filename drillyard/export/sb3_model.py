"""A policy of Stable-Baselines3 as the model that Unity loads."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx
import torch

from drillyard.errors import InputError
from drillyard.export.graph import Graph
from drillyard.export.model import PolicyOutputs, finish_model
from drillyard.export.modules import in_declared_order, sample, squash, write_choices
from drillyard.export.sb3_file import Normalization, SB3Policy
from drillyard.specs import BehaviorSpec, ObservationSpec, Runtime

_LOG_STD_RANGE = (-20.0, 2.0)  # SAC's,
_CLIP_MEAN, _LEAST_VARIANCE = 2.0, 1e-6  # and the defaults of gSDE.


def build_sb3_model(
    policy: SB3Policy,
    normalization: Normalization | None,
    sensors: Sequence[ObservationSpec] | None,
    behavior: str,
    runtime: Runtime,
) -> onnx.ModelProto:
    """`sensors` are the game's, if the policy has seen them joined in one vector."""
    graph, branches = Graph(), policy.actions.branches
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
        actions = PolicyOutputs(_continuous(graph, policy, value, outputs))
    spec = BehaviorSpec(tuple(inputs), policy.actions)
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


def _continuous(graph: Graph, policy: SB3Policy, features: str, mean: str) -> tuple[str, str]:
    """In -1..1. SAC squashes into the action's bounds, and PPO clips to them."""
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
        return squash(graph, sample(graph, mean, std)), squash(graph, mean)
    low, high = np.array(policy.actions.low), np.array(policy.actions.high)

    def clipped(value: str) -> str:
        scaled = graph.op("Mul", graph.op("Sub", value, (high + low) / 2), 2 / np.where(high > low, high - low, 1))
        return graph.op("Clip", scaled, min=-1.0, max=1.0)

    return clipped(sample(graph, mean, std)), clipped(mean)
