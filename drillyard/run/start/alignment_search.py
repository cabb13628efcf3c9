"""Finds where a scene's observations were added or removed.

The game does not say, and weights that are shifted by one entry are worse than none. How episodes start rules most
places out, and the old policy is played under each that is left.
"""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from drillyard.checkpoints.alignment import Alignment, frames
from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.diagnosis.profile import start_distance, start_moments
from drillyard.errors import InputError
from drillyard.metrics.scores import LIKELY, Scores
from drillyard.run.start.plan import fitted_actor
from drillyard.run.start.trial_player import TrialPlayer
from drillyard.specs import TERMINATED, BehaviorSpec, find_sensor

log = logging.getLogger(__name__)

_MOST_CANDIDATES = 9  # At a time. Among more, the search narrows down on the best of so many.
_FINAL_TRIALS = 6  # Fresh ones, in which another edit must beat a likelier one.

_CLEAR_DISTANCE = 0.9  # Nearly a whole entry that starts otherwise.
_SMALL_LOSS = 0.05

Score = Callable[[Alignment], float]


def align(
    checkpoint: Checkpoint,
    behavior: str,
    spec: BehaviorSpec,
    given: Mapping[str, Sequence[int]],
    game: Callable[[], TrialPlayer],
) -> Alignment:
    """`given` is `changed_entries`. The game is played only if that, with the names and shapes, leaves a doubt."""
    old, new = checkpoint.spec.observations, spec.observations

    def score(alignment: Alignment) -> float:
        chunk, _ = game().play(behavior, fitted_actor(checkpoint, spec, alignment))
        rewards, shared, endings = (
            chunk.columns[name][chunk.transitions] for name in ("reward", "group_reward", "ending")
        )
        episodes = 1 + (endings == TERMINATED).sum()  # As if there were no time limit.
        return float((rewards + shared).sum() / episodes)

    def scores_as_before(alignment: Alignment) -> bool:
        if "profile" not in checkpoint.state:
            return False
        before = Scores(*checkpoint.state["profile"]["scores"])
        _, played = game().play(behavior, fitted_actor(checkpoint, spec, alignment))
        gain, error = Scores.of(episode.total for episode in played).compare(before)
        return gain - error > -_SMALL_LOSS * abs(before.mean)

    best = Alignment(gaps={find_sensor(new, name, "changed_entries"): gap for name, gap in given.items()})
    if (other := replace(best, from_end=True)).sensors(old, new) != best.sensors(old, new):
        best = _likeliest([best, other], score)
    for index, longer, count in _resized(best, checkpoint.spec, spec):
        if index in best.gaps:
            if not len(set(best.gaps[index]) & set(range(longer))) == len(best.gaps[index]) == count:
                raise InputError(
                    f"Sensor '{new[index].name}' has gained or lost {count} entries, so changed_entries must list "
                    f"{count} positions below {longer} for it, not {list(best.gaps[index])}."
                )
        elif count:
            candidates = _gaps(best, index, longer, count)
            old_index = best.sensors(old, new)[index]
            if starts := checkpoint.state.get("profile", {}).get("starts", [None] * len(old))[old_index]:
                now = start_moments(game().starts(behavior)[index])
                pairs = (
                    np.array(each.entries(index, old[old_index], new[index])).reshape(-1, 2) for each in candidates
                )
                distances = [start_distance(starts, now, each) for each in pairs]
                candidates = [
                    c for c, d in zip(candidates, distances, strict=True) if d < min(distances) + _CLEAR_DISTANCE
                ]
            best = _find_gap(candidates, index, longer, score, scores_as_before)
            log.info(
                f"In sensor '{new[index].name}', values {best.gaps[index]}, counted from 0, were added or removed. "
                "If they are others, list them under changed_entries."
            )
    return best


def _resized(alignment: Alignment, old: BehaviorSpec, new: BehaviorSpec) -> Iterator[tuple[int, int, int]]:
    """For each vector that both have: its position, the longer of its two frames, and their difference."""
    for index, old_index in sorted(alignment.sensors(old.observations, new.observations).items()):
        if new.observations[index].is_vector:
            (_, before), (_, after) = frames(old.observations[old_index], new.observations[index])
            yield index, max(before, after), abs(after - before)


def _gaps(known: Alignment, index: int, size: int, count: int) -> list[Alignment]:
    """Each place for `count` of a vector's `size` entries: side by side anywhere, and then at both ends."""
    gaps = (sorted((start + each) % size for each in range(count)) for start in range(size))
    return [replace(known, gaps={**known.gaps, index: gap}) for gap in gaps]


def _find_gap(
    candidates: Sequence[Alignment], index: int, size: int, score: Score, is_good: Callable[[Alignment], bool]
) -> Alignment:
    """Most edits add to the end of a vector, and most others to its front."""
    if len(candidates) == 1:
        return candidates[0]
    log.info("A sensor has another size. Playing the old policy to find what changed.")
    inside = [each for each in candidates if np.ptp(each.gaps[index]) < len(each.gaps[index])]
    wrapped = [each for each in candidates if each not in inside]
    usual = [each for end in (size - 1, 0) for each in inside if end in each.gaps[index]]
    if found := next(filter(is_good, usual), None):
        return found
    return _likeliest([*usual, *(_best_of(own, score) for own in (inside, wrapped) if own)], score)


def _best_of(candidates: Sequence[Alignment], score: Score) -> Alignment:
    """Neighbours in `candidates` must be alike."""
    low, high = 0, len(candidates) - 1
    while low < high:
        spaced = np.unique(np.linspace(low, high, _MOST_CANDIDATES).round().astype(int)).tolist()
        scores: dict[int, list[float]] = {position: [] for position in spaced}
        for trials in (1, 1, 2, 4):  # Successive halving.
            for position in scores if len(scores) > 1 else ():
                scores[position] += [score(candidates[position]) for _ in range(trials)]
            ranked = sorted(scores, key=lambda position: (fmean(scores[position]), position), reverse=True)
            scores = {position: scores[position] for position in ranked[: math.ceil(len(ranked) / 2)]}
        if len(spaced) > high - low:
            return candidates[ranked[0]]
        place = spaced.index(ranked[0])
        low, high = spaced[max(place - 1, 0)], spaced[min(place + 1, len(spaced) - 1)]
    return candidates[low]


def _likeliest(candidates: Sequence[Alignment], score: Score) -> Alignment:
    """They come in the order of how common the edit is. A later one wins only by a clear lead."""
    distinct = [each for position, each in enumerate(candidates) if each not in candidates[:position]]
    scores = [Scores.of(score(each) for _ in range(_FINAL_TRIALS)) for each in distinct]
    best = 0
    for position, own in enumerate(scores):
        if own.compare(scores[best]).exceeds(LIKELY):
            best = position
    return distinct[best]
