"""The columns of experience, and the block of them that passes from acting to learning.

A row is one record of one agent: what it observed and, once they are known, what it did and what came of it.

    obs_<i>        the observation, in its sensor's own type
    masks          the choices that were allowed
    memory         the actor's state before it acted
    continuous     the action as the environment got it, in -1..1
    draws          the policy's raw sample behind `continuous`
    discrete       the choice in each branch
    log_probs      of each draw, then of each choice
    version        how many updates the acting policy had seen
    next           the row of the same agent's next record, or -1
    reward, group_reward, ending     what that next record reported
    is_win         at an ending: the environment called it a success, or does not say and paid for it
    episode, step  which episode this is, and how many actions came before in it
    group, time    the agent's group (0 for none), and the number of the report that brought the record
    desired        the environment's goal, where the agent's own has taken its place among the observations

A row with a `next` is a transition. The others are the last observations of episodes, and decisions that still await
their outcome. So each observation is stored once, and "the next observation" is a look-up.
"""

import math
from dataclasses import dataclass

import numpy as np

from drillyard.specs import BehaviorSpec

DESIRED = "desired"
SOURCE_SHIFT = 40  # An episode's id is its source, shifted by this, plus a count.

Columns = dict[str, np.ndarray]
Layout = dict[str, tuple[tuple[int, ...], str]]  # Name to the shape and dtype of one row.


def observation_column(sensor: int) -> str:
    return f"obs_{sensor}"


def record_layout(spec: BehaviorSpec, memory_size: int) -> Layout:
    """Columns that would have no width are left out."""
    continuous, branches = spec.actions.continuous_size, spec.actions.branches
    actions: Layout = {
        "masks": ((sum(branches),), "bool"),
        "memory": ((memory_size,), "float32"),
        "continuous": ((continuous,), "float32"),
        "draws": ((continuous,), "float32"),
        "discrete": ((len(branches),), "int64"),
        "log_probs": ((continuous + len(branches),), "float32"),
    }
    return {
        **{observation_column(i): (sensor.shape, sensor.dtype) for i, sensor in enumerate(spec.observations)},
        **{name: row for name, row in actions.items() if row[0] != (0,)},
        **dict.fromkeys(("reward", "group_reward"), ((), "float32")),
        **dict.fromkeys(("next", "episode", "step", "group", "time", "version"), ((), "int64")),
        "ending": ((), "int8"),
        "is_win": ((), "bool"),
    }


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

    source: int  # The same for all chunks of one stream.
    columns: Columns
    carried: int
    held: np.ndarray

    def __len__(self) -> int:
        return len(self.columns["next"])

    @property
    def transitions(self) -> np.ndarray:
        return np.flatnonzero(self.columns["next"] >= 0)
