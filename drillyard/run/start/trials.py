"""Finds what has been edited in a game since a checkpoint, and whether its weights are still of use."""

import logging
import math

from drillyard.acting.policy import RandomBackend
from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.diagnosis.findings import list_entries
from drillyard.diagnosis.profile import reward_change, reward_profile, start_changes
from drillyard.diagnosis.record import Outcomes
from drillyard.experience.keys import observation_column
from drillyard.metrics.scores import LIKELY, Scores
from drillyard.run.start.alignment_search import align
from drillyard.run.start.plan import fitted_actor
from drillyard.run.start.starting_checkpoints import Trial
from drillyard.run.start.trial_player import FEWEST_GAME_STEPS, MOST_GAME_STEPS, TrialPlayer
from drillyard.specs import BehaviorSpec

log = logging.getLogger(__name__)


def try_checkpoint(
    checkpoint: Checkpoint, spec: BehaviorSpec, changed_entries: dict[str, list[int]], game: TrialPlayer, is_alone: bool
) -> Trial:
    """Other teams stand still in a trial, so only a behavior that `is_alone` can be held to its old score."""
    name, old = checkpoint.behavior, checkpoint.spec
    changes = [
        f"it has {describe(spec)}, and had {describe(old)}"
        for describe in (BehaviorSpec.describe_observations, BehaviorSpec.describe_actions)
        if describe(spec) != describe(old)
    ]
    alignment, helps = align(checkpoint, name, spec, changed_entries, lambda: game), True
    if is_alone and (before := checkpoint.state.get("profile")):
        steps = min(max(math.ceil(1.1 * before["length"]), FEWEST_GAME_STEPS), MOST_GAME_STEPS)
        chunk, played = game.play(name, fitted_actor(checkpoint, spec, alignment), steps, episodes=1)
        now = reward_profile(Outcomes(columns := chunk.columns), [episode.total for episode in played])
        for index, sensor in enumerate(spec.observations if old.fits(spec) else ()):
            moved = start_changes(before["starts"][index], columns[observation_column(index)][columns["step"] == 0])
            if moved.any():
                changes.append(f"episodes start otherwise in {list_entries(moved)} of sensor '{sensor.name}'")
        if paid := reward_change(before, now):
            changes.append(f"its rewards have changed: {paid}")
            _, at_random = game.play(name, RandomBackend(spec), steps)
            lead = Scores(*now["scores"]).compare(Scores.of(episode.total for episode in at_random))
            helps = lead.exceeds(LIKELY) or math.isinf(lead.error)
    log.info(f"{name}: {'; '.join(changes) or 'its observations, actions and rewards look as they did'}.")
    if not helps:
        log.warning(
            f"{name}: what it has learned is no better than chance now, and would hold it back. It starts afresh."
        )
    return Trial(alignment, not changes, helps)
