"""One behavior's side of self-play: its past selves, the one that its opponents play now, and the ratings."""

import copy
import logging
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from drillyard.acting.actor_backend import ActorBackend
from drillyard.acting.policy import Policy
from drillyard.checkpoints.migrations import digest
from drillyard.config.behavior import SelfPlaySettings

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Snapshot:
    rating: float
    weights: dict[str, Tensor] | None = None  # None for the learning policy itself.
    name: str = ""  # Of the weights.
    step: int = 0  # At which they were taken.


class Played(NamedTuple):
    snapshot: Snapshot
    step: int  # That of the weights. The learner's go on changing after it has been drawn.


def update_elo(learner: Snapshot, opponent: Snapshot, result: float, share: float) -> None:
    """`result` is 1, 0.5 or 0. K is 1, as in ML-Agents, since a run plays very many games."""
    change = share * (result - 1 / (1 + 10 ** ((opponent.rating - learner.rating) / 400)))
    learner.rating += change
    opponent.rating -= change


class OpponentPool:
    def __init__(self, settings: SelfPlaySettings, learning: Policy, step: int) -> None:
        self._settings = settings
        self._learning = learning
        self._rng = learning.rng
        self.learner = Snapshot(settings.initial_elo, step=step)
        self.pool: deque[Snapshot] = deque(maxlen=settings.window)
        self.playing = self.learner
        self._played: deque[Played] = deque(maxlen=32)
        # What this behavior's agents act with while their team is not learning.
        self.policy = Policy(ActorBackend(copy.deepcopy(learning.backend.actor)), learning.rng, learning.deterministic)
        self._steps_since_snapshot = self._steps_since_draw = 0

    def fits(self, learning: Policy) -> bool:
        """Whether its snapshots are of that policy's network."""
        own, other = self.policy.backend, learning.backend
        return (own.actor.kind, own.memory_size) == (other.actor.kind, other.memory_size)

    def count_learning(self, steps: int) -> None:
        self.learner.step += steps
        self._steps_since_snapshot += steps
        if self._steps_since_snapshot >= self._settings.save_steps:
            self._steps_since_snapshot %= self._settings.save_steps
            self._take_snapshot()

    def count_playing(self, steps: int) -> None:
        self._steps_since_draw += steps
        if self._steps_since_draw >= self._settings.swap_steps:
            self._steps_since_draw %= self._settings.swap_steps
            self.draw()

    def begin(self) -> None:
        """Called once the learning policy has its starting weights."""
        if not self.pool:
            self._take_snapshot()
            self.draw()

    def draw(self) -> None:
        is_latest = self._rng.random() < self._settings.play_against_latest_model_ratio
        self._load(self.learner if is_latest else self.pool[self._rng.integers(len(self.pool))])

    @property
    def snapshots(self) -> dict[str, dict[str, Tensor]]:
        return {each.name: each.weights for each in (*self.pool, self.playing) if each.weights}

    def state_dict(self) -> dict[str, Any]:
        """Names the weights, which are in `snapshots`."""
        known = [self.learner, *self.pool]
        # A snapshot that has left the pool may still be playing.
        playing, *pool = (
            {"rating": each.rating, "name": each.name, "step": each.step} for each in (self.playing, *self.pool)
        )
        return {
            "rating": self.learner.rating,
            "pool": pool,
            "playing": known.index(self.playing) if self.playing in known else playing,
            "counters": [self._steps_since_snapshot, self._steps_since_draw],
        }

    def load_state_dict(self, state: Mapping[str, Any], snapshots: Mapping[str, dict[str, Tensor]]) -> None:
        def restored(saved: Mapping[str, Any]) -> Snapshot:
            return Snapshot(weights=snapshots[saved["name"]], **saved) if saved["name"] in snapshots else self.learner

        self.learner.rating = state["rating"]
        if "pool" not in state:  # ML-Agents saves only the rating.
            return
        self._steps_since_snapshot, self._steps_since_draw = state["counters"]
        known = [self.learner, *map(restored, state["pool"])]
        self.pool.extend(each for each in known if each.weights)
        if lost := known.count(self.learner) - 1:
            log.warning(f"{lost} of the checkpoint's opponents have been pruned or damaged since. It plays the others.")
        playing = state["playing"]
        self._load(known[playing] if isinstance(playing, int) else restored(playing))

    def _take_snapshot(self) -> None:
        weights = self._learning.backend.weights()
        self.pool.append(Snapshot(self.learner.rating, weights, digest(weights), self.learner.step))

    def _load(self, snapshot: Snapshot) -> None:
        self.playing = snapshot
        self.policy.backend.set_weights(snapshot.weights or self._learning.backend.weights())
        self.policy.version += 1
        self._played.append(Played(snapshot, snapshot.step))

    def played_as(self, version: int | None) -> Played:
        """Who that version of `policy` was. A worker's news may be from before the last draws."""
        age = 0 if version is None else self.policy.version - version
        return self._played[-1 - min(age, len(self._played) - 1)]


class OpponentLog:
    """Whom the learning team has faced. Opponents change in mid-game, so each counts for the share that it played."""

    def __init__(self) -> None:
        self._faced: deque[tuple[int, dict[str, Played]]] = deque(maxlen=256)  # From which time, and whom, by behavior.

    def face(self, time: int, opponents: dict[str, Played]) -> None:
        if not self._faced or self._faced[-1][1] != opponents:
            self._faced.append((time if self._faced else -1, opponents))

    def shares(self, began: int, ended: int) -> list[tuple[str, Played, float]]:
        """Of one game: each behavior, who played for it, and a share. The shares add up to 1."""
        found, until = [], ended
        for time, opponents in reversed(self._faced):
            if (duration := until - max(time, began)) > 0:
                found += [(name, each, duration / (ended - began) / len(opponents)) for name, each in opponents.items()]
                until -= duration
            if time <= began:
                break
        return found
