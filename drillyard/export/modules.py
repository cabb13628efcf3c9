"""The modules of `networks` as ONNX. Each writer mirrors a `forward`, and parity tests hold the two together.

A head's writer returns the sampled action and the deterministic one.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from drillyard.export.graph import ACTIVATIONS, Graph, linear_on_sets, standardize, write
from drillyard.networks import attention
from drillyard.networks.actor import Actor
from drillyard.networks.body import Sensors
from drillyard.networks.distributions import CLIPPED_RANGE, LOG_STD_RANGE
from drillyard.networks.encoders import Encoder, Residual
from drillyard.networks.heads import FORBIDDEN_LOGIT, CategoricalHead, GaussianHead, SquashedGaussianHead, TanhHead
from drillyard.networks.inputs import Shrinking, Traces
from drillyard.networks.layers import MLP, HyperLayer
from drillyard.networks.memory import Memory
from drillyard.networks.normalizer import Normalizer, ObservationMask
from drillyard.networks.pooling import ROW_WIDTH, PooledEntityEncoder
from drillyard.specs import ObservationSpec, Runtime
from drillyard.system.onnx_graph import FLOAT, INT64

_TANH_SATURATES = 20.0


def write_inputs(graph: Graph, sensors: Sequence[ObservationSpec], runtime: Runtime) -> list[str]:
    inputs = [graph.batch_input(f"obs_{index}", sensor.shape) for index, sensor in enumerate(sensors)]
    return [in_declared_order(graph, value, sensor, runtime) for value, sensor in zip(inputs, sensors, strict=True)]


def write_features(
    graph: Graph, actor: Actor, observations: Sequence[str], state: str | None
) -> tuple[str, str | None]:
    """What the heads read, and the actor's memory afterwards. The memory is [batch, 1, size]."""
    specs, body, inputs = actor.sensors, actor.body, list(observations)
    if state and actor.traces is not None:
        inputs.append(state := graph.reshape(state, -1, actor.memory_size))
    for key, shrinking in actor.preprocessor.shrinking.items():
        inputs[int(key)] = graph.module(shrinking, inputs[int(key)])
    for index, stage in actor.preprocessor.stages:
        inputs[index] = graph.module(stage, inputs[index])
    features, goal = graph.module(body.sensors, inputs, specs)
    features = graph.module(body.trunk, features)
    if body.hyper is not None:
        features = graph.module(body.hyper, features, goal)
    if actor.traces is not None:
        return features, graph.module(actor.traces, inputs, state)
    return (features, None) if body.memory is None else graph.module(body.memory, features, state)


def in_declared_order(graph: Graph, value: str, sensor: ObservationSpec, runtime: Runtime) -> str:
    """Barracuda fills the input of entities with its last two axes swapped."""
    if sensor.is_entities and runtime == "barracuda":
        return graph.reshape(graph.op("Transpose", value, perm=[0, 2, 1]), -1, *sensor.shape)
    return value


@write.register
def _sensors(
    sensors: Sensors, graph: Graph, inputs: list[str], specs: Sequence[ObservationSpec]
) -> tuple[str, str | None]:
    parts = {index: inputs[index] for index in sensors.sizes}
    for key, encoder in sensors.encoders.items():
        parts[int(key)] = graph.module(encoder, parts[int(key)])
    features = list(parts.values())
    if sensors.entities is not None:
        entities = [(inputs[index], specs[index].shape[0]) for index in sensors.entity_sensors]
        features.append(graph.module(sensors.entities, entities, graph.concatenate(features) if features else None))
    goals = [parts[index] for index in sensors.goal_sensors]
    return graph.concatenate(features), graph.concatenate(goals) if goals else None


@write.register
def _shrinking(shrinking: Shrinking, graph: Graph, value: str) -> str:
    extremes = (graph.module(shrinking.largest, each) for each in (value, graph.op("Neg", value)))
    return graph.concatenate([graph.module(shrinking.mean, value), graph.op("Add", *extremes)])


