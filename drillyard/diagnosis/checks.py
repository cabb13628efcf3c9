"""The checks that any experience serves, whoever played it."""

from collections.abc import Iterator
from dataclasses import replace

from drillyard.config.behavior import BehaviorSettings
from drillyard.diagnosis import observations, rewards
from drillyard.diagnosis.findings import Finding
from drillyard.diagnosis.record import SceneRecord
from drillyard.metrics.scores import Scores

FEWEST_STEPS = 2000  # Fewer show too little of a scene to judge it.
_HUGE_REWARD = 100.0


def check_scene(record: SceneRecord, settings: BehaviorSettings, has_opponents: bool) -> Iterator[Finding]:
    """With opponents fewer checks apply: they vary episodes that start alike, and a draw may pay more than a win."""
    yield from rewards.check_late_rewards(record.first)
    yield from rewards.check_length(record)
    yield from rewards.check_endings(record)
    yield from observations.check_sensors(record, settings)
    if not has_opponents:
        yield from observations.check_areas(record)
    if not has_opponents and record.first.longest > 1:
        yield from observations.check_starts(record)
        yield from observations.check_goal(record)
        yield from rewards.check_quitting(record.first)
        yield from rewards.check_stalling(record)
    extrinsic, largest = settings.reward_signals.get("extrinsic"), abs(record.latest.rewards).max(initial=0)
    if extrinsic and extrinsic.reward_normalization == "none" and largest * abs(extrinsic.strength) > _HUGE_REWARD:
        yield Finding(
            "huge_reward",
            "note",
            f"A single step was worth {largest:,.0f}, and these settings learn best from rewards of about 1.",
            "rewards",
            "Scale them down, or set reward_normalization: return in the extrinsic signal.",
        )


def check_progress(
    record: SceneRecord, before: Scores, after: Scores, baseline: str, is_sure: bool = True
) -> Iterator[Finding]:
    """For a behavior whose score has not clearly risen. Without `is_sure` it may only be slow, so all are notes."""
    found = list(rewards.check_length(record, is_sure)) or list(rewards.check_rarity(record))
    if not found and before.episodes and after.episodes:
        evidence = f"After {record.steps:,} steps it scores {after.mean:.3g}, and {baseline} {before.mean:.3g}."
        cause = f" Most often the agent cannot see what decides its reward.{observations.constant_entries(record)}"
        evidence += cause if is_sure else ""
        fix = "Observe the goal and the agent's own speed, and check that the reward is given for what you meant."
        found = [Finding("not_learning", "fault" if after.episodes >= 20 else "note", evidence, "observations", fix)]
    advice = "It may only need more steps. `drillyard doctor` can tell more."
    yield from found if is_sure else (replace(each, severity="note", place=None, fix=advice) for each in found)
