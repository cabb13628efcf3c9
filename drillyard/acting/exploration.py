"""What an optimizer tells its policy besides weights. Plain data, since the policy may run on another machine."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class GoalProposal:
    """Goals for the next episodes to pursue in place of the environment's."""

    goals: np.ndarray  # [count, size]. While there are none, the environment's goal is pursued.
    goal_sensor: int
    achieved_sensor: int
    reach: float  # An agent that is this near its goal is at it,
    restlessness: float  # and each such step adds this to its chance of a random action.


@dataclass(frozen=True)
class Exploration:
    random_share: float = 0.0  # The chance of a uniformly random action.
    noise: float = 0.0  # For a greedy actor: the deviation that is added to continuous actions,
    temperature: float = 0.0  # and what its choices' values are divided by to sample from them. 0 takes the best.
    goals: GoalProposal | None = None
