"""The opponents that one behavior can field in self-play: its snapshots, cheap tricks and the user's models."""

import logging
import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from drillyard.acting.actor_backend import ActorBackend
from drillyard.acting.collector import Seat
from drillyard.acting.policy import Backend, Policy
from drillyard.acting.teams import Lineup
from drillyard.acting.tricks import openings_for, tricks_for
from drillyard.auto.rules import TELLING_LENGTH
from drillyard.checkpoints.migrations import digest
from drillyard.config.behavior import SelfPlaySettings

log = logging.getLogger(__name__)

_PRIOR_GAMES, _LEAST_WEIGHT = 4, 0.005
_START_WEIGHT = 0.25  # More for the first snapshot, which shows whether anything has been learned.
_LEAST_MODELS_WEIGHT = 0.25  # The user has asked for these, so they are met also once they are beaten.
_WANTED_MARGIN = 0.25
_FORGETTING = 3  # A game counts for (its step / the present step) to this power.


@dataclass(eq=False)
class Player:
    name: str
    rating: float  # The running Elo.
    step: int | None = None  # Of a snapshot: when it was taken.
    weights: dict[str, Tensor] | None = None
    backend: Backend | None = None  # A snapshot gets one when it is first drawn.
    games: float = 0.0  # Its recent ones against the learner,
    lead: float = 0.0  # and its wins less losses in those, with any margin that the learner should have had.

    def count(self, lead: float, length: int) -> None:
        """In a long game a trick gives itself away, and can be punished at no cost. A tie is then too little."""
        margin = _WANTED_MARGIN * min(length / TELLING_LENGTH, 1) if self.step is None else 0
        self.games, self.lead = self.games + 1, self.lead + lead + margin

    @property
    def priority(self) -> float:
        """The square of the chance that it still wins. Beaten opponents are many, and would pull it from sound play."""
        return _LEAST_WEIGHT + (math.erfc(-self.lead / math.sqrt(2 * (self.games + _PRIOR_GAMES))) / 2) ** 2


def update_elo(learner: Player, opponent: Player, result: float) -> None:
    """`result` is 1, 0.5 or 0. K is 1, as in ML-Agents, since a run plays very many games."""
    change = result - 1 / (1 + 10 ** ((opponent.rating - learner.rating) / 400))
    learner.rating += change
    opponent.rating -= change


class OpponentPool:
    def __init__(self, settings: SelfPlaySettings, learning: Policy, step: int, models: Mapping[str, Backend]) -> None:
        self.settings, self._learning, self.step = settings, learning, step
        self._actor = deepcopy(learning.backend.actor).cpu()
        self.learner = Player("", settings.initial_elo)
        self.snapshots: list[Player] = []
        spec = learning.backend.spec
        tricks = tricks_for(spec) + openings_for(spec) if settings.tricks else []
        self._tricks = [Player(trick.name, settings.initial_elo, backend=trick) for trick in tricks]
        self._models = [Player(name, settings.initial_elo, backend=backend) for name, backend in models.items()]
        self._steps_since_snapshot = self._steps_since_draw = 0
        self._drawn_at = step

    @property
    def players(self) -> list[Player]:
        return [*self.snapshots, *self._tricks, *self._models]

    def fits(self, learning: Policy) -> bool:
        """Whether its snapshots are of that policy's network."""
        return (self._actor.kind, self._actor.memory_size) == (
            learning.backend.actor.kind,
            learning.backend.memory_size,
        )

    def count_learning(self, steps: int) -> None:
        self.step += steps
        self._steps_since_snapshot += steps
        if self._steps_since_snapshot >= self.settings.save_steps:
            self._steps_since_snapshot %= self.settings.save_steps
            self._take_snapshot()

    def count_playing(self, steps: int) -> bool:
        """Of the teams that are not the learning one. Says whether a new opponent is due."""
        due, self._steps_since_draw = divmod(self._steps_since_draw + steps, self.settings.swap_steps)
        return due > 0

    def draw(self, against: int) -> Lineup:
        """First a kind of opponent, by its most dangerous one, so that the many tricks do not crowd out the rest."""
        if not self.snapshots:  # Only by now does the learning policy have its starting weights.
            self._take_snapshot()
        kept, self._drawn_at = (self._drawn_at / max(self.step, 1)) ** _FORGETTING, self.step
        for each in self.players:
            each.games, each.lead = kept * each.games, kept * each.lead
        kinds = [kind for kind in (self.snapshots, self._tricks, self._models) if kind]
        least = [_LEAST_MODELS_WEIGHT * (kind is self._models) for kind in kinds]
        priorities = [[e.priority + _START_WEIGHT * (e is self.snapshots[0]) for e in kind] for kind in kinds]
        chosen = self._pick([max(low, *own) for low, own in zip(least, priorities, strict=True)])
        player = kinds[chosen][self._pick(priorities[chosen])]
        if player.backend is None:
            player.backend = ActorBackend(deepcopy(self._actor))
            player.backend.set_weights(player.weights or {})
        share = 1 - self.settings.play_against_latest_model_ratio
        seat = Seat(against, player.name, player.step)
        return Lineup(seat, player.backend, share, self.settings.both_sides, self._learning.deterministic)

    def find(self, seat: Seat) -> Player:
        """A snapshot may have left the pool while its last games were played."""
        known = (each for each in (self.learner, *self.players) if (each.name, each.step) == seat[1:])
        return next(known, None) or Player(seat.name, self.learner.rating)

    def state_dict(self) -> dict[str, Any]:
        """It names the snapshots' weights, and does not hold them."""
        saved = [{key: getattr(e, key) for key in ("name", "rating", "step", "games", "lead")} for e in self.players]
        pool, others = saved[: len(self.snapshots)], saved[len(self.snapshots) :]
        counters = [self._steps_since_snapshot, self._steps_since_draw]
        models = [each.name for each in self._models]
        return {"rating": self.learner.rating, "pool": pool, "others": others, "models": models, "counters": counters}

    def load_state_dict(self, state: Mapping[str, Any], weights: Mapping[str, dict[str, Tensor]]) -> None:
        self.learner.rating = state["rating"]
        if "pool" not in state:  # ML-Agents saves only the rating.
            return
        self._steps_since_snapshot, self._steps_since_draw = state["counters"]
        self.snapshots = [Player(weights=weights[e["name"]], **e) for e in state["pool"] if e["name"] in weights]
        if lost := len(state["pool"]) - len(self.snapshots):
            log.warning(f"{lost} of the checkpoint's opponents have been pruned or damaged since. It plays the others.")
        others = {each["name"]: each for each in state["others"]}
        if left_out := [name for name in state["models"] if name not in (each.name for each in self._models)]:
            log.warning(f"It no longer meets {', '.join(left_out)}. To go on doing so, give --opponent again.")
        for each in (*self._tricks, *self._models):
            vars(each).update(others.get(each.name, {}))

    def _pick(self, priorities: Sequence[float]) -> int:
        chances = np.array(priorities) / sum(priorities) if self.settings.prioritized else None
        return int(self._learning.rng.choice(len(priorities), p=chances))

    def _take_snapshot(self) -> None:
        weights = self._learning.backend.weights()
        self.snapshots.append(Player(digest(weights), self.learner.rating, self.step, weights))
        while len(self.snapshots) > self.settings.window:
            # On the scale of roots, since play changes fastest early on. The first and the latest stay.
            roots = np.sqrt([each.step or 0 for each in self.snapshots])
            is_thinned = self.settings.whole_run and len(roots) > 2
            del self.snapshots[1 + int((roots[2:] - roots[:-2]).argmin()) if is_thinned else 0]
