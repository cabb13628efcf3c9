"""Self-play across behaviors: which team learns, who the others play as, and how the games went."""

import logging
from collections.abc import Mapping
from typing import Any

from drillyard.acting.rollout import Progress
from drillyard.metrics.statistics import ELO
from drillyard.run.hooks.opponents import Contender, Scorecard
from drillyard.run.trainer import Learner
from drillyard.specs import Aggregation, Team

log = logging.getLogger(__name__)

_STEPS_TO_APPEAR = 1000  # After a resume the learning team may report last, as the second player of a board game does.
_ENDS_TO_WARN = 100


class League:
    """Concerns only behaviors with `self_play`. The others learn from all their teams, all the time."""

    def __init__(self, state: Mapping[str, Any]) -> None:
        self._members: dict[Team, Learner] = {}
        self._outsiders: set[Team] = set()
        self._has_warned = self._has_rated = False
        self._opponents_steps = self._ends = 0
        self._scorecards: dict[tuple[int, str], Scorecard] = {}
        self.learning_team: int | None = state.get("learning_team")
        self._steps_in_turn: dict[str, int] = dict(state.get("steps_in_turn", {}))

    def state_dict(self) -> dict[str, Any]:
        return {"learning_team": self.learning_team, "steps_in_turn": dict(self._steps_in_turn)}

    def admit(self, team: Team, learner: Learner) -> None:
        if learner.opponents is None or learner.inference:
            self._outsiders.add(team)
            return
        if self.learning_team is None:
            self.learning_team = team.number
        self._members[team] = learner
        learner.opponents.begin()

    def line_up(self) -> dict[str, Contender]:
        """By behavior, whom its teams play as while they are not learning."""
        return {each.name: each.opponents.playing for each in self._members.values() if each.opponents}

    def count(
        self, learner: Learner, progress: Progress, venue: int = 0, line_up: Mapping[str, Contender] | None = None
    ) -> None:
        """In place of `learner.count`. Each worker is a `venue` with its own clock, and the line-up it was sent."""
        is_training, team, opponents = not learner.is_done, progress.team, learner.opponents
        learner.count(progress)
        if opponents is None or team not in self._members:
            return
        if not progress.is_learning:
            opponents.count_playing(progress.finished)
            self._opponents_steps += progress.finished
        elif is_training:
            opponents.count_learning(progress.finished)
            if team.number == self.learning_team:  # A worker's news may be from before the last change.
                self._steps_in_turn[team.behavior] = self._steps_in_turn.get(team.behavior, 0) + progress.finished
                self._rate(learner, progress, venue, line_up or self.line_up())

    def change_team_if_due(self) -> bool:
        """True if it did, and then the feed must change sides."""
        if not self._members:
            return False
        learning = [learner for team, learner in self._members.items() if team.number == self.learning_team]
        if not learning and self._opponents_steps < _STEPS_TO_APPEAR:
            return False
        waiting = sorted({team.number for team, learner in self._members.items() if not learner.is_done})
        if self.learning_team is None or not (waiting := [n for n in waiting if n != self.learning_team]):
            return False
        if not (all(learner.is_done for learner in learning) or any(map(self._has_had_its_turn, learning))):
            return False
        self.learning_team = next((number for number in waiting if number > self.learning_team), waiting[0])
        self._steps_in_turn.clear()
        self._scorecards.clear()
        for opponents in dict.fromkeys(learner.opponents for learner in self._members.values()):
            assert opponents is not None
            opponents.draw()
        log.info(f"Self-play: team {self.learning_team} learns now.")
        return True

    def warn_if_alone(self) -> None:
        numbers = {team.number for team in self._members}
        if self._has_warned or len(numbers) != 1:
            return
        self._has_warned = True
        if others := sorted({team.behavior for team in self._outsiders if team.number not in numbers}):
            log.warning(
                "self_play is on for one team only, so no snapshot ever plays and Elo does not move. "
                f"Give self_play to {', '.join(map(repr, others))} too, or remove it."
            )
        else:
            log.warning(
                "self_play is on, but every agent is on one team, so there is no opponent. Give the sides different "
                "Team Ids in Behavior Parameters, or different teams under pettingzoo_settings."
            )

    def _has_had_its_turn(self, learner: Learner) -> bool:
        assert learner.settings.self_play is not None
        return self._steps_in_turn.get(learner.name, 0) >= learner.settings.self_play.team_change

    def _rate(self, learner: Learner, progress: Progress, venue: int, line_up: Mapping[str, Contender]) -> None:
        assert learner.opponents is not None
        others = dict.fromkeys(team.behavior for team in self._members if team.number != progress.team.number)
        facing = [line_up[name] for name in others if name in line_up]
        if (scorecard := self._scorecards.get((venue, learner.name))) is None:
            scorecard = self._scorecards[venue, learner.name] = Scorecard(learner.opponents.learner)
            scorecard.face(progress.time - 1, facing)  # For a game that is over before the learner's first move.
        for began, result in progress.games:
            scorecard.rate(began, progress.time, result)
            self._has_rated = True
        if progress.episodes:
            before, self._ends = self._ends, self._ends + len(progress.episodes.scores)
            if not self._has_rated and before < _ENDS_TO_WARN <= self._ends:
                log.warning(
                    "Self-play: no game has had a result, so Elo does not move. A game that a time limit cuts off is "
                    "not rated. Terminate the games, or choose the best model with `evaluation`."
                )
            learner.statistics.add(ELO, [learner.opponents.learner.rating], Aggregation.MOST_RECENT)
        scorecard.face(progress.time, facing)
