"""Self-play: each behavior's past selves, which team learns, who the others play as, and how the games went."""

import copy
import logging
import math
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from drillyard.acting.actor_backend import ActorBackend
from drillyard.acting.collector import Progress
from drillyard.acting.policy import Policy
from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.checkpoints.migrations import digest
from drillyard.config.behavior import SelfPlaySettings
from drillyard.metrics.ratings import Opponent
from drillyard.metrics.statistics import ELO
from drillyard.run.hooks import Hook, Scored, SummaryDue
from drillyard.run.source import NewTeam
from drillyard.run.trainer import Trainer
from drillyard.specs import Aggregation, Team

log = logging.getLogger(__name__)

_STEPS_TO_APPEAR = 1000  # After a resume the learning team may report last, as the second player of a board game does.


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
        """Who that version of `policy` was. A worker may report steps from before the last draws."""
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


class League(Hook):
    """Concerns only behaviors with `self_play`. The others learn from all their teams, all the time."""

    def __init__(self, session: Any) -> None:
        super().__init__(session)
        state = self.context.start.run_state.get("league", {})
        self.pools: dict[str, OpponentPool] = {}  # By behavior.
        self._learning_team: int | None = state.get("learning_team")
        self._steps_in_turn: dict[str, int] = dict(state.get("steps_in_turn", {}))
        self._members: dict[Team, Trainer] = {}
        self._faced: dict[tuple[int, str], OpponentLog] = {}  # By worker and behavior.
        self._has_warned = False
        self._opponents_steps = 0

    def on_trainer(self, trainer: Trainer) -> None:
        if trainer.settings.self_play:
            self.pools[trainer.name] = pool = OpponentPool(trainer.settings.self_play, trainer.policy, trainer.step)
            if trainer.resumed and (saved := trainer.resumed.state.get("self_play")):
                pool.load_state_dict(saved, trainer.resumed.snapshots)

    def on_revised(self, trainer: Trainer) -> None:
        if not trainer.settings.self_play:
            return
        earlier = self.pools.get(trainer.name)
        if earlier and earlier.fits(trainer.policy):
            return
        self.pools[trainer.name] = pool = OpponentPool(trainer.settings.self_play, trainer.policy, trainer.step)
        if earlier:
            pool.learner.rating = earlier.learner.rating
        self._faced.clear()
        for number in trainer.teams:
            self._join(Team(trainer.name, number))

    def on_event(self, event: Any) -> None:
        if isinstance(event, Progress) and event.team in self._members:
            self._count(event, self._members[event.team], self.pools[event.team.behavior])
        elif isinstance(event, Scored) and event.trainer.name in self.pools:
            self._rate(event, self.pools[event.trainer.name])
        elif isinstance(event, NewTeam) and event.team.behavior in self.pools:
            self._join(event.team)
        elif isinstance(event, SummaryDue):
            self._warn_if_alone()

    def after_send(self) -> None:
        if not self._members or (team := self._next_team()) is None:
            return
        self._steps_in_turn.clear()
        self._faced.clear()
        for behavior in dict.fromkeys(member.behavior for member in self._members):
            self.pools[behavior].draw()
        log.info(f"Self-play: team {team} learns now.")
        self._set_sides(team)

    def on_checkpoint(self, trainer: Trainer, checkpoint: Checkpoint) -> None:
        state = {"learning_team": self._learning_team, "steps_in_turn": dict(self._steps_in_turn)}
        checkpoint.run_state["league"] = state
        if pool := self.pools.get(trainer.name):
            checkpoint.state["self_play"], checkpoint.snapshots = pool.state_dict(), pool.snapshots

    def _join(self, team: Team) -> None:
        self._members[team] = self.trainers[team.behavior]
        self.pools[team.behavior].begin()
        self._set_sides(team.number if self._learning_team is None else self._learning_team)

    def _set_sides(self, learning_team: int) -> None:
        self._learning_team = learning_team
        self.session.source.set_sides(learning_team, {name: pool.policy for name, pool in self.pools.items()})

    def _count(self, progress: Progress, trainer: Trainer, pool: OpponentPool) -> None:
        if not progress.is_learning:
            pool.count_playing(progress.transitions)
            self._opponents_steps += progress.transitions
        elif not trainer.is_done:
            pool.count_learning(progress.transitions)
            if progress.team.number == self._learning_team:  # A worker may report steps from before the change.
                self._steps_in_turn[trainer.name] = self._steps_in_turn.get(trainer.name, 0) + progress.transitions
                self._note_opponents(progress)

    def _next_team(self) -> int | None:
        """The team whose turn has come, if the learning team's is over."""
        learning = [trainer for team, trainer in self._members.items() if team.number == self._learning_team]
        if self._learning_team is None or (not learning and self._opponents_steps < _STEPS_TO_APPEAR):
            return None
        if not (all(trainer.is_done for trainer in learning) or any(map(self._has_had_its_turn, learning))):
            return None
        waiting = {team.number for team, trainer in self._members.items() if not trainer.is_done} - {
            self._learning_team
        }
        return min([number for number in waiting if number > self._learning_team] or waiting, default=None)

    def _has_had_its_turn(self, trainer: Trainer) -> bool:
        assert trainer.settings.self_play is not None
        return self._steps_in_turn.get(trainer.name, 0) >= trainer.settings.self_play.team_change

    def _note_opponents(self, progress: Progress) -> None:
        others = dict.fromkeys(team.behavior for team in self._members if team.number != progress.team.number)
        facing = {name: self.pools[name].played_as((progress.opponents or {}).get(name)) for name in others}
        self._faced.setdefault((progress.worker, progress.team.behavior), OpponentLog()).face(progress.time, facing)

    def _rate(self, scored: Scored, pool: OpponentPool) -> None:
        """The running Elo is only logged. The fitted ratings decide."""
        trainer, team = scored.trainer, scored.progress.team
        faced = self._faced.get((scored.progress.worker, trainer.name))
        games = [each for each in scored.episodes if not math.isnan(each.result)]
        if not (faced and games and team.number == self._learning_team):
            return
        met = [faced.shares(game.began, game.ended) for game in games]
        for game, shares in zip(games, met, strict=True):
            for _, opponent, share in shares:
                update_elo(pool.learner, opponent.snapshot, game.result, share)
        trainer.statistics.add(ELO, [pool.learner.rating], Aggregation.MOST_RECENT)
        if ratings := trainer.scores.curve.ratings:
            played: dict[Opponent, float] = defaultdict(float)
            for name, opponent, share in (each for shares in met for each in shares):
                played[Opponent(opponent.step, name == trainer.name)] += share
            ratings.add(scored.began, team.number, played, [game.result for game in games])

    def _warn_if_alone(self) -> None:
        numbers = {team.number for team in self._members}
        if self._has_warned or len(numbers) != 1:
            return
        self._has_warned = True
        if others := sorted(name for name, trainer in self.trainers.items() if trainer.teams.keys() - numbers):
            log.warning(
                "self_play is on for one team only, so no snapshot ever plays and Elo does not move. "
                f"Give self_play to {', '.join(map(repr, others))} too, or remove it."
            )
        else:
            log.warning(
                "self_play is on, but every agent is on one team, so there is no opponent. Give the sides different "
                "Team Ids in Behavior Parameters, or different teams under pettingzoo_settings."
            )
