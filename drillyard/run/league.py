"""Self-play across behaviors: which team learns, who the others play as, and how the games went."""

import logging
from collections.abc import Mapping
from typing import Any

from drillyard.run.learner import Learner
from drillyard.run.opponents import Scorecard
from drillyard.run.statistics import ELO
from drillyard.specs import Aggregation, Steps, Team

log = logging.getLogger(__name__)

_STEPS_TO_APPEAR = 1000  # After a resume the learning team may report last, as the second player of a board game does.
_ENDS_TO_WARN = 200


class League:
    """Concerns only behaviors with `self_play`. The others learn from all their teams, all the time."""

    def __init__(self, state: Mapping[str, Any]) -> None:
        self._members: dict[Team, Learner] = {}
        self._outsiders: set[Team] = set()
        self._has_warned = self._has_rated = False
        self._opponents_steps = self._ends = 0
        self._scorecards: dict[str, Scorecard] = {}
        self._learning_team: int | None = state.get("learning_team")
        self._steps_in_turn: dict[str, int] = dict(state.get("steps_in_turn", {}))

    def state_dict(self) -> dict[str, Any]:
        return {"learning_team": self._learning_team, "steps_in_turn": dict(self._steps_in_turn)}

    def observe(self, team: Team, learner: Learner, steps: Steps) -> None:
        """In place of `learner.observe`. In inference every team plays the saved model."""
        opponents = learner.opponents
        if opponents is None or learner.inference:
            self._outsiders.add(team)
            learner.observe(team.number, steps)
            return
        if team not in self._members:
            self._admit(team, learner, steps)
        is_training = not learner.is_done
        finished = learner.observe(team.number, steps)
        if team.number != self._learning_team:
            opponents.count_playing(finished)
            self._opponents_steps += finished
        elif is_training:
            opponents.count_learning(finished)
            self._steps_in_turn[team.behavior] = self._steps_in_turn.get(team.behavior, 0) + finished
            self._rate(team, learner, steps)

    def change_team_if_due(self) -> bool:
        """True if it did, and then the environment must be reset."""
        if not self._members:
            return False
        learning = [learner for team, learner in self._members.items() if team.number == self._learning_team]
        if not learning and self._opponents_steps < _STEPS_TO_APPEAR:
            return False
        waiting = sorted({team.number for team, learner in self._members.items() if not learner.is_done})
        if self._learning_team is None or not (waiting := [n for n in waiting if n != self._learning_team]):
            return False
        if not (all(learner.is_done for learner in learning) or any(map(self._has_had_its_turn, learning))):
            return False
        self._learning_team = next((number for number in waiting if number > self._learning_team), waiting[0])
        self._steps_in_turn.clear()
        for team, learner in self._members.items():
            learner.assign(team.number, is_learning=team.number == self._learning_team)
            self._scorecards[learner.name].forget()
        for opponents in dict.fromkeys(learner.opponents for learner in self._members.values()):
            assert opponents is not None
            opponents.draw()
        log.info(f"Self-play: team {self._learning_team} learns now.")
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

    def _admit(self, team: Team, learner: Learner, steps: Steps) -> None:
        assert learner.opponents is not None
        if self._learning_team is None:
            self._learning_team = team.number
        self._members[team] = learner
        self._scorecards.setdefault(learner.name, Scorecard(learner.opponents.learner))
        learner.add_team(team.number, steps)
        learner.opponents.begin()
        learner.assign(team.number, is_learning=team.number == self._learning_team)

    def _rate(self, team: Team, learner: Learner, steps: Steps) -> None:
        assert learner.opponents is not None
        collector, scorecard = learner.collectors[team.number], self._scorecards[team.behavior]
        others = dict.fromkeys(other.opponents for seat, other in self._members.items() if seat.number != team.number)
        for began, result in collector.decided_games() if steps.ended else ():
            scorecard.rate(began, collector.time, result)
            self._has_rated = True
        self._ends += steps.ended
        if not self._has_rated and self._ends - steps.ended < _ENDS_TO_WARN <= self._ends:
            log.warning(
                "Self-play: no game has had a result, so Elo does not move. A game that a time limit cuts off is not "
                "rated. Terminate the games, or choose the best model with `evaluation`."
            )
        if steps.ended:
            learner.statistics.add(ELO, [learner.opponents.learner.rating], Aggregation.MOST_RECENT)
        scorecard.face(collector.time, [opponents.playing for opponents in others if opponents])
