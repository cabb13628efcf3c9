"""The checks that any experience serves, whoever played it."""

from collections.abc import Iterator

from drillyard.config.behavior import BehaviorSettings
from drillyard.diagnosis.findings import Finding
from drillyard.diagnosis.observations import check_areas, check_sensors, check_starts, constant_entries
from drillyard.diagnosis.record import SceneRecord
from drillyard.diagnosis.rewards import check_endings, check_quitting, check_rarity, check_stalling
from drillyard.metrics.scores import Scores

FEWEST_STEPS = 2000  # Before this, nothing is surprising yet.
_HUGE_REWARD = 100.0


def check_scene(record: SceneRecord, settings: BehaviorSettings, has_opponents: bool) -> Iterator[Finding]:
    """Opponents make episodes differ that start alike, and a game may well pay for a draw more than for a quick win."""
    yield from check_endings(record)
    yield from check_sensors(record, settings)
    if not has_opponents:
        yield from check_areas(record)
        yield from check_starts(record)
        yield from check_quitting(record.first)
        yield from check_stalling(record)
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
    """For a behavior that has had its chance to learn, and whose score has not clearly risen."""
    if rare := list(check_rarity(record)):
        yield from rare
    elif before.episodes and after.episodes:
        yield Finding(
            "not_learning",
            "fault" if after.episodes >= 20 else "note",
            f"After {record.steps:,} steps it scores {after.mean:.3g}, and {baseline} {before.mean:.3g}. Most often "
            f"the agent cannot see what decides its reward.{constant_entries(record)}",
            "observations",
            "Observe the goal and the agent's own speed, and check that the reward is given for what you meant.",
        )
