"""Finds what has been edited in a game since a checkpoint, and whether its weights are still of use."""

import logging
import math

import torch

from drillyard.acting.policy import RandomBackend
from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.diagnosis.findings import list_entries
from drillyard.diagnosis.profile import reward_change, reward_profile, start_changes
from drillyard.diagnosis.record import Outcomes
from drillyard.experience.keys import observation_column
from drillyard.metrics.score_curve import Scores
from drillyard.run.start.alignment_search import align, fitted_actor
from drillyard.run.start.previews import Previews
from drillyard.run.start.starting_checkpoints import Trial
from drillyard.specs import BehaviorSpec

log = logging.getLogger(__name__)

_GAME_STEPS = (100, 3000)
_CLEAR_LEAD = 2.0  # Standard errors over random play.


def try_checkpoint(
    checkpoint: Checkpoint, spec: BehaviorSpec, changed_entries: dict[str, list[int]], game: Previews, is_alone: bool
) -> Trial:
    """Other teams stand still in a trial, so only a behavior that `is_alone` can be held to its old score."""
    name, old = checkpoint.behavior, checkpoint.spec
    changes = [
        f"it has {describe(spec)}, and had {describe(old)}"
        for describe in (BehaviorSpec.describe_observations, BehaviorSpec.describe_actions)
        if describe(spec) != describe(old)
    ]
    with torch.random.fork_rng(devices=[]):
        alignment = align(checkpoint, name, spec, changed_entries, lambda: game)
        actor = fitted_actor(checkpoint, spec, alignment)
    paid, helps = None, True
    if is_alone and (before := checkpoint.state.get("profile")):
        steps = min(max(math.ceil(1.1 * before["length"]), _GAME_STEPS[0]), _GAME_STEPS[1])
        now = reward_profile(Outcomes(columns := game.play(name, actor, steps).columns))
        for index, sensor in enumerate(spec.observations if old.fits(spec) else ()):
            moved = start_changes(before["starts"][index], columns[observation_column(index)][columns["step"] == 0])
            changes += [f"episodes start otherwise in {list_entries(moved)} of sensor '{sensor.name}'"] * bool(
                moved.any()
            )
        if paid := reward_change(before, now):
            changes.append(f"its rewards have changed: {paid}")
            at_random = Scores.of(
                Outcomes(game.play(name, RandomBackend(spec), steps).columns).episodes.returns.tolist()
            )
            lead, error = Scores(*now["scores"]).gain_over(at_random)
            helps = lead > _CLEAR_LEAD * error or math.isinf(error)
    log.info(f"{name}: {'; '.join(changes) or 'its observations, actions and rewards look as they did'}.")
    if not helps:
        log.warning(
            f"{name}: what it has learned is no better than chance now, and would hold it back. It starts afresh."
        )
    return Trial(alignment, not changes, not paid, helps)
