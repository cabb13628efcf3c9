"""All that passes between a fleet and its crews: orders go out, and a delivery answers each."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from drillyard.acting.exploration import Exploration
from drillyard.acting.policy import Policy
from drillyard.acting.rollout import Arrival, Progress
from drillyard.config.behavior import BehaviorSettings
from drillyard.envs.adapter import Parameters
from drillyard.experience.chunk import Chunk
from drillyard.specs import Stat, Team


@dataclass
class Snapshot:
    """A policy's state. Its normalizers' statistics are among the weights."""

    weights: dict[str, np.ndarray]
    version: int
    exploration: Exploration

    @staticmethod
    def of(policy: Policy) -> "Snapshot":
        weights = {name: tensor.numpy(force=True) for name, tensor in policy.actor.state_dict().items()}
        return Snapshot(weights, policy.version, policy.exploration)


@dataclass
class Brief:
    """For one behavior. What is None has not changed since the last."""

    quota: int  # The crew delivers once it has this many transitions. 0: the behavior has finished learning.
    settings: BehaviorSettings | None = None
    policy: Any = None  # A Snapshot, or with Hogwild the state of what is shared.
    opponent: Snapshot | None = None


@dataclass
class Orders:
    seconds: float  # The crew delivers after this long at the latest.
    briefs: dict[str, Brief]
    sources: dict[Team, int]  # For the teams that the last delivery has introduced.
    learning_team: int | None
    parameters: Parameters | None
    resets: int  # When this count has changed, every episode starts again.


@dataclass
class Delivery:
    arrivals: list[Arrival] = field(default_factory=list)
    progress: list[Progress] = field(default_factory=list)
    stats: list[Stat] = field(default_factory=list)
    chunks: list[tuple[str, Chunk]] = field(default_factory=list)
    learned: dict[str, Any] = field(default_factory=dict)  # With Hogwild, by behavior.
    log: list[tuple[int, str]] = field(default_factory=list)
    is_running: bool = True