@write.register
def _normalizer(normalizer: Normalizer, graph: Graph, value: str) -> str:
    scaled = graph.op("Mul", graph.op("Sub", value, normalizer.shift), normalizer.scale)
    return graph.op("Clip", scaled, min=-normalizer.clip, max=normalizer.clip)


@write.register
def _observation_mask(mask: ObservationMask, graph: Graph, value: str) -> str:
    return graph.op("Mul", value, mask.shown if mask.shown.dim() else 0.0)


@write.register
def _encoder(encoder: Encoder, graph: Graph, value: str) -> str:
    return encoder.to_onnx(graph, value)


@write.register
def _residual(block: Residual, graph: Graph, value: str) -> str:
    return graph.op("Add", value, graph.module(block.layers, value))


@write.register
def _mlp(mlp: MLP, graph: Graph, value: str) -> str:
    for depth, layer in enumerate(mlp.layers):
        value = graph.module(layer, value)
        if mlp.norms:
            value = graph.module(mlp.norms[depth], value)
        value = graph.module(ACTIVATIONS[mlp.activation], value)
    return value


@write.register
def _hyper_layer(layer: HyperLayer, graph: Graph, value: str, goal: str) -> str:
    outputs = len(layer.bias)
    inputs = layer.matrix.out_features // outputs
    matrices = graph.module(layer.matrix, standardize(graph, graph.module(layer.generator, goal), axis=1))
    product = graph.op("MatMul", graph.reshape(value, -1, 1, inputs), graph.reshape(matrices, -1, inputs, outputs))
    return graph.module(ACTIVATIONS[layer.activation], graph.op("Add", graph.reshape(product, -1, outputs), layer.bias))


@write.register
def _pooled(encoder: PooledEntityEncoder, graph: Graph, entities: list[tuple[str, int]], own: str | None) -> str:
    sizes = [graph.op("ReduceSum", graph.op("Abs", rows), axes=[2], keepdims=1) for rows, _ in entities]
    present = graph.is_below(graph.op("Neg", graph.concatenate(sizes)), 0.0)
    layers = zip(encoder.embeddings.values(), entities, strict=True)
    hidden = graph.concatenate([linear_on_sets(graph, layer, rows) for layer, (rows, _) in layers])
    if encoder.own is not None:
        hidden = graph.op("Add", hidden, graph.reshape(graph.module(encoder.own, own), -1, 1, ROW_WIDTH))
    hidden = graph.op("Mul", graph.op("Relu", linear_on_sets(graph, encoder.second, graph.op("Relu", hidden))), present)
    total, count = (graph.op("ReduceSum", each, axes=[1], keepdims=0) for each in (hidden, present))
    mean = graph.op("Div", total, graph.op("Max", count, 1.0))
    return graph.concatenate([mean, graph.op("ReduceMax", hidden, axes=[1], keepdims=0)])


@write.register
def _entities(encoder: attention.EntityEncoder, graph: Graph, entities: list[tuple[str, int]], own: str | None) -> str:
    if encoder.own is not None:
        own = graph.reshape(graph.module(nn.SiLU(), graph.module(encoder.own, own)), -1, 1, attention.ENTITY_WIDTH)
    members, absent = [], []
    for layer, (rows, count) in zip(encoder.embeddings.values(), entities, strict=True):
        energy = graph.op("ReduceSum", graph.op("Mul", rows, rows), axes=[2], keepdims=0)
        absent.append(graph.is_below(energy, attention.PADDING_ENERGY))
        if own is not None:  # Repeated by Concat, because Barracuda mishandles Expand.
            rows = graph.concatenate([graph.concatenate([own] * count), rows], axis=2)
        members.append(graph.module(nn.SiLU(), linear_on_sets(graph, layer, rows)))
    total = sum(count for _, count in entities)
    return _attend(graph, encoder.attention, graph.concatenate(members), graph.concatenate(absent), total)


