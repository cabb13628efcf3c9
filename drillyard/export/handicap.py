"""Heads that play worse on purpose: as the model does at a handicap of 0, and at random at 1.

Each returns two outputs, as the writers in modules.py do. Both are random, or a game that ticks Deterministic Inference
would lose the handicap. They are computed differently, since Sentis 2.1 merges equal nodes.
"""

from drillyard.export.graph import Graph
from drillyard.networks.heads import FORBIDDEN_LOGIT, CategoricalHead
from drillyard.system.onnx_graph import FLOAT, INT64

_NORMAL_TO_UNIFORM = 0.85  # tanh of this times a standard normal is nearly uniform.
_GREEDY = 1e4
_TINY = 1e-12


def weaken_values(graph: Graph, action: str, handicap: float) -> tuple[str, str]:
    """(1 - handicap) x action + handicap x a uniform draw"""
    noise = graph.op("Tanh", graph.op("Mul", graph.op("RandomNormalLike", action, dtype=FLOAT), _NORMAL_TO_UNIFORM))
    mixed = graph.op("Add", graph.op("Mul", action, 1 - handicap), graph.op("Mul", noise, handicap))
    return graph.op("Clip", mixed, min=-1.0, max=1.0), graph.op("Max", graph.op("Min", mixed, 1.0), -1.0)


def weaken_choices(
    graph: Graph, head: CategoricalHead, features: str, allowed: str, handicap: float
) -> tuple[str, str]:
    """In each branch, with the chance `handicap`, any allowed choice."""
    penalties = graph.op("Mul", graph.op("Sub", allowed, 1.0), -FORBIDDEN_LOGIT)
    logits = graph.op(
        "Mul", graph.op("Mul", graph.module(head.logits, features), allowed), _GREEDY if head.is_greedy else 1.0
    )
    sampled, largest = [], []
    for own, barred in zip(*(graph.split(each, head.branches.sizes) for each in (logits, penalties)), strict=True):
        chances = graph.op("Mul", graph.op("Softmax", graph.op("Add", own, barred), axis=1), 1 - handicap)
        chances = graph.op("Add", chances, graph.op("Mul", graph.op("Softmax", barred, axis=1), handicap))
        mixed = graph.op("Add", graph.op("Log", graph.op("Add", chances, _TINY)), barred)
        mixed = graph.op("Sub", mixed, graph.op("ReduceMax", mixed, axes=[1], keepdims=1))
        sampled.append(graph.op("Multinomial", mixed, dtype=INT64, sample_size=1))
        uniform = graph.op("Clip", graph.op("RandomUniformLike", mixed, dtype=FLOAT), min=_TINY, max=1 - 1e-6)
        gumbel = graph.op("Neg", graph.op("Log", graph.op("Neg", graph.op("Log", uniform))))
        largest.append(graph.op("ArgMax", graph.op("Add", mixed, gumbel), axis=1, keepdims=1))
    return graph.concatenate(sampled), graph.concatenate(largest)
