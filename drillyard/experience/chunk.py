"""The format of experience: its columns, the chunks that carry them to learning, and walks along their links.

A row is one record of one agent: what it observed and, once they are known, what it did and what came of it. Its
observations are the columns obs_0, obs_1 and so on, each in its sensor's own shape and type.

A row with a `next` is a transition. The others have -1 there: the last observations of episodes, and decisions that
await their outcome. So each observation is stored once, and "the next observation" is a look-up.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from drillyard.specs import BehaviorSpec

Layout = dict[str, tuple[tuple[int, ...], str]]  # By column: the shape and dtype of one row.

STREAM_SHIFT = 40  # An episode's id is its stream, shifted by this, plus a count.

Columns = dict[str, np.ndarray]


class Key(NamedTuple):
    width: int | str | None = None  # None for one number in each row. A text names one of the sizes in `layout_of`.
    dtype: str = "float32"
    per_sequence: bool = False  # A batch then has only its value at each sequence's first row.


_WHOLE_NUMBER, _RECURRENT_STATE = Key(dtype="int64"), Key("memory", per_sequence=True)

# What a collector records.
RECORDED = {
    "masks": Key("choices", "bool"),  # The choices that were allowed.
    "memory": _RECURRENT_STATE,  # The actor's, before it acted.
    "continuous": Key("continuous"),  # The action as the environment got it, in -1..1.
    "raw_actions": Key("continuous"),  # The Gaussian's sample, before it was clipped.
    "discrete": Key("branches", "int64"),  # The choice in each branch.
    "log_probs": Key("parts"),  # Of each raw action, then of each choice.
    "version": _WHOLE_NUMBER,  # How many updates the acting policy had seen.
    "next": _WHOLE_NUMBER,  # The row of the same agent's next record, or -1. That record reported the next three.
    "reward": Key(),
    "group_reward": Key(),
    "ending": Key(dtype="int8"),  # GOES_ON, TERMINATED or TRUNCATED.
    "first_reward": Key(),  # At an episode's first record: the rewards that came with it, which no action earned.
    "is_win": Key(dtype="bool"),  # At an ending: the environment called it a success, or does not say and paid for it.
    "agent": _WHOLE_NUMBER,  # Its id in the pool.
    "episode": _WHOLE_NUMBER,
    "step": _WHOLE_NUMBER,  # How many actions came before in the episode.
    "group": _WHOLE_NUMBER,  # 0 for none.
    "time": _WHOLE_NUMBER,  # The number of the team's environment step that brought the record.
}
# What algorithms work out from the records.
DERIVED = {
    "lag": _WHOLE_NUMBER,  # How many updates the acting policy was behind the one that learns from the row.
    "signal_rewards": Key("signals"),  # Normalized where that is asked for, and times `strength`.
    "critic_memory": _RECURRENT_STATE,
    "baseline_memory": _RECURRENT_STATE,
    "until": _WHOLE_NUMBER,  # When the record stopped being its agent's latest. See group_index.py.
    "advantages": Key(1),  # Standardized over the rollout.
    "average_log_probs": Key("parts"),  # Under the moving average of the policy's weights.
    "returns": Key("signals"),  # Lambda-returns, or off-policy the discounted sum of n rewards.
    "discounts": Key("signals"),  # What the value after those n rewards counts for.
    "bootstraps": _WHOLE_NUMBER,  # In sequences: the row of part("later") that has that value.
    "weights": Key(),  # In sequences: 0 for padding and burn-in, else 1.
    "importance": Key(),  # With priorities: the weight that corrects for them.
    "noise": Key("continuous"),  # Standard normal, so that a loss draws none itself.
}
DESIRED = "desired"  # With self-chosen goals: the environment's goal, whose place among the observations they take.


def keys(*names: str) -> dict[str, Key]:
    return {name: RECORDED.get(name) or DERIVED[name] for name in names}


def observation_column(sensor: int) -> str:
    return f"obs_{sensor}"


def layout_of(spec: BehaviorSpec, memory_size: int, stored: dict[str, Key] = RECORDED, signals: int = 1) -> Layout:
    """The observations and these columns, less those that would have no width."""
    continuous, branches = spec.actions.continuous_size, spec.actions.branches
    sizes = {
        "continuous": continuous,
        "branches": len(branches),
        "choices": sum(branches),
        "parts": continuous + len(branches),
        "memory": memory_size,
        "signals": signals,
    }
    layout: Layout = {observation_column(i): (sensor.shape, sensor.dtype) for i, sensor in enumerate(spec.observations)}
    for name, key in stored.items():
        width = sizes[key.width] if isinstance(key.width, str) else key.width
        if width != 0:
            layout[name] = () if width is None else (width,), key.dtype
    return layout


def row_bytes(layout: Layout) -> int:
    return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in layout.values())


def allocate(layout: Layout, rows: int) -> Columns:
    return {name: np.zeros((rows, *shape), dtype) for name, (shape, dtype) in layout.items()}


@dataclass(slots=True)
class Chunk:
    """Self-contained: every `next` points to a row of the chunk.

    Rows that the collector still needs are `held`. They open its next chunk, in the same order, as the `carried`
    rows, which lets a table recognize them and store them only once.
    """

    stream: int  # The same for all chunks of one collector.
    columns: Columns
    carried: int
    held: np.ndarray

    def __len__(self) -> int:
        return len(self.columns["next"])

    @property
    def transitions(self) -> np.ndarray:
        return np.flatnonzero(self.columns["next"] >= 0)


def accumulate(values: np.ndarray, weights: np.ndarray, links: np.ndarray) -> np.ndarray:
    """Solves x[i] = values[i] + weights[i] * x[links[i]] in float64, where x is 0 beyond a missing link.

    Each pass doubles the distance that every row has summed, so chains of length T take log2(T) passes.
    """
    totals = np.array(values, np.float64)
    weights = np.array(np.broadcast_to(weights, totals.shape), np.float64)
    links = links.copy()
    while len(rows := np.flatnonzero(links >= 0)):
        ahead = links[rows]
        totals[rows] += weights[rows] * totals[ahead]
        weights[rows] *= weights[ahead]
        links[rows] = links[ahead]
    return totals


def reverse(links: np.ndarray) -> np.ndarray:
    """For each row, the one that links to it."""
    previous = np.full(len(links), -1)
    rows = np.flatnonzero(links >= 0)
    previous[links[rows]] = rows
    return previous


def follow(links: np.ndarray, starts: np.ndarray, length: int) -> np.ndarray:
    """[starts, length]: each start and the rows after it, then -1 from where its chain ends."""
    rows = np.empty((len(starts), length), np.int64)
    rows[:, 0] = starts
    for position in range(1, length):
        rows[:, position] = np.where(rows[:, position - 1] >= 0, links[rows[:, position - 1]], -1)
    return rows


def cut_sequences(links: np.ndarray, length: int) -> np.ndarray:
    """[sequences, length]: every transition once, in its agent's order, padded at the end with -1."""
    position = accumulate(np.ones(len(links)), np.ones(()), reverse(links)).astype(np.int64) - 1
    rows = follow(links, np.flatnonzero((links >= 0) & (position % length == 0)), length)
    return np.where((rows >= 0) & (links[rows] >= 0), rows, -1)
