"""A few numbers that a checkpoint keeps about its scene, by which a later run can tell what has been edited."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from drillyard.diagnosis.record import Outcomes, SceneRecord
from drillyard.metrics.scores import CLEAR, Scores

Profile = dict[str, Any]
_LATEST_EPISODES, _FEWEST_STARTS = 30, 8
_REWARD_QUANTILES = (0, 0.05, 0.5, 0.95, 1)


def profile_of(record: SceneRecord, totals: Sequence[float]) -> Profile:
    """How episodes start does not depend on the policy, so it tells a sensor's entries apart however they are moved."""
    first = record.first.columns
    starts = first["seen"][first["step"] == 0]
    by_sensor = [start_moments(values) if sensor.is_vector else [] for sensor, values in record.by_sensor(starts)]
    return {"starts": by_sensor, **reward_profile(record.latest, totals)}


def start_moments(values: np.ndarray) -> list[list[float]]:
    """Of each entry: the mean, the deviation, and the share of the starts that have its median."""
    if len(values) < _FEWEST_STARTS:
        return []
    at_median = values == np.quantile(values, 0.5, 0, method="lower")
    return [values.mean(0).tolist(), values.std(0).tolist(), at_median.mean(0).tolist()]


def start_changes(old: Sequence[Sequence[float]], values: np.ndarray) -> np.ndarray:
    """Which entries clearly start otherwise than they did: elsewhere, or now fixed, or no longer so."""
    if not old or not (new := start_moments(values)):
        return np.zeros(0, bool)
    (mean, std, share), (old_mean, old_std, old_share) = np.array(new), np.array(old)
    margin = np.maximum(std, old_std) * max(1, 6 / np.sqrt(len(values))) + 1e-4 * np.abs(old_mean)
    changed: np.ndarray = (np.abs(mean - old_mean) > margin) | (np.abs(share - old_share) > 0.7)
    return changed


def reward_profile(outcomes: Outcomes, totals: Sequence[float]) -> Profile:
    """`totals` are of episodes in the order in which they began."""
    rewards = outcomes.rewards[outcomes.rows]
    return {
        "rewards": np.quantile(rewards, _REWARD_QUANTILES).tolist() if len(rewards) else [],
        "scores": list(Scores.of(totals[-_LATEST_EPISODES:])),
        "length": float(outcomes.episodes.lengths[-_LATEST_EPISODES:].max(initial=0)),
    }


def reward_change(before: Profile, now: Profile) -> str | None:
    """In words, if the same policy is clearly paid differently now."""
    old, new = Scores(*before["scores"]), Scores(*now["scores"])
    gain, error = new.compare(old)
    if abs(gain) > max(CLEAR * error, 0.2 * abs(old.mean)):
        return f"the policy scores {new.mean:.3g}, and scored {old.mean:.3g}"
    if before["rewards"] and now["rewards"]:
        (least, _, usual, _, most), (low, rarely_less, median, rarely_more, high) = before["rewards"], now["rewards"]
        if max(rarely_less - usual, usual - rarely_more) > 0.2 * abs(usual):  # It needs no episode to have ended.
            return f"a usual step is worth {median:.3g}, and was worth {usual:.3g}"
        if max(least - low, high - most) > 0.5 * (most - least):
            return f"a step is worth {low:.3g} to {high:.3g}, and was worth {least:.3g} to {most:.3g}"
    return None


def start_distance(old: Sequence[Sequence[float]], new: Sequence[Sequence[float]], pairs: np.ndarray) -> float:
    """Over `pairs` of a new entry and an old one: 0 for each that starts as it did, and up to 1 if it does not."""
    (mean, std), (old_mean, old_std) = np.array(new)[:2, pairs[:, 0]], np.array(old)[:2, pairs[:, 1]]
    scale = np.maximum(std, old_std) + 1e-4 * np.abs(old_mean) + 1e-12
    return float(np.minimum(np.square((mean - old_mean) / scale) + np.square((std - old_std) / scale), 1).sum())
