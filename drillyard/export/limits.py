"""`action_limits` as ONNX, after networks/limits.py. Their state travels in the model's memory."""

from collections.abc import Sequence

import numpy as np

from drillyard.export.graph import Graph
from drillyard.networks.limits import Limiter, membership
from drillyard.specs import ObservationSpec
from drillyard.system.onnx_graph import FLOAT


class Choices:
    """Operations on [batch, choices of all branches] and [batch, branches], for all branches at once."""

    def __init__(self, graph: Graph, branches: Sequence[int]) -> None:
        self._graph, self._branches, self._members = graph, branches, membership(branches)

    def total(self, value: str) -> str:
        return self._graph.op("MatMul", value, self._members)

    def spread(self, value: str) -> str:
        return self._graph.op("MatMul", value, self._members.T)

    def largest(self, value: str) -> str:
        graph = self._graph
        return graph.concatenate(
            [graph.op("ArgMax", each, axis=1, keepdims=1) for each in graph.split(value, self._branches)]
        )

    def one_hot(self, choices: str) -> str:
        graph, numbers = self._graph, np.concatenate([np.arange(size, dtype=np.float32) for size in self._branches])
        return graph.is_below(
            graph.op("Abs", graph.op("Sub", self.spread(graph.op("Cast", choices, to=FLOAT)), numbers)), 0.5
        )

    def narrow(self, allowed: str, only: str, is_on: str) -> str:
        """Allows only the one-hot choice, in each branch where `is_on` is 1 and that choice is allowed."""
        graph = self._graph
        is_bound = graph.op("Mul", self.total(graph.op("Mul", allowed, only)), is_on)
        return graph.mix(allowed, only, self.spread(is_bound))


def write_delay(
    graph: Graph, limiter: Limiter, sensors: Sequence[ObservationSpec], inputs: list[str], queue: str
) -> tuple[list[str], str]:
    """The observations that the policy sees, and the queue afterwards."""
    sizes = limiter.sensor_sizes
    flat = [graph.reshape(value, -1, size) for value, size in zip(inputs, sizes, strict=True)]
    *oldest, later = graph.split(graph.concatenate([queue, *flat]), [*sizes, limiter.queue_size])
    return [graph.reshape(value, -1, *sensor.shape) for value, sensor in zip(oldest, sensors, strict=True)], later


class Limited:
    """One decision, from the part of the state that has the agent's own actions."""

    def __init__(self, graph: Graph, limiter: Limiter, own: str) -> None:
        self._graph, self._limiter, actions = graph, limiter, limiter.actions
        self._choices = Choices(graph, actions.branches)
        self._has_acted, self._hold_left, *self._latest = graph.split(own, limiter.own_sizes)
        self._last, self._held = graph.split(self._latest[0], [actions.continuous_size, sum(actions.branches)])
        self.sensor = graph.op("Mul", own, limiter.scales)

    def allowed(self, by_game: str) -> str:
        if self._limiter.limits.min_hold == 1:
            return by_game
        return self._choices.narrow(by_game, self._held, self._graph.op("Clip", self._hold_left, min=0.0, max=1.0))

    def move(self, wanted: str | None, choices: str | None) -> tuple[str | None, str]:
        """The continuous actions that the game gets, and the state afterwards."""
        graph, limits = self._graph, self._limiter.limits
        if wanted and (most := limits.max_change):
            change = graph.op("Mul", graph.op("Sub", wanted, self._last), float(self._limiter.pull))
            change = graph.op("Mul", graph.op("Clip", change, min=-most, max=most), self._has_acted)
            wanted = graph.op("Add", self._last, change)
        chosen = hold_left = None
        if choices:
            chosen = self._choices.one_hot(choices)
            anew = graph.op("Add", graph.op("Mul", self._has_acted, -1.0), float(limits.min_hold))
            counted = graph.op("Relu", graph.op("Sub", self._hold_left, 1.0))
            hold_left = graph.mix(anew, counted, self._choices.total(graph.op("Mul", chosen, self._held)))
        after = graph.ones_like(self._has_acted), hold_left, wanted, chosen, *self._latest[:-1]
        return wanted, graph.concatenate(list(filter(None, after)))
