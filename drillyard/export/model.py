"""An actor as a whole model: the one that Unity loads, and a shorter one that the trainer acts with."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch

from drillyard import __version__
from drillyard.errors import InputError
from drillyard.export.graph import Graph
from drillyard.export.modules import weaken_choices, weaken_values, write_features
from drillyard.networks.actor import Actor
from drillyard.specs import ActionSpec, BehaviorSpec, Runtime
from drillyard.system.onnx_graph import INT64, METADATA_KEY, METADATA_VERSION, UNITY_MODEL_VERSION, open_session

_TOLERANCE = 1e-3  # Finds a wrong graph. Rounding differences are far smaller.


class PolicyOutputs(NamedTuple):
    """Names in a graph. Each kind of action has a sampled and a deterministic one, in -1..1 or counted from 0."""

    continuous: tuple[str, str] | None = None
    discrete: tuple[str, str] | None = None
    memory: str | None = None
    memory_size: int = 0


def build_model(
    actor: Actor,
    behavior: str,
    runtime: Runtime,
    origin: Mapping[str, Any] | None = None,
    handicap: float | None = None,
) -> onnx.ModelProto:
    """The model for Unity. `origin` joins its metadata."""
    graph, continuous, discrete = Graph(), None, None
    features, memory = write_features(graph, actor, runtime)
    if actor.continuous is not None:
        continuous = graph.module(actor.continuous, features)
        continuous = continuous if handicap is None else weaken_values(graph, continuous[1], handicap)
    if actor.discrete is not None:
        allowed = graph.batch_input("action_masks", [sum(actor.spec.actions.branches)])
        if handicap is None:
            discrete = graph.module(actor.discrete, features, allowed)
        else:
            discrete = weaken_choices(graph, actor.discrete, features, allowed, handicap)
    outputs = PolicyOutputs(continuous, discrete, memory, actor.memory_size)
    return finish_model(graph, outputs, actor.spec, {"behavior": behavior, "runtime": runtime, **(origin or {})})


def finish_model(
    graph: Graph, outputs: PolicyOutputs, spec: BehaviorSpec, description: Mapping[str, Any]
) -> onnx.ModelProto:
    """Gives a graph the outputs and constants that Unity's loader expects. `description` is its metadata."""
    graph.output("version_number", UNITY_MODEL_VERSION, [1])
    graph.output("memory_size", outputs.memory_size, [1])
    if outputs.continuous:
        _continuous_outputs(graph, spec.actions, *outputs.continuous)
    if outputs.discrete:
        _discrete_outputs(graph, spec.actions, *outputs.discrete)
    if outputs.memory:
        graph.output("recurrent_out", outputs.memory, ["batch", 1, outputs.memory_size])
    graph.prune()
    model = graph.to_model("policy")
    model.producer_name, model.producer_version = "drillyard", __version__
    metadata = {"version": METADATA_VERSION, **description, "spec": spec.to_dict()}
    onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(metadata)})
    return model


def _continuous_outputs(graph: Graph, spec: ActionSpec, sampled: str, deterministic: str) -> None:
    def in_own_range(action: str) -> str:
        low, high = np.array(spec.low), np.array(spec.high)
        if (low == -1).all() and (high == 1).all():
            return action
        scaled = graph.op("Add", graph.op("Mul", action, (high - low) / 2), (high + low) / 2)
        return graph.clip(scaled, low, high)  # Rounding must not leave the space.

    shape = ("batch", spec.continuous_size)
    graph.output("continuous_actions", in_own_range(sampled), shape)
    graph.output("continuous_action_output_shape", spec.continuous_size, [1])
    graph.output("deterministic_continuous_actions", in_own_range(deterministic), shape)


def _discrete_outputs(graph: Graph, spec: ActionSpec, sampled: str, deterministic: str) -> None:
    def in_own_range(choices: str) -> str:
        return graph.op("Add", choices, np.array(spec.starts, np.int64)) if any(spec.starts) else choices

    shape = ("batch", len(spec.branches))
    graph.output("discrete_actions", in_own_range(sampled), shape, INT64)
    graph.output("discrete_action_output_shape", np.array([spec.branches], np.float32), [1, len(spec.branches)])
    graph.output("deterministic_discrete_actions", in_own_range(deterministic), shape, INT64)


def acting_graph(actor: Actor) -> Graph:
    """Has the inputs of Unity's model, less the masks, and the outputs of `Actor.raw_outputs`."""
    graph, size = Graph(), actor.memory_size
    features, memory = write_features(graph, actor, "sentis")
    if memory is not None:
        graph.output("memory_after", graph.reshape(memory, -1, size), ["batch", size])
    for name, layer in actor.output_layers.items():
        graph.output(name, graph.module(layer, features), ["batch", layer.out_features])
    return graph


def try_export(actor: Actor, behavior: str, runtime: Runtime) -> None:
    """Run before training, to fail early. Users write both forms of an encoder, so the two are compared."""
    rng = np.random.default_rng(0)
    for index, encoder in actor.body.sensors.encoders.items():
        sensor = actor.sensors[int(index)]
        sample = rng.random((3, *sensor.shape), np.float32)
        with torch.no_grad():
            expected = encoder(torch.from_numpy(sample).to(next(actor.parameters()).device)).cpu().numpy()
        name = f"The encoder {type(encoder).__name__} of sensor '{sensor.name}'"
        try:
            graph = Graph()
            features = graph.module(encoder, graph.batch_input("x", sensor.shape))
            graph.output("features", features, ["batch", expected.shape[1]])
            (exported,) = open_session(graph.to_model("trial").SerializeToString()).run(None, {"x": sample})
        except Exception as error:
            raise InputError(f"{name} cannot be exported: {error}") from error
        if exported.shape != expected.shape or not np.allclose(exported, expected, _TOLERANCE, _TOLERANCE):
            raise InputError(f"{name} gives other numbers when exported. Make its to_onnx do what its forward does.")
    session = open_session(build_model(actor, behavior, runtime).SerializeToString())
    session.run(None, {tensor.name: np.zeros((1, *tensor.shape[1:]), np.float32) for tensor in session.get_inputs()})
