"""Gives agents goals of the learner's choosing. The environment is not told, and goes on setting its own."""

from dataclasses import dataclass

import numpy as np

from drillyard.experience.chunk import Columns
from drillyard.experience.keys import DESIRED, Layout, observation_column
from drillyard.specs import BehaviorSpec

RESTLESSNESS = "restlessness"


@dataclass(frozen=True)
class GoalProposal:
    """Goals for the next episodes to pursue in place of the environment's."""

    goals: np.ndarray  # [count, size]. While there are none, the environment's goal is pursued.
    goal_sensor: int
    achieved_sensor: int
    reach: float  # An agent that is this near its goal is at it,
    restlessness: float  # and each such step adds this to its chance of a random action.


def pursuit_layout(spec: BehaviorSpec, proposal: GoalProposal | None) -> Layout:
    if proposal is None:
        return {}
    return {DESIRED: (spec.observations[proposal.goal_sensor].shape, "float32"), RESTLESSNESS: ((), "float32")}


def pursue(proposal: GoalProposal, columns: Columns, previous: np.ndarray, rows: slice) -> None:
    """Puts the pursued goal among the observations of these new rows. An episode keeps the goal that it began with."""
    pursued, continues = columns[observation_column(proposal.goal_sensor)], previous >= 0
    columns[DESIRED][rows] = first = pursued[rows]
    if len(proposal.goals):
        first = proposal.goals[columns["episode"][rows] % len(proposal.goals)]
    pursued[rows] = np.where(continues[:, None], pursued[previous], first)
    distances = np.linalg.norm(columns[observation_column(proposal.achieved_sensor)][rows] - pursued[rows], axis=1)
    gained = proposal.restlessness * (distances <= proposal.reach)
    columns[RESTLESSNESS][rows] = columns[RESTLESSNESS][previous] * continues + gained
