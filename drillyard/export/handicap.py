"""Makes a model play as a weaker person does: it reacts later, and its errors last a while."""

from dataclasses import dataclass

import numpy as np

from drillyard.export.graph import Graph
from drillyard.export.limits import Choices
from drillyard.networks.limits import membership
from drillyard.specs import ActionSpec
from drillyard.system.onnx_graph import FLOAT

_MOST_LAG = 0.75  # The share of its last action that it keeps, which is a reaction 3 decisions late on average.
_FASTEST_DRIFT, _FASTEST_LAPSES = 0.1, 0.5  # Chances for each decision that an error is drawn anew.


@dataclass(frozen=True)
class Handicap:
    """Errors change no more often than the full model's actions do, so a level is about as steady as that."""

    share: float  # 0 is the model's own play, and 1 knows nothing of it.
    jitter: float  # The full model's least mean change of a continuous action in a decision.
    toggles: tuple[float, ...]  # By branch, the share of decisions in which it changes its choice.


def memory_sizes(actions: ActionSpec) -> list[int]:
    """Whether it has acted, its errors, and its last continuous actions and choices."""
    return [1, actions.encoded_size + len(actions.branches), actions.continuous_size, sum(actions.branches)]


class Weakened:
    """One decision. Errors are uniform in 0..1: an aim for each continuous action, a liking for each choice, and for
    each branch a number below which the handicap causes a lapse, in which the likings decide.
    """

    def __init__(self, graph: Graph, actions: ActionSpec, handicap: Handicap, state: str) -> None:
        self._graph, self._share, self._choices = graph, handicap.share, Choices(graph, actions.branches)
        size, count, sizes = actions.continuous_size, len(actions.branches), memory_sizes(actions)
        self._has_acted, errors, self._last, self._held = graph.split(state, sizes)
        widths = [sizes[1], 1 + count, count]
        like = graph.op("MatMul", self._has_acted, np.ones((1, sum(widths)), np.float32))
        fresh, renewals, self._lags = graph.split(graph.op("RandomUniformLike", like, dtype=FLOAT), widths)
        paces = np.array([min(handicap.jitter, _FASTEST_DRIFT), *np.minimum(handicap.toggles, _FASTEST_LAPSES)])
        owners = np.vstack([membership([size, *actions.branches]), np.eye(1 + count)[1:]])  # [errors, paces]
        is_renewed = graph.op("MatMul", graph.is_below(renewals, paces), owners.T)
        self._errors = graph.mix(fresh, graph.mix(errors, fresh, is_renewed), self._has_acted)
        self._aims, self._likings, self._lapses = graph.split(self._errors, [size, sum(actions.branches), count])

    def continuous(self, wanted: str) -> str:
        graph = self._graph
        aimed = graph.mix(wanted, graph.op("Sub", graph.op("Mul", self._aims, 2.0), 1.0), self._share)
        return graph.mix(aimed, self._last, graph.op("Mul", self._has_acted, _MOST_LAG * self._share))

    def allowed(self, allowed: str) -> str:
        """Being late, or in a lapse, leaves one of the allowed choices."""
        graph, choices = self._graph, self._choices
        allowed = choices.narrow(allowed, self._held, graph.is_below(self._lags, _MOST_LAG * self._share))
        liked = choices.largest(graph.op("Mul", graph.op("Add", self._likings, 1.0), allowed))
        return choices.narrow(allowed, choices.one_hot(liked), graph.is_below(self._lapses, self._share))

    def state_after(self, continuous: str | None, choices: str | None) -> str:
        after = (
            self._graph.ones_like(self._has_acted),
            self._errors,
            continuous,
            choices and self._choices.one_hot(choices),
        )
        return self._graph.concatenate(list(filter(None, after)))
