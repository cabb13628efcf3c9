"""The cheap tricks that a player tries first on a bot: hold one action, alternate two, or hold one after another."""

from collections.abc import Sequence
from itertools import combinations, islice, permutations, product
from typing import Any, NamedTuple

import numpy as np

from drillyard.acting.policy import Backend
from drillyard.experience.chunk import Columns
from drillyard.specs import ActionSpec, BehaviorSpec

_MOST_HELD, _MOST_REPEATS, _MOST_OPENINGS = 27, 10, 20
_OPENING_LENGTHS = (2, 8)  # Decisions. Games differ in pace.
_CERTAIN = 1e4  # A logit. Where its choice is masked, the others are equally likely.


class Move(NamedTuple):
    continuous: tuple[int, ...]
    choices: tuple[int, ...]

    def __str__(self) -> str:
        kinds = ("continuous action", self.continuous), ("choice", self.choices)
        return " with ".join(f"{kind} {list(own) if own[1:] else own[0]}" for kind, own in kinds if own)


class Trick(Backend):
    """Makes its moves in turn, whatever it observes. Its memory counts its decisions.

    With an `opening`, it makes the first for so many decisions and then holds the second.
    """

    memory_size = 1

    def __init__(self, spec: BehaviorSpec, moves: Sequence[Move], opening: int = 0) -> None:
        self.spec, self._opening = spec, opening
        self.name = f"alternate {moves[0]} and {moves[1]}" if moves[1:] else f"hold {moves[0]}"
        if opening:
            self.name = f"{moves[0]} for {opening} decisions, then hold {moves[1]}"
        self._continuous = np.array([move.continuous for move in moves], np.float32)
        self._logits = np.zeros((len(moves), sum(spec.actions.branches)), np.float32)
        for branch, logits in enumerate(spec.actions.by_branch(self._logits)):
            logits[np.arange(len(moves)), [move.choices[branch] for move in moves]] = _CERTAIN

    def run(
        self, observations: Sequence[np.ndarray], masks: np.ndarray | None, memory: np.ndarray | None, noise: Any
    ) -> Columns:
        assert memory is not None
        count = memory[:, 0].astype(np.int64)
        turns = (count >= self._opening).astype(np.int64) if self._opening else count % len(self._logits)
        outputs = {"continuous": self._continuous[turns], "logits": self._logits[turns], "memory_after": memory + 1}
        return {name: values for name, values in outputs.items() if values.shape[1]}


def tricks_for(spec: BehaviorSpec) -> list[Trick]:
    moves = _moves(spec.actions)
    pairs = list(combinations(moves, 2))
    return [Trick(spec, each) for each in [*([move] for move in moves), *_spread(pairs, _MOST_REPEATS)]]


def openings_for(spec: BehaviorSpec) -> list[Trick]:
    pairs = _spread(list(permutations(_moves(spec.actions), 2)), _MOST_OPENINGS)
    return [Trick(spec, pair, length) for pair in pairs for length in _OPENING_LENGTHS]


def _moves(actions: ActionSpec) -> list[Move]:
    """Every combination if they are few. Otherwise doing nothing, and one part of the action at a time."""
    size = actions.continuous_size
    values = [(0, 1, -1)] * size + [tuple(range(count)) for count in actions.branches]
    rows = list(islice(product(*values), _MOST_HELD + 1))
    if len(rows) > _MOST_HELD:
        idle = (0,) * len(values)
        single = [(*idle[:part], value, *idle[part + 1 :]) for part, own in enumerate(values) for value in own[1:]]
        rows = [idle, *_spread(single, _MOST_HELD - 1)]
    return [Move(row[:size], row[size:]) for row in rows]


def _spread(items: list[Any], most: int) -> list[Any]:
    count = min(len(items), most)
    return [items[index * len(items) // count] for index in range(count)]
