"""Tries a behavior's actions, and finds those that change nothing.

The actions are drawn by chance alone, so whatever goes along with one was caused by it.
"""

import math
from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from drillyard.acting.policy import Backend
from drillyard.diagnosis.findings import Finding
from drillyard.diagnosis.record import flattened
from drillyard.experience.chunk import Chunk, Columns
from drillyard.experience.keys import observation_column
from drillyard.experience.links import follow
from drillyard.specs import GOES_ON, ActionSpec, BehaviorSpec

_HOLD = 6  # Steps for which a single action is kept up.
_FEWEST_TRIES = 500
_MOST_VALUES = 128  # Of the observations, both as effects and as the circumstances of an effect.
_MISS_CHANCE = 1e-3  # That luck makes a dead action look alive.


class SingleActionBackend(Backend):
    """Each agent keeps up one action alone, or none at all, and then another. The rest are zero, or the first choice.

    Its memory is the steps left, and then the action: the continuous values, and one-hot choices for a branch in use.
    """

    def __init__(self, spec: BehaviorSpec, rng: np.random.Generator) -> None:
        self.spec, self.memory_size, self._rng = spec, 1 + spec.actions.encoded_size, rng
        self._parts = _parts(spec.actions)

    def run(
        self, observations: Sequence[np.ndarray], masks: np.ndarray | None, memory: np.ndarray | None, noise: Any
    ) -> Columns:
        assert memory is not None
        after, size = memory.copy(), self.spec.actions.continuous_size
        for row in np.flatnonzero(memory[:, 0] == 0):
            after[row] = np.eye(1, self.memory_size) * _HOLD
            if (part := int(self._rng.integers(-1, len(self._parts)))) >= 0:
                entry = self._rng.integers(self._parts[part].start, self._parts[part].stop)
                after[row, 1 + entry] = self._rng.choice([-1, 1]) if part < size else 1
        after[:, 0] -= 1
        outputs = {"memory_after": after} | ({"continuous": after[:, 1 : 1 + size]} if size else {})
        if branches := self.spec.actions.branches:
            is_first = np.concatenate([np.arange(choices) == 0 for choices in branches])
            outputs["logits"] = (100 * after[:, 1 + size :] + 50 * is_first).astype(np.float32)
        return outputs


def check_actions(spec: BehaviorSpec, at_random: Chunk, singly: Chunk) -> Iterator[Finding]:
    """The chunks are those of `RandomBackend` and `SingleActionBackend`."""
    actions, parts, rows = spec.actions, _parts(spec.actions), at_random.transitions
    if len(rows) < _FEWEST_TRIES:
        return
    starts = singly.transitions[singly.columns["memory"][singly.transitions, 0] == 0]
    held = singly.columns["memory"][singly.columns["next"][starts], 1:]
    trials = _Trials(spec, at_random.columns, rows, (1, 3)), _Trials(spec, singly.columns, starts, (_HOLD,))
    for index, part in enumerate(parts):
        if (branch := index - actions.continuous_size) < 0:
            values = at_random.columns["continuous"][rows, index]
            causes = np.column_stack([values, np.square(values) - 1 / 3]), held[:, part]
            name = f"Continuous action {index}"
        else:
            allowed = actions.by_branch(at_random.columns["masks"][rows])[branch]
            chosen = at_random.columns["discrete"][rows, branch, None] == np.arange(allowed.shape[1])
            if (allowed.sum(1) > 1).sum() < _FEWEST_TRIES:
                continue
            causes = (
                chosen - allowed / allowed.sum(1, keepdims=True).clip(1),
                held[:, part] - held[:, part].mean(1, keepdims=True),
            )
            name = f"Discrete branch {branch}"
        if not any(each.shows_effect(cause) for each, cause in zip(trials, causes, strict=True)):
            yield Finding(
                "dead_action",
                "fault",
                f"{name} changed nothing that is observed or rewarded, in {len(rows):,} random steps and when it was "
                "tried alone.",
                "actions",
                "Apply it, observe what it changes, or remove it.",
            )


class _Trials:
    """What followed each of some decisions, and the circumstances in which it was taken."""

    def __init__(self, spec: BehaviorSpec, columns: Columns, rows: np.ndarray, spans: Sequence[int]) -> None:
        seen = flattened([columns[observation_column(index)] for index in range(len(spec.observations))])
        seen = seen[:, seen.std(0) > 0]
        seen = seen[:, np.unique(np.linspace(0, seen.shape[1] - 1, _MOST_VALUES).astype(int))] if seen.size else seen
        links, effects = columns["next"], []
        for span in spans:
            chain = follow(links, rows, span + 1)
            is_step = chain[:, 1:] >= 0
            change = seen[chain[np.arange(len(rows)), is_step.sum(1)]] - seen[rows]
            rewards = ((columns["reward"] + columns["group_reward"])[chain[:, :-1]] * is_step).sum(1)
            has_ended = ((columns["ending"][chain[:, :-1]] != GOES_ON) & is_step).any(1)
            effects += [change, np.abs(change), rewards, has_ended]
        self._effects = _standardized(np.column_stack(effects))
        self._circumstances = np.column_stack([np.ones(len(rows), np.float32), _standardized(seen[rows])])

    def shows_effect(self, causes: np.ndarray) -> bool:
        """A score test of each cause, [decisions, causes] with mean 0, on each effect in each circumstance."""
        tests = causes.shape[1] * self._effects.shape[1] * self._circumstances.shape[1]
        limit = -NormalDist().inv_cdf(_MISS_CHANCE / 2 / tests)
        for cause in causes.T.astype(np.float32):
            moved = self._effects * cause[:, None]
            errors = np.sqrt(np.square(moved).T @ np.square(self._circumstances))
            if (np.abs(moved.T @ self._circumstances) > limit * errors).any():
                return True
        return False


def _parts(actions: ActionSpec) -> list[slice]:
    """Of an encoded action: each continuous value, and each branch."""
    edges = np.cumsum([0, *[1] * actions.continuous_size, *actions.branches]).tolist()
    return list(map(slice, edges, edges[1:]))


def _standardized(values: np.ndarray) -> np.ndarray:
    if not len(values):
        return values.astype(np.float32)
    spread = values.std(0)
    return ((values - values.mean(0)) / np.where(spread > 0, spread, math.inf)).astype(np.float32)
