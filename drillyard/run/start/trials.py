"""Plays a saved policy before training, to find what has been edited in its game and whether it is still of use.

The game does not say where observations were added or removed, and weights that are shifted by one entry are worse than
none. How episodes start rules most places out, and the old policy is played under each that is left.
"""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from drillyard.acting.actor_backend import ActorBackend
from drillyard.acting.collector import Collector
from drillyard.acting.episodes import Episode
from drillyard.acting.play import Playout
from drillyard.acting.policy import Backend, Policy, RandomBackend
from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.checkpoints.transfer import Alignment, frames
from drillyard.diagnosis.profile import reward_change, reward_profile, start_changes, start_distance, start_moments
from drillyard.diagnosis.record import Outcomes, list_entries
from drillyard.envs.pool import EnvPool, StepResult
from drillyard.errors import InputError
from drillyard.experience.chunk import Chunk, observation_column
from drillyard.metrics.score_curve import Period
from drillyard.metrics.scores import LIKELY, Scores
from drillyard.networks.actor import Actor
from drillyard.run.context import TrialOutcome
from drillyard.run.interrupts import Interrupts
from drillyard.run.start.plan import fitted_actor
from drillyard.specs import TERMINATED, BehaviorSpec, Steps, Team, find_sensor

log = logging.getLogger(__name__)

FEWEST_GAME_STEPS, MOST_GAME_STEPS = 100, 3000
_FEWEST_AGENT_STEPS, _FEWEST_STARTS = 400, 30
_PROGRESS_SECONDS = 5.0
_STOPPED = "The game was stopped while the old policy was being tried in it."

_MOST_CANDIDATES = 9  # Played in one round. With more, evenly spaced ones are played, and then those near the best.
_FINAL_TRIALS = 6  # New plays, in which a rare kind of edit must outscore a common one.

_CLEAR_DISTANCE = 0.9  # A candidate is dropped if about one more entry starts with other values than before.
_SMALL_LOSS = 0.05

Score = Callable[[Alignment], float]


class TrialPlayer:
    """Plays a behavior's first team from the start of its episodes. Others stand still, and no statistic counts it."""

    def __init__(self, pool: EnvPool, interrupts: Interrupts) -> None:
        self._pool, self._interrupts = pool, interrupts
        self._rng = np.random.default_rng(0)
        self._steps = 0
        self._progress_at = time.monotonic() + _PROGRESS_SECONDS

    def play(
        self, behavior: str, actor: Actor | Backend, game_steps: int = FEWEST_GAME_STEPS, episodes: int = 0
    ) -> tuple[Chunk, list[Episode]]:
        """For so many steps, and then until so many episodes have been scored, if that is soon."""
        collector = Collector(Policy(actor if isinstance(actor, Backend) else ActorBackend(actor), self._rng), 0)

        def collector_for(team: Team, _: StepResult) -> Collector | None:
            return collector if team.behavior == behavior and not playout.collectors else None

        playout, scored = Playout(self._pool, collector_for), []
        for _ in self._reports(playout):
            scored = next(iter(playout.episodes.values()), [])
            has_episodes = len(scored) >= episodes or collector.time > MOST_GAME_STEPS
            if has_episodes and collector.time >= game_steps and collector.transitions >= _FEWEST_AGENT_STEPS:
                break
        return collector.flush(), scored

    def starts(self, behavior: str) -> list[np.ndarray]:
        """By sensor, the first observations of some episodes. None of them is played."""
        found: list[Steps] = []
        while sum(map(len, found)) < _FEWEST_STARTS:
            reports = self._reports(Playout(self._pool, lambda *_: None))
            own = (steps for report in reports for team, steps in report.steps.items() if team.behavior == behavior)
            found.append(next(steps.take(slice(steps.ended, None)) for steps in own if len(steps) > steps.ended))
        return Steps.join(found).observations

    def _reports(self, playout: Playout) -> Iterator[StepResult]:
        self._pool.restart()
        for report, _ in playout.rounds(_STOPPED, self._heed):
            self._steps += 1
            yield report

    def _heed(self) -> None:
        if self._interrupts.requested:
            raise KeyboardInterrupt
        if time.monotonic() >= self._progress_at:
            self._progress_at = time.monotonic() + _PROGRESS_SECONDS
            log.info(f"Trying the saved policy in this game: {self._steps:,} steps so far. Training follows.")


def try_checkpoint(
    checkpoint: Checkpoint,
    delivered: Checkpoint,
    spec: BehaviorSpec,
    changed_entries: dict[str, list[int]],
    game: TrialPlayer,
    is_alone: bool,
) -> TrialOutcome:
    """Other teams stand still in a trial, so only a behavior that `is_alone` can be held to its old score.

    A resume would go on from `checkpoint`, and a new take would start from `delivered`.
    """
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
            if delivered.step != checkpoint.step:
                _, played = game.play(name, fitted_actor(delivered, spec, alignment), steps)
            lead = Period.of(played).compare(Period.of(at_random), "reward")
            helps = lead.exceeds(LIKELY) or math.isinf(lead.error)
    log.info(f"{name}: {'; '.join(changes) or 'its observations, actions and rewards look as they did'}.")
    if not helps:
        log.warning(
            f"{name}: what it has learned is no better than chance now, and would hold it back. It starts afresh."
        )
    return TrialOutcome(alignment, not changes, helps)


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
    """It searches near the best so far, so neighbours in `candidates` must score alike."""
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
