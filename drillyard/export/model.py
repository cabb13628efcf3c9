"""An actor as a model with the inputs, outputs and constants that Unity's loader expects."""

import json

import numpy as np
import onnx

from drillyard import __version__
from drillyard.export.bodies import write_body
from drillyard.export.format import METADATA_KEY, METADATA_VERSION, UNITY_MODEL_VERSION
from drillyard.export.graph import Graph, writes
from drillyard.networks.actor import Actor
from drillyard.networks.distributions import CLIPPED_RANGE, LOG_STD_RANGE
from drillyard.networks.heads import FORBIDDEN_LOGIT, CategoricalHead, GaussianHead, SquashedGaussianHead, TanhHead
from drillyard.specs import ActionSpec, Runtime

_TANH_SATURATES = 20.0


def build_model(actor: Actor, behavior: str, runtime: Runtime) -> onnx.ModelProto:
    graph, actions = Graph(), actor.spec.actions
    features, memory = write_features(graph, actor, runtime)
    graph.output("version_number", UNITY_MODEL_VERSION, [1])
    graph.output("memory_size", actor.body.memory_size, [1])
    if actor.continuous is not None:
        _continuous_outputs(graph, actions, *graph.module(actor.continuous, features))
    if actor.discrete is not None:
        allowed = graph.input("action_masks", [sum(actions.branches)])
        _discrete_outputs(graph, actions, *graph.module(actor.discrete, features, allowed))
    if memory is not None:
        graph.output("recurrent_out", memory, ["batch", 1, actor.body.memory_size])

    model = graph.to_model("policy")
    model.producer_name, model.producer_version = "drillyard", __version__
    description = {"version": METADATA_VERSION, "behavior": behavior, "runtime": runtime, "spec": actor.spec.to_dict()}
    onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(description)})
    return model


def write_features(graph: Graph, actor: Actor, runtime: Runtime) -> tuple[str, str | None]:
    """Declares the observation and memory inputs. Returns what the heads read, and the memory afterwards."""
    sensors = actor.spec.observations
    inputs = [graph.input(f"obs_{index}", sensor.shape) for index, sensor in enumerate(sensors)]
    for index, stage in actor.preprocessor.stages:
        inputs[index] = graph.module(stage, inputs[index])
    features = write_body(graph, actor.body, inputs, sensors, runtime)
    if actor.body.memory is None:
        return features, None
    return graph.module(actor.body.memory, features, graph.input("recurrent_in", [1, actor.body.memory_size]))


def _continuous_outputs(graph: Graph, spec: ActionSpec, sampled: str, likeliest: str) -> None:
    def in_own_range(action: str) -> str:
        low, high = np.array(spec.low), np.array(spec.high)
        if (low == -1).all() and (high == 1).all():
            return action
        scaled = graph.op("Add", graph.op("Mul", action, (high - low) / 2), (high + low) / 2)
        return graph.op("Min", graph.op("Max", scaled, low), high)  # Rounding must not leave the space.

    shape: list[int | str] = ["batch", spec.continuous_size]
    graph.output("continuous_actions", in_own_range(sampled), shape)
    graph.output("continuous_action_output_shape", spec.continuous_size, [1])
    graph.output("deterministic_continuous_actions", in_own_range(likeliest), shape)


def _discrete_outputs(graph: Graph, spec: ActionSpec, sampled: str, likeliest: str) -> None:
    def in_own_range(choices: str) -> str:
        return graph.op("Add", choices, np.array(spec.starts, np.int64)) if any(spec.starts) else choices

    shape: list[int | str] = ["batch", len(spec.branches)]
    graph.output("discrete_actions", in_own_range(sampled), shape, onnx.TensorProto.INT64)
    graph.output("discrete_action_output_shape", np.array([spec.branches], np.float32), [1, len(spec.branches)])
    graph.output("deterministic_discrete_actions", in_own_range(likeliest), shape, onnx.TensorProto.INT64)


@writes(GaussianHead)
def _gaussian(graph: Graph, head: GaussianHead, features: str) -> tuple[str, str]:
    def clipped(draw: str) -> str:
        return graph.op("Div", graph.op("Clip", draw, min=-CLIPPED_RANGE, max=CLIPPED_RANGE), CLIPPED_RANGE)

    mean = graph.module(head.mean, features)
    noise = graph.op("Mul", graph.op("RandomNormalLike", mean, dtype=onnx.TensorProto.FLOAT), head.log_std.exp())
    return clipped(graph.op("Add", mean, noise)), clipped(mean)


@writes(SquashedGaussianHead)
def _squashed_gaussian(graph: Graph, head: SquashedGaussianHead, features: str) -> tuple[str, str]:
    mean, (lowest, highest) = graph.module(head.mean, features), LOG_STD_RANGE
    std = graph.op("Exp", graph.op("Clip", graph.module(head.log_std, features), min=lowest, max=highest))
    noise = graph.op("Mul", graph.op("RandomNormalLike", mean, dtype=onnx.TensorProto.FLOAT), std)
    return _squash(graph, graph.op("Add", mean, noise)), _squash(graph, mean)


@writes(TanhHead)
def _tanh(graph: Graph, head: TanhHead, features: str) -> tuple[str, str]:
    mean = graph.module(head.mean, features)
    # The clip changes no action. It keeps the two outputs apart, since Sentis 2.1 merges equal nodes.
    return _squash(graph, graph.op("Clip", mean, min=-_TANH_SATURATES, max=_TANH_SATURATES)), _squash(graph, mean)


def _squash(graph: Graph, draw: str) -> str:
    """Clipped too, because a runtime's approximate tanh can exceed 1."""
    return graph.op("Clip", graph.op("Tanh", draw), min=-1.0, max=1.0)


@writes(CategoricalHead)
def _categorical(graph: Graph, head: CategoricalHead, features: str, allowed: str) -> tuple[str, str]:
    penalties = graph.op("Mul", graph.op("Sub", allowed, 1.0), -FORBIDDEN_LOGIT)
    logits = graph.op("Add", graph.op("Mul", graph.module(head.logits, features), allowed), penalties)
    sampled, likeliest = [], []
    for branch in graph.split(logits, head.branches.sizes):
        if head.is_greedy:  # Doubled, because Sentis 2.1 merges equal nodes and then finds one output missing.
            sampled.append(graph.op("ArgMax", graph.op("Mul", branch, 2.0), axis=1, keepdims=1))
        else:
            # Less the largest, so that no runtime overflows. A forbidden choice then has a probability of exactly 0.
            shifted = graph.op("Sub", branch, graph.op("ReduceMax", branch, axes=[1], keepdims=1))
            sampled.append(graph.op("Multinomial", shifted, dtype=onnx.TensorProto.INT64, sample_size=1))
        likeliest.append(graph.op("ArgMax", branch, axis=1, keepdims=1))
    return graph.concatenate(sampled), graph.concatenate(likeliest)
