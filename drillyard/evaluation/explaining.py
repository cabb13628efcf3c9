"""`eval --explain`: how a policy's failures differ from its successes, and which observations it relies on."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from drillyard.acting.episodes import Episode
from drillyard.acting.policy import Policy
from drillyard.evaluation.play_log import PlayLog
from drillyard.evaluation.results import ObservationLoss, Split
from drillyard.experience.chunk import Columns
from drillyard.metrics.scores import Scores
from drillyard.specs import ObservationSpec, Stat

log = logging.getLogger(__name__)

_MOST_GROUPS, _MOST_BANDS = 16, 4  # Of a sensor, and of a picture. Each costs a play.
_BEYOND_CHANCE = 3.0  # Standard errors. Among 16 useless entries, one passes it in one check of fifty.
_ENDINGS: dict[str, Callable[[Episode], float]] = {
    "Return": lambda episode: episode.total,
    "Decisions": lambda episode: episode.length,
    "Last reward": lambda episode: episode.last_reward,
    "Share cut off by the time limit": lambda episode: not episode.is_terminated,
}


def split_by_outcome(logs: Sequence[PlayLog], success_statistic: str | None) -> tuple[str, list[Split], list[Split]]:
    """What failure was judged by, how episodes ended, and the game's statistics.

    A statistic does not say whose it is. It counts where the episodes that end with it all fared alike, or where it
    came as often as the success statistic, and so in the same order.
    """
    ends = [each for own in logs for each in own.ends]
    episodes = [episode for ended, _ in ends for episode in ended]
    is_judged = any(not math.isnan(episode.success) for episode in episodes)
    middle = fmean(episode.total for episode in episodes) if episodes else 0.0
    endings: dict[str, list[tuple[bool, float]]] = defaultdict(list)
    statistics: dict[str, list[tuple[bool, float]]] = defaultdict(list)
    for ended, stats in ends:
        told = [stat.value > 0.5 for stat in stats if stat.is_success(success_statistic)]
        ended = sorted(ended, key=lambda episode: episode.total)
        if len(told) == len(ended):  # The successes are taken to be those with the highest returns.
            outcomes = sorted(told)
        else:
            outcomes = [episode.success > 0.5 if is_judged else episode.total >= middle for episode in ended]
        for name, measure in _ENDINGS.items():
            endings[name] += zip(outcomes, map(measure, ended), strict=True)
        for name, values in _by_name(stats, success_statistic).items():
            if len(values) == len(told):
                statistics[name] += zip(told, values, strict=True)
            elif len(set(outcomes)) == 1:
                statistics[name] += [(outcomes[0], value) for value in values]
    failed = sum(not outcome for outcome, _ in endings["Return"])
    counts = Split("Episodes seen", len(episodes) - failed, failed)
    return "success" if is_judged else "return", [counts, *_means(endings)], _means(dict(sorted(statistics.items())))


def _by_name(stats: Sequence[Stat], success_statistic: str | None) -> dict[str, list[float]]:
    values = defaultdict(list)
    for stat in stats:
        if math.isfinite(stat.value) and not stat.is_success(success_statistic):
            values[stat.key].append(stat.value)
    return values


def _means(figures: dict[str, list[tuple[bool, float]]]) -> list[Split]:
    def mean(pairs: list[tuple[bool, float]], wanted: bool) -> float | None:
        values = [value for outcome, value in pairs if outcome == wanted]
        return fmean(values) if values else None

    return [Split(name, mean(pairs, True), mean(pairs, False)) for name, pairs in figures.items()]


class ShuffledPolicy(Policy):
    """Sees one part of a sensor as it was at other moments, so that the values are real but tell it nothing."""

    def __init__(self, sensor: int, part: tuple[Any, ...], samples: np.ndarray, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._sensor, self._part, self._samples = sensor, part, samples
        self._draws = np.random.default_rng(0)  # Its own, so that the policy's noise stays that of the plain play.

    def decide(self, observations: Sequence[np.ndarray], *arguments: Any, **named: Any) -> Columns:
        seen = list(observations)
        seen[self._sensor] = own = seen[self._sensor].copy()
        own[self._part] = self._samples[self._draws.integers(len(self._samples), size=len(own))][self._part]
        return super().decide(seen, *arguments, **named)


def rank_observations(
    sensors: Sequence[ObservationSpec],
    logs: Sequence[PlayLog],
    plain: Scores,
    score: Callable[[Callable[..., Policy]], Scores],
) -> list[ObservationLoss]:
    """Permutation importance (Breiman 2001), by playing. `score` plays with the given kind of policy."""
    losses = []
    for index, sensor in enumerate(sensors):
        samples = np.array([seen[index] for own in logs for seen in own.samples])
        for unit, start, count, part in _groups(sensor):
            log.info(f"Shuffling {unit} {start}{f' to {start + count - 1}' * (count > 1)} of '{sensor.name}'.")
            lost = plain.compare(score(partial(ShuffledPolicy, index, part, samples)))
            losses.append(ObservationLoss(sensor.name, start, count, unit, *lost, lost.exceeds(_BEYOND_CHANCE)))
    return sorted(losses, key=lambda each: -each.loss)


def _groups(sensor: ObservationSpec) -> Iterator[tuple[str, int, int, tuple[Any, ...]]]:
    """Neighbours that are shuffled together: their unit, the first, how many, and where they lie in a batch."""
    if sensor.is_vector or sensor.is_entities:
        unit, axis, most = "entry" if sensor.is_vector else "feature", len(sensor.shape) - 1, _MOST_GROUPS
    elif sensor.shape[0] in (1, 3):
        unit, axis, most = "row", 1, _MOST_BANDS
    else:  # A grid, whose channels each stand for a kind of thing.
        unit, axis, most = "channel", 0, _MOST_GROUPS
    size = sensor.shape[axis]
    for start in range(0, size, count := max(math.ceil(size / most), 1)):
        yield unit, start, min(count, size - start), (*[slice(None)] * (axis + 1), slice(start, start + count))
