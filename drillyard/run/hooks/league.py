"""Self-play across behaviors: which team learns, who the others play as, and how the games went."""

import logging
import math
from collections import defaultdict
from statistics import fmean
from typing import Any

from drillyard.acting.rollout import Progress
from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.metrics.ratings import Opponent
from drillyard.metrics.statistics import ELO
from drillyard.run.hooks import Hook, Scored, SummaryDue
from drillyard.run.hooks.opponents import OpponentLog, OpponentPool, update_elo
from drillyard.run.source import NewTeam
from drillyard.run.trainer import Trainer
from drillyard.specs import Aggregation, Team

log = logging.getLogger(__name__)

_STEPS_TO_APPEAR = 1000  # After a resume the learning team may report last, as the second player of a board game does.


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
            if progress.team.number == self._learning_team:  # A worker's news may be from before the last change.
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
            ratings.add(scored.began, team.number, played, fmean(game.result for game in games))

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
