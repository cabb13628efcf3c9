"""Tries a behavior's actions, and finds those that change nothing.

The actions are drawn by chance alone, so whatever goes along with one was caused by it.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from drillyard.acting.policy import Backend
from drillyard.diagnosis.record import Finding, Outcomes, flattened
from drillyard.experience.chunk import Chunk, Columns, accumulate, follow, observation_column, reverse
from drillyard.specs import GOES_ON, ActionSpec, BehaviorSpec

_HOLD = 6  # Steps for which a single action is kept up.
_FEWEST_TRIES = 500
_MOST_VALUES = 128  # Of the observations, both as effects and as the circumstances of an effect.
_MISS_CHANCE = 1e-3  # That luck makes a dead action look alive in one kind of test.
_MOST_DELAYS = 300  # Steps that are tested one by one. Later rewards still count in the sums.
_DISCOUNTS = 0.0, 0.75, 0.95, 1.0  # Sums of rewards show an effect whose delay varies.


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
    if len(rows) < _FEWEST_TRIES or not len(singly.transitions):
        return
    starts = singly.transitions[singly.columns["memory"][singly.transitions, 0] == 0]
    held = singly.columns["memory"][singly.columns["next"][starts], 1:]
    trials = _Trials(spec, at_random.columns, rows), _Trials(spec, singly.columns, starts)
    rewards, dead = Outcomes(at_random.columns).rewards[rows], {}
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
            dead[name] = branch < 0 or _pays_without(singly, branch, rewards)
    if not at_random.columns["step"][rows].any() and (len(dead) == len(parts) or not np.ptp(rewards)):
        return  # The cause is that episodes end at once, which `check_length` names.
    is_noisy = min(len(parts) / 2, 4) < len(dead) < len(parts)  # So many are more likely drowned by the rest.
    for name, is_sure in dead.items():
        evidence = f"{name} changed nothing that was observed or rewarded, in {len(rows):,} random steps or used alone."
        fix = "Apply it, observe what it changes, or remove it."
        yield Finding("dead_action", "fault" if is_sure and not is_noisy else "note", evidence, "actions", fix)


def _pays_without(singly: Chunk, branch: int, at_random: np.ndarray) -> bool:
    """Whether the best rewards, if there are any, also came before the branch was used. If not, it may cause them."""
    uses = accumulate(singly.columns["discrete"][:, branch], np.ones(()), reverse(singly.columns["next"]))
    best, usual = at_random.max(), np.median(at_random)
    return bool(best == usual or (Outcomes(singly.columns).rewards[uses == 0] >= (best + usual) / 2).any())


class _Trials:
    """What followed each of some decisions, and the circumstances in which it was taken."""

    def __init__(self, spec: BehaviorSpec, columns: Columns, rows: np.ndarray) -> None:
        seen = flattened([columns[observation_column(index)] for index in range(len(spec.observations))])
        seen = seen[:, seen.std(0) > 0]
        seen = seen[:, np.unique(np.linspace(0, seen.shape[1] - 1, _MOST_VALUES).astype(int))] if seen.size else seen
        links, paid = columns["next"], Outcomes(columns).rewards
        surplus, change = paid - np.median(paid[links >= 0]), seen[links] - seen
        payoffs = np.column_stack([surplus, np.abs(surplus), surplus != 0, columns["ending"] != GOES_ON])
        self._payoffs = _sums(payoffs, links, _DISCOUNTS)
        self._changes = _sums(np.hstack([change, np.abs(change)]), links, _DISCOUNTS[:2])
        self._circumstances = np.column_stack([np.ones(len(rows), np.float32), _standardized(seen[rows])])
        chains = follow(links, rows, _MOST_DELAYS).T
        self._steps = [later for later in np.where(links[chains] >= 0, chains, -1) if later.max() >= 0]  # By delay.

    def shows_effect(self, causes: np.ndarray) -> bool:
        """At once or after any delay. Observations are tested in each circumstance only at once, to save time."""
        for delay, rows in enumerate(self._steps):
            cause, when, later = causes[rows >= 0], self._circumstances[rows >= 0], rows[rows >= 0]
            payoffs, changes = self._payoffs[later], self._changes[later]
            kinds = (payoffs, when[:, :1]), (payoffs, when), (changes, when[:, :1] if delay else when)
            if min(_p_value(cause, *kind) for kind in kinds) < _MISS_CHANCE / (len(self._steps) if delay else 1):
                return True
        return False


def _sums(values: np.ndarray, links: np.ndarray, discounts: Sequence[float]) -> np.ndarray:
    """For each discount, the sum of the values' deviations from each step to the end of its episode."""
    deviations = (values - values[links >= 0].mean(0)) * (links >= 0)[:, None]
    return _standardized(np.hstack([accumulate(deviations, np.array(discount), links) for discount in discounts]))


def _p_value(causes: np.ndarray, effects: np.ndarray, circumstances: np.ndarray) -> float:
    """A score test of each cause, [decisions, causes] with mean 0, on each effect in each circumstance."""
    largest, squares = 0.0, np.square(effects).T
    # Without this floor, a rare effect would count just because it never met a rare choice.
    floor = squares @ np.square(circumstances)
    for cause in causes.T.astype(np.float32):
        variances = np.maximum(squares * cause**2 @ np.square(circumstances), floor * np.mean(cause**2))
        largest = (np.abs(effects.T * cause @ circumstances) / np.sqrt(variances + 1e-30)).max(initial=largest)
    return math.erfc(largest / math.sqrt(2)) * causes.shape[1] * max(effects.shape[1], 1) * circumstances.shape[1]


def _parts(actions: ActionSpec) -> list[slice]:
    """Of an encoded action: each continuous value, and each branch."""
    edges = np.cumsum([0, *[1] * actions.continuous_size, *actions.branches]).tolist()
    return list(map(slice, edges, edges[1:]))


def _standardized(values: np.ndarray) -> np.ndarray:
    spread = values.std(0)
    return ((values - values.mean(0)) / np.where(spread > 0, spread, math.inf)).astype(np.float32)
