"""Self-play: which team learns, whom it meets, and how those games went."""

import logging
import math
from collections import Counter, defaultdict
from itertools import groupby
from typing import Any

import numpy as np

from drillyard.acting.collector import Progress, Seat
from drillyard.acting.game_results import DRAW
from drillyard.acting.policy import Backend
from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.errors import InputError
from drillyard.evaluation.policies import eval_policy_of
from drillyard.experience.chunk import Chunk
from drillyard.metrics.ratings import Opponent
from drillyard.metrics.scores import Scores
from drillyard.metrics.statistics import ELO
from drillyard.run.hooks import Hook, SummaryDue
from drillyard.run.opponents import OpponentPool, update_elo
from drillyard.run.source import NewTeam
from drillyard.run.trainer import Trainer
from drillyard.specs import Aggregation, Team

log = logging.getLogger(__name__)

_STEPS_TO_APPEAR = 1000  # After a resume the learning team may report last, as the second player of a board game does.
_MIXED = 0.85  # Play is mixed where the choices that it makes have less than this chance, on average.


class League(Hook):
    """Concerns only behaviors with `self_play`. The others learn from all their teams, all the time."""

    def __init__(self, session: Any) -> None:
        super().__init__(session)
        state = self.context.start.run_state.get("league", {})
        self.pools: dict[str, OpponentPool] = {}  # By behavior.
        self._learning_team: int | None = state.get("learning_team")
        self._steps_in_turn = Counter[str](state.get("steps_in_turn", {}))
        self._stakes = Scores(*state.get("stakes", ()))  # Of the games that were won.
        self._members: dict[Team, Trainer] = {}
        self._models = [eval_policy_of(path) for path in self.context.settings.checkpoint_settings.opponent]
        listed = [self.context.settings.default_settings, *self.context.settings.behaviors.values()]
        if self._models and not any(each and (each.is_auto or each.self_play) for each in listed):
            raise InputError("--opponent needs self-play. Add `self_play: {}` to the behavior's settings.")
        self._unmet = {model.name for model in self._models}
        self._sureness: dict[str, float] = defaultdict(lambda: 1.0)  # The mean chance of its recent choices.
        self._has_warned = self._turn_had_an_end = self._episodes_end = False
        self._opponents_steps = 0

    def on_trainer(self, trainer: Trainer) -> None:
        if trainer.settings.self_play:
            pool = self._new_pool(trainer)
            if trainer.resumed and (saved := trainer.resumed.state.get("self_play")):
                pool.load_state_dict(saved, trainer.resumed.snapshots)

    def on_revised(self, trainer: Trainer) -> None:
        earlier = self.pools.get(trainer.name)
        if not trainer.settings.self_play:
            return
        if earlier and earlier.fits(trainer.policy):
            earlier.settings = trainer.settings.self_play
            return
        pool = self._new_pool(trainer)
        if earlier:
            pool.learner.rating = earlier.learner.rating
        for number in trainer.teams:
            self._join(Team(trainer.name, number))

    def on_event(self, event: Any) -> None:
        if isinstance(event, Progress) and event.team in self._members:
            self._count(event, self._members[event.team], self.pools[event.team.behavior])
            if event.opponent and event.scored:
                self._rate(event, event.opponent)
        elif isinstance(event, NewTeam) and event.team.behavior in self.pools:
            self._join(event.team)
        elif isinstance(event, SummaryDue):
            self._check_sides()

    def on_chunk(self, trainer: Trainer, chunk: Chunk) -> None:
        branches = len(trainer.spec.actions.branches)
        if trainer.name in self.pools and branches and len(rows := chunk.transitions):
            chance = float(np.exp(chunk.columns["log_probs"][rows, -branches:].sum(1)).mean())
            self._sureness[trainer.name] += min(len(rows) / 1000, 1) * (chance - self._sureness[trainer.name])

    def after_send(self) -> None:
        if not self._members or (team := self._next_team()) is None:
            return
        if not all(pool.settings.both_sides for pool in self.pools.values()):
            log.info(f"Self-play: team {team} learns now.")
            if not self._turn_had_an_end:  # Sides change as episodes begin, and these may never end.
                self.session.source.set_parameters(self.session.lessons.samplers(), reset=True)
        self._steps_in_turn.clear()
        self._learning_team, self._turn_had_an_end = team, False
        for behavior in dict.fromkeys(member.behavior for member in self._members):
            self._draw(behavior)

    def on_checkpoint(self, trainer: Trainer, checkpoint: Checkpoint) -> None:
        turn = {"learning_team": self._learning_team, "steps_in_turn": dict(self._steps_in_turn)}
        checkpoint.run_state["league"] = turn | {"stakes": list(self._stakes)}
        if pool := self.pools.get(trainer.name):
            checkpoint.state["self_play"] = pool.state_dict()
            checkpoint.snapshots = {each.name: each.weights for each in pool.snapshots if each.weights}
        if ratings := trainer.scores.curve.ratings:
            self.context.store.manifest.outcome_of(trainer.name)["results"] = ratings.table()

    def on_end(self) -> None:
        for name, sureness in self._sureness.items():
            if sureness < _MIXED and self.trainers[name].scores.has_learned:
                log.info(
                    f"{name} mixes its choices, so that a player cannot predict them. Deterministic Inference would "
                    "undo that: leave it off in the game."
                )

    def _new_pool(self, trainer: Trainer) -> OpponentPool:
        assert trainer.settings.self_play is not None
        specs = dict.fromkeys(self.context.start.present, trainer.spec)
        models: dict[str, Backend] = {}
        for model in (each for each in self._models if each.can_play(trainer.name, specs)):
            networks = model.networks or {}
            if trainer.name in networks or all(each.spec.fits(trainer.spec) for each in networks.values()):
                models[model.name] = model.backend_for(trainer.name, specs, trainer.spec)
        self._unmet -= models.keys()
        self.pools[trainer.name] = OpponentPool(trainer.settings.self_play, trainer.policy, trainer.step, models)
        return self.pools[trainer.name]

    def _join(self, team: Team) -> None:
        self._members[team] = self.trainers[team.behavior]
        self._learning_team = team.number if self._learning_team is None else self._learning_team
        self._draw(team.behavior)

    def _draw(self, behavior: str) -> None:
        assert self._learning_team is not None
        lineup = self.pools[behavior].draw(self._learning_team)
        # An opponent would keep an episode that never ends for good.
        is_endless = lineup.both_sides and not self._episodes_end
        self.session.source.lineups[behavior] = lineup._replace(share=0) if is_endless else lineup

    def _count(self, progress: Progress, trainer: Trainer, pool: OpponentPool) -> None:
        if progress.ended:
            self._turn_had_an_end = self._episodes_end = True
        if not (progress.opponent or trainer.is_done):
            pool.count_learning(progress.transitions)
        if progress.team.number != self._learning_team:
            self._opponents_steps += progress.transitions
            if pool.count_playing(progress.transitions):
                self._draw(trainer.name)
        elif not (progress.opponent or trainer.is_done):
            self._steps_in_turn[trainer.name] += progress.transitions

    def _next_team(self) -> int | None:
        """The team whose turn has come, if the learning team's is over."""
        learning = [trainer for team, trainer in self._members.items() if team.number == self._learning_team]
        if self._learning_team is None or (not learning and self._opponents_steps < _STEPS_TO_APPEAR):
            return None
        has_had_turn = (self._steps_in_turn[t.name] >= self.pools[t.name].settings.team_change for t in learning)
        if not (all(trainer.is_done for trainer in learning) or any(has_had_turn)):
            return None
        waiting = {team.number for team, trainer in self._members.items() if not trainer.is_done}
        waiting.discard(self._learning_team)
        return min([number for number in waiting if number > self._learning_team] or waiting, default=None)

    def _rate(self, progress: Progress, seat: Seat) -> None:
        """From an opponent's episodes. The running Elo is only logged, and the fitted ratings decide.

        For those a game counts by its stake, since a poker player who wins most hands may still lose money.
        """
        behavior, games = progress.team.behavior, [each for each in progress.scored if not math.isnan(each.result)]
        if not games:
            return
        pool = self.pools[behavior]
        player = pool.find(seat)
        self._stakes = self._stakes.join(Scores.of(game.stake for game in games if game.stake))
        leads = [(game.began, (game.result - DRAW) * game.stake / (self._stakes.mean or 1)) for game in games]
        for game, (_, lead) in zip(games, leads, strict=True):
            player.count(2 * lead, game.length)
        met = [trainer for team, trainer in self._members.items() if team.number == seat.against]
        for trainer in [each for each in met if each.name == behavior] or met:
            learner = self.pools[trainer.name].learner
            for game in games:
                update_elo(learner, player, 1 - game.result)
            trainer.statistics.add(ELO, [learner.rating], Aggregation.MOST_RECENT)
            step = pool.step if seat.step is None else seat.step
            opponent = Opponent(step, trainer.name == behavior, seat.name if seat.step is None else "")
            if ratings := trainer.scores.curve.ratings:
                for _, together in groupby(leads, lambda each: each[0]):
                    ratings.add(trainer.step, seat.against, opponent, [DRAW - lead for _, lead in together])

    def _check_sides(self) -> None:
        numbers = {team.number for team in self._members}
        if self._models and len(numbers) < 2:
            raise InputError("--opponent needs self_play on two teams. Add it, or check the Team Ids.")
        for model in (each for each in self._models if each.name in self._unmet):
            own = "; ".join(f"'{name}' has {each.spec}" for name, each in (model.networks or {}).items())
            game = "; ".join(f"'{name}' has {self.trainers[name].spec}" for name in self.pools)
            raise InputError(f"--opponent {model.name} fits no side. In it, {own}. In the game, {game}.")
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
