"""What `drillyard.evaluate` returns. docs/evaluation.md and docs/shipping.md describe each key."""

from dataclasses import asdict, dataclass, field
from typing import Any

from drillyard.evaluation.intervals import Interval


@dataclass(frozen=True)
class Steadiness:
    """Of one behavior's actions, from each decision of an episode to the next."""

    jitter: list[float]  # The mean change of each continuous action, where its range is -1..1,
    largest_change: list[float]
    toggles: list[float]  # and for each branch the share of decisions in which its choice changed.


@dataclass(frozen=True)
class Setting:
    """One combination of the parameters that are varied."""

    parameters: dict[str, float]
    mean: float
    error: float  # Its standard error.
    is_weak: bool  # Clearly below the best setting.


@dataclass(frozen=True)
class ObservationLoss:
    """What the score loses when `count` entries from `index` on are those of other moments."""

    sensor: str
    index: int
    count: int
    unit: str  # What is counted: "entry", "feature", "channel" or "row".
    loss: float
    error: float
    is_clear: bool


@dataclass(frozen=True)
class Split:
    """A figure's mean over the episodes that succeeded, and over those that failed. None where there was none."""

    name: str
    successes: float | None
    failures: float | None


@dataclass(frozen=True)
class Tape:
    """One agent's episode, with an entry for each decision."""

    rewards: list[float]
    actions: list[list[float]]  # The continuous ones, then each branch's choice.


@dataclass(frozen=True)
class Evaluation:
    """A return is an agent's own reward over an episode plus its group's. A group's episode counts once."""

    policy: str
    episodes: int
    mean: float
    std: float
    interval: Interval | None  # 95%, of the mean.
    episode_length: float
    group_reward: float  # The part of `mean` that was the group's.
    success_rate: float | None  # Where the environment says whether an episode succeeded.
    outcomes: dict[str, float] | None  # Against an opponent: the shares of "wins", "draws" and "losses".
    teams: dict[str, float]  # The mean of each team that was scored, by "behavior?team=number".
    returns: list[float]
    steadiness: dict[str, Steadiness]  # By behavior.
    score_by: str = "reward"
    vary: list[Setting] = field(default_factory=list)
    sampler: str | None = None  # Lines for a config that would train it where it is weak.
    observations: list[ObservationLoss] = field(default_factory=list)  # The largest loss first.
    split_by: str | None = None  # "success", or "return" where an episode below the mean stands for a failure.
    endings: list[Split] = field(default_factory=list)
    statistics: list[Split] = field(default_factory=list)  # The game's own.
    worst_episodes: list[Tape] = field(default_factory=list)

    @property
    def score(self) -> float:
        """The mean by `score_by`, or that of the weakest setting if parameters were varied."""
        own = self.success_rate if self.score_by == "success" else self.mean
        return min((setting.mean for setting in self.vary), default=own or 0.0)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"score": self.score}
