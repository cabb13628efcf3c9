"""Plays a bot against one challenger after another, and scores it by its wins less its losses."""

import logging
import math
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from drillyard.acting.game_results import DRAW
from drillyard.acting.tricks import tricks_for
from drillyard.evaluation.policies import EvalPolicy
from drillyard.evaluation.scoring import RANDOM_POLICY, Evaluator
from drillyard.metrics.scores import Scores

log = logging.getLogger(__name__)

FIRST_GAMES, _MOST_GAMES = 32, 512
_HARMLESS, _SURE = -0.1, 3.0  # A score above this needs no more games. Nor does one so many standard errors below it.


class Attempt(NamedTuple):
    name: str
    results: Scores  # The bot's, each 1, 0 or -1.

    def to_dict(self) -> dict[str, object]:
        return {"name": self.name, "score": self.results.mean, "games": self.results.episodes}


class Challenges:
    def __init__(self, evaluator: Evaluator, bot: EvalPolicy) -> None:
        self._evaluator, self._bot, self._seeds = evaluator, bot, count(evaluator.seed)
        self.bots_sides = evaluator.sides_of(bot, RANDOM_POLICY)
        self.challengers = sorted({team.behavior for team in evaluator.teams() if set(self.bots_sides) - {team.number}})

    def play(self, challenger: EvalPolicy, games: int = FIRST_GAMES) -> Attempt:
        """Plays on while the challenger seems to win and that may be chance, since the worst of many always would."""
        results = Scores()
        while True:
            evaluator = replace(self._evaluator, episodes=max(games, results.episodes), seed=next(self._seeds))
            played, _ = evaluator.play_match(self._bot, challenger, first_sides=self.bots_sides)
            ended = (episode.result for own in played.episodes.values() for episode in own)
            results = results.join(Scores.of(0 if math.isnan(each) else 2 * (each - DRAW) for each in ended))
            error = math.sqrt(results.variance / results.episodes)
            if not _HARMLESS - _SURE * error < results.mean < _HARMLESS or results.episodes >= _MOST_GAMES:
                log.info(f"{results.mean:+.2f} in {results.episodes} games against: {challenger.name}")
                return Attempt(challenger.name, results)

    def play_tricks(self) -> list[Attempt]:
        """Where the challengers have several behaviors, each makes its own first trick, then its second, and so on."""
        tricks = {name: tricks_for(self._evaluator.env.specs[name]) for name in self.challengers}
        attempts = []
        for index in range(max(map(len, tricks.values()))):
            own = {name: each[index % len(each)] for name, each in tricks.items()}
            names = {trick.name for trick in own.values()}
            name = names.pop() if len(names) == 1 else ", and ".join(f"{key}: {own[key].name}" for key in own)
            attempts.append(self.play(EvalPolicy(name, own)))
        return attempts