def _attend(graph: Graph, block: attention.SelfAttention, members: str, absent: str, count: int) -> str:
    def by_head(layer: nn.Linear) -> str:
        split = graph.reshape(linear_on_sets(graph, layer, members), -1, count, attention.HEADS, head_width)
        return graph.op("Transpose", split, perm=[0, 2, 1, 3])

    head_width = block.width // attention.HEADS
    present = graph.op("Add", graph.op("Mul", absent, -1.0), 1.0)
    members = standardize(graph, members, axis=2)
    # In two steps, because Barracuda mishandles the single transpose 0, 2, 3, 1.
    keys = graph.op("Transpose", by_head(block.key), perm=[0, 1, 3, 2])
    scores = graph.op("Div", graph.op("MatMul", by_head(block.query), keys), math.sqrt(block.width))
    scores = graph.op("Mul", scores, graph.reshape(present, -1, 1, 1, count))
    scores = graph.op("Add", scores, graph.op("Mul", graph.reshape(absent, -1, 1, 1, count), attention.ABSENT_SCORE))
    mixed = graph.op("MatMul", graph.op("Softmax", scores, axis=3), by_head(block.value))
    mixed = graph.reshape(graph.op("Transpose", mixed, perm=[0, 2, 1, 3]), -1, count, block.width)
    attended = standardize(graph, graph.op("Add", linear_on_sets(graph, block.out, mixed), members), axis=2)
    total = graph.op("ReduceSum", graph.op("Mul", attended, graph.reshape(present, -1, count, 1)), axes=[1], keepdims=0)
    members_present = graph.op("ReduceSum", present, axes=[1], keepdims=1)
    return graph.op("Div", total, graph.op("Add", members_present, attention.EMPTY_SET_GUARD))


@write.register
def _memory(memory: Memory, graph: Graph, value: str, state: str) -> tuple[str, str]:
    """The state goes in and comes out as [batch, 1, size]."""
    return (_lstm if isinstance(memory.cell, nn.LSTM) else _gru)(graph, memory.cell, value, state)


@write.register
def _traces(traces: Traces, graph: Graph, inputs: list[str], state: str) -> str:
    parts = [graph.module(part, inputs[int(index)]) for index, part in traces.traced.parts.items()]
    seen = graph.concatenate(parts * traces.count)
    after = graph.op("Add", seen, graph.op("Mul", graph.op("Sub", state, seen), traces.decays))
    return graph.reshape(after, -1, 1, traces.size)


def _lstm(graph: Graph, cell: Any, value: str, state: str) -> tuple[str, str]:
    def in_onnx_order(parameter: torch.Tensor) -> torch.Tensor:
        input_gate, forget_gate, candidate, output_gate = parameter.chunk(4)
        return torch.cat([input_gate, output_gate, forget_gate, candidate]).unsqueeze(0)

    size = cell.hidden_size
    halves = graph.split(graph.op("Transpose", state, perm=[1, 0, 2]), [size, size], axis=2)
    sequence = graph.op("Transpose", graph.reshape(value, -1, 1, cell.input_size), perm=[1, 0, 2])
    weights = in_onnx_order(cell.weight_ih_l0), in_onnx_order(cell.weight_hh_l0)
    biases = torch.cat([in_onnx_order(cell.bias_ih_l0), in_onnx_order(cell.bias_hh_l0)], 1)
    outputs, *after = graph.op_with_outputs("LSTM", 3, sequence, *weights, biases, "", *halves, hidden_size=size)
    features = graph.op("Transpose", graph.op("Squeeze", outputs, axes=[1]), perm=[1, 0, 2])
    return graph.reshape(features, -1, size), graph.op("Transpose", graph.concatenate(after, axis=2), perm=[1, 0, 2])


