"""The words that every layer uses: what a behavior senses and does, and what its agents report."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from enum import IntEnum
from typing import Any, Literal, NamedTuple

import numpy as np

from drillyard.errors import InputError, suggest

# How a record ends its episode. A truncated episode would have gone on, so its value is bootstrapped.
GOES_ON, TERMINATED, TRUNCATED = 0, 1, 2

Runtime = Literal["sentis", "barracuda"]
WIDE_RANGE = 2000  # Of an action. Beyond this, its bounds may only be meant to be out of the way.
GoalReward = Callable[[np.ndarray, np.ndarray], np.ndarray]  # From achieved goals and goals, a row each, to rewards.


def endings_of(terminated: np.ndarray | bool, truncated: np.ndarray | bool) -> np.ndarray:
    """An episode that ends on its last allowed step has no future to bootstrap from, so it counts as terminated."""
    return np.where(terminated, TERMINATED, np.where(truncated, TRUNCATED, GOES_ON))


@dataclass(frozen=True)
class ObservationSpec:
    """One sensor. Its rank tells its kind: a vector (N), entities (most, features) or an image (C, H, W)."""

    name: str
    shape: tuple[int, ...]
    dtype: Literal["float32", "uint8"] = "float32"  # Bytes stand for 0..1 in steps of 1/255.
    is_goal: bool = False
    normalized: bool = False  # The environment asks for it, so networks standardize it whatever their settings say.
    # How a Python environment's values become this sensor's. The layout is "flat", "one_hot", or for an image a letter
    # for each axis of `source_shape`: h, w, and c for those that are joined as channels. Empty if it is not recorded.
    layout: str = ""
    source_shape: tuple[int, ...] = ()
    pixel_range: tuple[float, ...] = (0, 1)  # Of an image of floats, what stands for 0 and 1. Empty: no such range.
    choices: tuple[int, ...] = ()  # For one_hot, the number of values of each entry,
    starts: tuple[int, ...] = ()  # and the first of them.

    def read(self, given: Any) -> np.ndarray:
        """From [n, *source_shape] to a new array of [n, *shape]."""
        if self.layout == "one_hot":
            chosen = np.array(given, np.int64).reshape(len(given), len(self.choices)) - self.starts
            if (chosen < 0).any() or (chosen >= self.choices).any():
                raise ValueError(f"a value lies outside the {list(self.choices)} choices from {list(self.starts)}")
            encoded = np.zeros((len(given), *self.shape), np.float32)
            np.put_along_axis(encoded, chosen + np.cumsum(self.choices) - self.choices, 1, axis=1)
            return encoded
        values = np.array(given, self.dtype)
        if self.is_image:
            picture = [1 + self.layout.index(axis) for axis in "hw"]
            values = np.moveaxis(values.reshape(len(values), *self.source_shape), picture, (-2, -1))
            if self.pixel_range not in ((), (0, 1)):
                low, high = self.pixel_range
                values = (values - low) / (high - low)
        return values.reshape(len(values), *self.shape)

    @property
    def is_vector(self) -> bool:
        return len(self.shape) == 1

    @property
    def is_entities(self) -> bool:
        return len(self.shape) == 2

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3


def find_sensor(sensors: Sequence[ObservationSpec], name: str, purpose: str) -> int:
    """The position of the sensor that a setting names, by its name or by that position."""
    positions = {str(index): index for index in range(len(sensors))}
    positions |= {sensor.name: index for index, sensor in enumerate(sensors)}
    if name not in positions:
        raise InputError(f"There is no sensor '{name}' for {purpose}. {suggest(name, positions)}")
    return positions[name]


@dataclass(frozen=True)
class ActionSpec:
    """Inside the trainer continuous actions lie in -1..1 and choices count from 0.

    `low`, `high` and `starts` give an environment's own ranges where they differ, as Gymnasium's may.
    """

    continuous_size: int = 0
    branches: tuple[int, ...] = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    starts: tuple[int, ...] = ()
    names: tuple[str, ...] = ()  # The parts of a composite action space: continuous ones, then discrete ones.
    sizes: tuple[int, ...] = ()  # How many continuous actions or branches each of those parts has.

    @property
    def encoded_size(self) -> int:
        """Of an action as a network's input, with its choices one-hot."""
        return self.continuous_size + sum(self.branches)

    def by_branch(self, choices: np.ndarray) -> list[np.ndarray]:
        """Views of [n, all choices], one for each branch."""
        return np.split(choices, np.cumsum(self.branches)[:-1], 1) if self.branches else []

    def to_own_range(self, continuous: np.ndarray) -> np.ndarray:
        low, high = np.array(self.low or -1), np.array(self.high or 1)
        return np.clip((high + low) / 2 + continuous * (high - low) / 2, low, high).astype(np.float32)

    def from_own_range(self, continuous: np.ndarray) -> np.ndarray:
        low, high = np.array(self.low or -1), np.array(self.high or 1)
        return np.clip((2 * continuous - high - low) / np.where(high > low, high - low, 1), -1, 1).astype(np.float32)


