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
from drillyard.export.handicap import Handicap, Weakened, memory_sizes
from drillyard.export.limits import Choices, Limited, write_delay
from drillyard.export.modules import write_features, write_inputs
from drillyard.networks.actor import Actor
from drillyard.specs import ActionSpec, BehaviorSpec, Runtime
from drillyard.system.onnx_graph import INT64, METADATA_KEY, METADATA_VERSION, UNITY_MODEL_VERSION, open_session

_TOLERANCE = 1e-3  # Finds a wrong graph. Rounding differences are far smaller.
_SAMPLED, _DETERMINISTIC = 0, 1


class PolicyOutputs(NamedTuple):
    """Names in a graph. Each kind of action has a sampled and a deterministic one, in -1..1 or counted from 0."""

    continuous: tuple[str, str] | None = None
    discrete: tuple[str, str] | None = None
    memory: str | None = None
    memory_size: int = 0


class _MemoryParts:
    """Unity keeps one tensor for an agent, [batch, 1, size], so whatever has a state takes a part of it."""

    def __init__(self, graph: Graph, sizes: Mapping[str, int]) -> None:
        self._graph, self._sizes = graph, {name: size for name, size in sizes.items() if size}
        self.size = sum(sizes.values())
        parts = (
            graph.split(graph.batch_input("recurrent_in", [1, self.size]), [*self._sizes.values()], 2)
            if self.size
            else []
        )
        self.parts = dict(zip(self._sizes, parts, strict=True))

    def read(self, name: str) -> str:
        return self._graph.reshape(self.parts[name], -1, self._sizes[name])

    def write(self, name: str, value: str) -> None:
        self.parts[name] = self._graph.reshape(value, -1, 1, self._sizes[name])

    def joined(self) -> str | None:
        return self._graph.concatenate([*self.parts.values()], 2) if self.size else None


def build_model(
    actor: Actor,
    behavior: str,
    runtime: Runtime,
    origin: Mapping[str, Any] | None = None,
    handicap: Handicap | None = None,
) -> onnx.ModelProto:
    """The model for Unity. `origin` joins its metadata."""
    graph, limiter, actions = Graph(), actor.limiter, actor.spec.actions
    # A model is not told which of its two outputs the game takes, so under limits each has a past of its own.
    ways = (_SAMPLED, _DETERMINISTIC) if limiter and not handicap else (_SAMPLED,)
    sizes = {"queue": limiter.queue_size if limiter else 0, "handicap": sum(memory_sizes(actions)) if handicap else 0}
    for way in ways:
        sizes |= {f"network {way}": actor.memory_size, f"own {way}": limiter.sensor.shape[0] if limiter else 0}
    inputs, memory = write_inputs(graph, actor.spec.observations, runtime), _MemoryParts(graph, sizes)
    allowed = graph.batch_input("action_masks", [sum(actions.branches)]) if actions.branches else None
    if limiter and limiter.queue_size:
        inputs, queue = write_delay(graph, limiter, actor.spec.observations, inputs, memory.read("queue"))
        memory.write("queue", queue)
    decided = [_decide(graph, actor, inputs, allowed, memory, way, handicap) for way in ways]
    continuous, discrete = (
        (first[_SAMPLED], last[_DETERMINISTIC]) if first and last else None
        for first, last in zip(decided[0], decided[-1], strict=True)
    )
    if handicap:  # Both outputs get the errors. They are computed differently, since Sentis 2.1 merges equal nodes.
        choices = Choices(graph, actions.branches)
        continuous = continuous and (continuous[0], graph.op("Clip", continuous[0], min=-1.0, max=1.0))
        discrete = discrete and (discrete[0], choices.largest(choices.one_hot(discrete[0])))
    described = {"behavior": behavior, "runtime": runtime, **(origin or {})}
    described |= {"action_limits": limiter.limits.model_dump()} if limiter else {}
    return finish_model(graph, PolicyOutputs(continuous, discrete, memory.joined(), memory.size), actor.spec, described)


def _decide(
    graph: Graph,
    actor: Actor,
    inputs: list[str],
    allowed: str | None,
    memory: _MemoryParts,
    way: int,
    handicap: Handicap | None,
) -> tuple[list[str] | None, list[str] | None]:
    """Both outputs of each kind of action. The one at `way` is the one that is remembered, limited and weakened."""
    limited = Limited(graph, actor.limiter, memory.read(f"own {way}")) if actor.limiter else None
    weakened = Weakened(graph, actor.spec.actions, handicap, memory.read("handicap")) if handicap else None
    seen = [*inputs, limited.sensor] if limited else inputs
    features, after = write_features(graph, actor, seen, memory.parts.get(f"network {way}"))
    if after:
        memory.parts[f"network {way}"] = after
    continuous = discrete = moved = chosen = None
    if actor.continuous is not None:
        continuous = list(graph.module(actor.continuous, features))
        moved = weakened.continuous(continuous[_DETERMINISTIC]) if weakened else continuous[way]
    if actor.discrete is not None and allowed:
        allowed = limited.allowed(allowed) if limited else allowed
        allowed = weakened.allowed(allowed) if weakened else allowed
        discrete = list(graph.module(actor.discrete, features, allowed))
        chosen = discrete[way]
    if weakened:
        memory.write("handicap", weakened.state_after(moved, chosen))
    if limited:
        moved, own = limited.move(moved, chosen)
        memory.write(f"own {way}", own)
    if continuous and moved:
        continuous[way] = moved
    return continuous, discrete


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
    """Has the inputs and the outputs of `Actor.raw_outputs`."""
    graph, size = Graph(), actor.memory_size
    inputs = write_inputs(graph, actor.spec.observations + ((actor.limiter.sensor,) if actor.limiter else ()), "sentis")
    features, memory = write_features(
        graph, actor, inputs, graph.batch_input("recurrent_in", [1, size]) if size else None
    )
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