def _gru(graph: Graph, cell: Any, value: str, state: str) -> tuple[str, str]:
    """From primitives, because no Unity runtime has a GRU operator."""

    def gates(source: str, weight: torch.Tensor, bias: torch.Tensor) -> list[str]:
        return graph.split(graph.op("Gemm", source, weight, bias, alpha=1.0, beta=1.0, transB=1), [size] * 3)

    size = cell.hidden_size
    hidden = graph.reshape(state, -1, size)
    of_input = gates(value, cell.weight_ih_l0, cell.bias_ih_l0)
    of_hidden = gates(hidden, cell.weight_hh_l0, cell.bias_hh_l0)
    reset, keep = (graph.op("Sigmoid", graph.op("Add", of_input[gate], of_hidden[gate])) for gate in (0, 1))
    candidate = graph.op("Tanh", graph.op("Add", of_input[2], graph.op("Mul", reset, of_hidden[2])))
    hidden = graph.op("Add", candidate, graph.op("Mul", keep, graph.op("Sub", hidden, candidate)))
    return hidden, graph.reshape(hidden, -1, 1, size)


@write.register
def _gaussian(head: GaussianHead, graph: Graph, features: str) -> tuple[str, str]:
    def clipped(value: str) -> str:
        return graph.op("Div", graph.op("Clip", value, min=-CLIPPED_RANGE, max=CLIPPED_RANGE), CLIPPED_RANGE)

    mean = graph.module(head.mean, features)
    return clipped(sample(graph, mean, head.log_std.exp())), clipped(mean)


@write.register
def _squashed_gaussian(head: SquashedGaussianHead, graph: Graph, features: str) -> tuple[str, str]:
    low, high = LOG_STD_RANGE
    mean = graph.module(head.mean, features)
    std = graph.op("Exp", graph.op("Clip", graph.module(head.log_std, features), min=low, max=high))
    return squash(graph, sample(graph, mean, std)), squash(graph, mean)


@write.register
def _tanh(head: TanhHead, graph: Graph, features: str) -> tuple[str, str]:
    mean = graph.module(head.mean, features)
    # The clip changes no action. It keeps the two outputs apart, since Sentis 2.1 merges equal nodes.
    return squash(graph, graph.op("Clip", mean, min=-_TANH_SATURATES, max=_TANH_SATURATES)), squash(graph, mean)


def sample(graph: Graph, mean: str, std: str | torch.Tensor) -> str:
    noise = graph.op("RandomNormalLike", mean, dtype=FLOAT)
    return graph.op("Add", mean, graph.op("Mul", noise, std))


def squash(graph: Graph, value: str) -> str:
    """Clipped too, because a runtime's approximate tanh can exceed 1."""
    return graph.op("Clip", graph.op("Tanh", value), min=-1.0, max=1.0)


@write.register
def _categorical(head: CategoricalHead, graph: Graph, features: str, allowed: str) -> tuple[str, str]:
    return write_choices(graph, graph.module(head.logits, features), allowed, head.branches.sizes, head.is_greedy)


def write_choices(
    graph: Graph, logits: str, allowed: str, branches: Sequence[int], is_greedy: bool = False
) -> tuple[str, str]:
    penalties = graph.op("Mul", graph.op("Sub", allowed, 1.0), -FORBIDDEN_LOGIT)
    logits = graph.op("Add", graph.op("Mul", logits, allowed), penalties)
    sampled, deterministic = [], []
    for branch in graph.split(logits, branches):
        if is_greedy:  # Doubled, because Sentis 2.1 merges equal nodes and then finds one output missing.
            sampled.append(graph.op("ArgMax", graph.op("Mul", branch, 2.0), axis=1, keepdims=1))
        else:
            # Less the largest, so that no runtime overflows. A forbidden choice then has a probability of exactly 0.
            shifted = graph.op("Sub", branch, graph.op("ReduceMax", branch, axes=[1], keepdims=1))
            sampled.append(graph.op("Multinomial", shifted, dtype=INT64, sample_size=1))
        deterministic.append(graph.op("ArgMax", branch, axis=1, keepdims=1))
    return graph.concatenate(sampled), graph.concatenate(deterministic)
