"""Finds where a scene's observations were added or removed, by playing the old policy under each possibility.

The game does not say, and weights that are shifted by one entry are worse than none.
"""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean, variance

import numpy as np

from drillyard.checkpoints.alignment import Alignment, frames
from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.checkpoints.transfer import transfer
from drillyard.errors import InputError
from drillyard.networks.actor import Actor
from drillyard.run.start.previews import Play
from drillyard.specs import TERMINATED, BehaviorSpec, find_sensor

log = logging.getLogger(__name__)

_MOST_CANDIDATES = 9  # At a time. Among more, the search narrows down on the best of so many.
_FINAL_TRIALS, _CLEAR_LEAD = 6, 3.0  # To beat a likelier edit takes a lead of so many standard errors, in fresh trials.

Score = Callable[[Alignment], float]


def align(checkpoint: Checkpoint, spec: BehaviorSpec, given: Mapping[str, Sequence[int]], play: Play) -> Alignment:
    """`given` is `changed_entries`. The game is played only if that, with the names and shapes, leaves a doubt."""
    old, new = checkpoint.spec.observations, spec.observations

    def score(alignment: Alignment) -> float:
        actor = Actor(spec, checkpoint.settings.network_settings, checkpoint.settings.hyperparameters.policy_kind)
        tensors = transfer(checkpoint, actor, actor.state_dict(prefix="actor."), alignment).tensors
        actor.load_state_dict({name.removeprefix("actor."): tensor for name, tensor in tensors.items()})
        chunk = play(actor)
        rewards, shared, endings = (
            chunk.columns[name][chunk.transitions] for name in ("reward", "group_reward", "ending")
        )
        episodes = 1 + (endings == TERMINATED).sum()  # As if there were no time limit.
        return float((rewards + shared).sum() / episodes)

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
            log.info(f"Sensor '{new[index].name}' has another size. Playing the old policy to find what changed.")
            best = _find_gap(best, index, longer, count, score)
            log.info(
                f"Taking its entries {best.gaps[index]}, counted from 0, as those that were added or removed. "
                "If they are others, list them under changed_entries."
            )
    return best


def _resized(alignment: Alignment, old: BehaviorSpec, new: BehaviorSpec) -> Iterator[tuple[int, int, int]]:
    """For each vector that both have: its position, the longer of its two frames, and their difference."""
    for index, old_index in sorted(alignment.sensors(old.observations, new.observations).items()):
        if new.observations[index].is_vector:
            (_, before), (_, after) = frames(old.observations[old_index], new.observations[index])
            yield index, max(before, after), abs(after - before)


def _find_gap(known: Alignment, index: int, size: int, count: int, score: Score) -> Alignment:
    """Where `count` of a vector's `size` entries lie: last, first, side by side anywhere, or at both ends."""

    def starting_at(start: int) -> Alignment:
        return replace(known, gaps={**known.gaps, index: sorted((start + each) % size for each in range(count))})

    last = size - count
    inside, wrapped = range(last + 1), range(last + 1, size)
    found = [_best_of(list(map(starting_at, starts)), score) for starts in (inside, wrapped) if starts]
    return _likeliest([starting_at(last), starting_at(0), *found], score)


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
    scores = [[score(each) for _ in range(_FINAL_TRIALS)] for each in distinct]
    best = 0
    for position, own in enumerate(scores):
        error = math.sqrt((variance(own) + variance(scores[best])) / _FINAL_TRIALS)
        if fmean(own) - fmean(scores[best]) > _CLEAR_LEAD * error:
            best = position
    return distinct[best]