def centred_range(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Wide ranges are extended to lie around 0. As a float32 share of 0..1e6, an action of 0.5 would be off by 0.03."""
    reach, is_wide = np.minimum(np.maximum(-low, high), 1e9), high - low > WIDE_RANGE
    is_wide &= abs(np.clip(0, low, high)) < WIDE_RANGE  # Far from 0, a float32 action is no finer than its share.
    return np.where(is_wide, -reach, low), np.where(is_wide, reach, high)


@dataclass(frozen=True)
class BehaviorSpec:
    observations: tuple[ObservationSpec, ...]
    actions: ActionSpec

    def fits(self, other: BehaviorSpec) -> bool:
        """Whether one network serves both."""
        return self._sizes() == other._sizes()

    def refuse_other_keys(self, given: BehaviorSpec, owner: str) -> None:
        """Sensors would otherwise be paired by their order. One renamed key is plain enough."""
        own, other = ({sensor.name for sensor in each.observations if sensor.layout} for each in (self, given))
        if len(own - other) > 1 and len(other - own) > 1:
            raise InputError(f"{owner} observes the keys {sorted(own)}, and the environment has {sorted(other)}.")

    def without_range(self) -> BehaviorSpec:
        """For environments that share a behavior, and each scale its actions to their own bounds."""
        return replace(self, actions=replace(self.actions, low=(), high=()))

    def _sizes(self) -> tuple[Any, ...]:
        return [sensor.shape for sensor in self.observations], self.actions.continuous_size, self.actions.branches

    def __str__(self) -> str:
        return f"{self.describe_observations()} and {self.describe_actions()}"

    def describe_observations(self) -> str:
        sizes = " + ".join("x".join(map(str, sensor.shape)) for sensor in self.observations)
        return f"{sizes or 'no'} observation{'s' * (sizes != '1')}"

    def describe_actions(self) -> str:
        size, branches = self.actions.continuous_size, self.actions.branches
        parts = [f"{size} continuous action{'s' * (size > 1)}"] * bool(size)
        parts += [f"{'choices' if branches[1:] else 'a choice'} among {' and '.join(map(str, branches))}"] * bool(
            branches
        )
        return " with ".join(parts) or "no actions"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> BehaviorSpec:
        def with_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
            return {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}

        actions = ActionSpec(**with_tuples(data["actions"]))
        sensors = [with_tuples(sensor) for sensor in data["observations"]]
        for sensor in sensors:
            # Where version 0.1.0 recorded no layout, the shapes tell it, except for a cube. It took those of Gymnasium
            # and PettingZoo, whose actions have names, as channels last.
            if "layout" not in sensor and actions.names and sensor["shape"] == sensor["shape"][:1] * 3:
                sensor |= {"layout": "hwc", "source_shape": sensor["shape"]}
        return BehaviorSpec(tuple(ObservationSpec(**sensor) for sensor in sensors), actions)


class Team(NamedTuple):
    """The agents of one behavior that play on one side."""

    behavior: str
    number: int = 0


@dataclass(slots=True)
class Steps:
    """What the agents of one team report now, a row each. Rows that end an episode come first.

    An agent may have two rows: the end of one episode and the start of the next. Rewards were earned by the
    agent's previous action. The rows that go on await an action each, in their order.
    """

    agents: np.ndarray  # int64 [n]
    observations: list[np.ndarray]  # [n, *shape] for each sensor
    rewards: np.ndarray  # float32 [n]
    endings: np.ndarray  # int8 [n]
    masks: np.ndarray | None = None  # bool [n, sum of branches], true where allowed; None allows all
    groups: np.ndarray | None = None  # int64 [n], 0 for no group; None when no agent has one
    group_rewards: np.ndarray | None = None  # float32 [n], present with `groups`
    successes: np.ndarray | None = None  # float32 [n]: 1 or 0 where the environment judges an episode's end, else NaN
    walkovers: np.ndarray | None = None  # bool [n]: an end that counts although its agent never had to decide

    def __len__(self) -> int:
        return len(self.agents)

    @property
    def ended(self) -> int:
        return int(np.count_nonzero(self.endings))

    def take(self, rows: np.ndarray | slice) -> Steps:
        optional = (None if column is None else column[rows] for column in self._optional_columns())
        observations = [sensor[rows] for sensor in self.observations]
        return Steps(self.agents[rows], observations, self.rewards[rows], self.endings[rows], *optional)

    def ends_first(self) -> Steps:
        """The same rows in the order that this class promises; ends and decisions each keep their own order."""
        if not (ended := self.ended) or not self.endings[ended:].any():
            return self
        return self.take(np.argsort(self.endings == GOES_ON, kind="stable"))

    @staticmethod
    def join(parts: Sequence[Steps]) -> Steps:
        if len(parts) == 1:
            return parts[0]

        def optional(columns: Sequence[np.ndarray | None], default: float) -> np.ndarray | None:
            given = next((column for column in columns if column is not None), None)
            if given is None:
                return None
            pairs = zip(parts, columns, strict=True)
            return np.concatenate(
                [np.full((len(p), *given.shape[1:]), default, given.dtype) if c is None else c for p, c in pairs]
            )

        columns = zip(*(part._optional_columns() for part in parts), strict=True)
        return Steps(
            np.concatenate([part.agents for part in parts]),
            [np.concatenate(sensor) for sensor in zip(*(part.observations for part in parts), strict=True)],
            np.concatenate([part.rewards for part in parts]),
            np.concatenate([part.endings for part in parts]),
            *map(optional, columns, (1, 0, 0, np.nan, 0)),
        ).ends_first()

    def _optional_columns(self) -> tuple[np.ndarray | None, ...]:
        return self.masks, self.groups, self.group_rewards, self.successes, self.walkovers


class Actions(NamedTuple):
    continuous: np.ndarray  # float32 [n, continuous size], in -1..1
    discrete: np.ndarray  # int64 [n, branches]


def idle_actions(spec: BehaviorSpec, steps: Steps) -> Actions:
    """Zeros, and the first choice that is allowed."""
    count = len(steps) - steps.ended
    choices = np.zeros((count, len(spec.actions.branches)), np.int64)
    for branch, allowed in enumerate(() if steps.masks is None else spec.actions.by_branch(steps.masks[steps.ended :])):
        choices[:, branch] = allowed.argmax(1)
    return Actions(np.zeros((count, spec.actions.continuous_size), np.float32), choices)


class Aggregation(IntEnum):
    """How a statistic is summarized. The numbers are those of Unity's stats channel."""

    AVERAGE = 0
    MOST_RECENT = 1
    SUM = 2
    HISTOGRAM = 3


class Stat(NamedTuple):
    """A number that an environment reports for the logs."""

    key: str
    value: float
    aggregation: Aggregation = Aggregation.AVERAGE

    def is_success(self, named: str | None) -> bool:
        return self.key == named if named else self.key.lower().rpartition("/")[2] == "success"
