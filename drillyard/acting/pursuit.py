"""Gives agents goals of the learner's choosing. The environment is not told, and goes on setting its own."""

import numpy as np

from drillyard.acting.exploration import GoalProposal
from drillyard.experience.chunk import DESIRED, Columns, Layout, observation_column
from drillyard.specs import BehaviorSpec

RESTLESSNESS = "restlessness"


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
