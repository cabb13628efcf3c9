"""Demonstrations as the experience that an actor would have had, if it had played them."""

import logging

import numpy as np

from drillyard.demos.demonstrations import Demonstrations
from drillyard.experience.batch import observation_columns
from drillyard.experience.chunk import Chunk, Columns, observation_column
from drillyard.networks.actor import Actor
from drillyard.networks.limits import Limiter
from drillyard.specs import TERMINATED
from drillyard.trainers.returns import fill_traces

log = logging.getLogger(__name__)

_FAR_OFF, _MOST_OFF_SHARE = 0.1, 0.25
_STREAM = -2  # No collector has it.


def as_experience(actor: Actor, demonstrations: Demonstrations) -> Columns:
    """Traces follow normalized observations, so the actor's normalizers should have seen some."""
    columns = dict(demonstrations.fitted_to(actor.spec, "the behavior").columns)
    count = len(columns["next"])
    if branches := actor.spec.actions.branches:  # A person may press what a mask forbids, and a last mask is stale.
        columns["masks"] = columns["masks"] | (columns["next"] < 0)[:, None]
        np.put_along_axis(columns["masks"], columns["discrete"] + np.cumsum(branches) - branches, True, 1)
    if actor.limiter:
        columns |= _under_limits(actor.limiter, columns)
    for index, name in enumerate(observation_columns(columns)):
        columns[name] = actor.preprocessor.as_stored(index, columns[name])
    if actor.traces:
        columns[observation_column(len(actor.sensors) - 1)] = np.zeros((count, actor.traces.size), np.float32)
        fill_traces(actor, columns)
    return columns


def as_chunk(columns: Columns, most_rows: int) -> Chunk:
    """For a replay buffer."""
    if len(columns["next"]) > most_rows:
        log.warning(f"Only the first {most_rows:,} recorded steps are replayed. Raise buffer_size to replay more.")
    own = {name: column[:most_rows] for name, column in columns.items()}
    # A member that leaves before its group is paid has earned what the group does later, which no recording tells.
    is_unknown = (own["ending"] == TERMINATED) & (own["group"] != 0) & (own["group_reward"] == 0)
    own["next"] = np.where(is_unknown | (own["next"] >= most_rows), -1, own["next"])
    own["episode"] = -1 - own["episode"]
    return Chunk(_STREAM, own, 0, np.zeros(0, np.int64))


def _under_limits(limiter: Limiter, columns: Columns) -> Columns:
    """Where the recording breaks a limit, the nearest action that keeps it takes its place."""
    names, links = observation_columns(columns), columns["next"]
    changed = {name: columns[name].copy() for name in (*names, "masks", "continuous", "discrete") if name in columns}
    changed[observation_column(len(names))] = np.zeros((len(links), *limiter.sensor.shape), np.float32)
    nothing = np.zeros((len(links), 0), np.int64)
    continuous, choices = changed.get("continuous", nothing), changed.get("discrete", nothing)
    rows = np.flatnonzero(columns["step"] == 0)
    state = np.zeros((len(rows), limiter.size), np.float32)
    is_off = np.zeros(len(links), bool)
    while len(rows):
        by_game = columns["masks"][rows] if "masks" in columns else None
        seen, masks = limiter.see([columns[name][rows] for name in names], by_game, state)
        for index, values in enumerate(seen):
            changed[observation_column(index)][rows] = values
        if masks is not None:
            changed["masks"][rows] = masks
            for branch, allowed in enumerate(limiter.actions.by_branch(masks)):
                choices[rows, branch] = np.where(allowed.sum(1) > 1, choices[rows, branch], allowed.argmax(1))
        recorded = continuous[rows]
        continuous[rows] = limiter.wanted_for(recorded, state)
        is_off[rows] = (abs(limiter.move(continuous[rows], choices[rows], state) - recorded) > _FAR_OFF).any(1)
        rows, state = links[rows][links[rows] >= 0], state[links[rows] >= 0]
    is_off |= (choices != columns.get("discrete", nothing)).any(1)
    if (share := is_off[links >= 0].mean()) > _MOST_OFF_SHARE:
        log.warning(f"{share:.0%} of the recorded actions break action_limits, and teach little. Loosen the limits.")
    return changed
