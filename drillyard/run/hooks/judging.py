"""Acts on each behavior's scores: offers its model as the best, says the verdict, and ends its training."""

import logging
from contextlib import suppress
from typing import Any

from drillyard.acting.play import GameStoppedError
from drillyard.acting.policy import RandomBackend
from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.errors import suggest
from drillyard.metrics.score_curve import Period
from drillyard.metrics.verdicts import is_on_plateau, steps_before_a_stop
from drillyard.run.hooks import Hook, SummaryDue
from drillyard.run.trainer import Interval, Trainer

log = logging.getLogger(__name__)

LOOK_STEPS = 5000  # Between two looks for a plateau.
_TRIAL_EPISODES = 60


class Judging(Hook):
    def __init__(self, session: Any) -> None:
        super().__init__(session)
        self._looks: dict[Trainer, Interval] = {}
        self._first_steps: dict[Trainer, int] = {}  # Of this start of the run.
        self._said: dict[Trainer, str] = {}
        self._warned_of_no_gain: set[Trainer] = set()

    def on_trainer(self, trainer: Trainer) -> None:
        self._looks[trainer], self._first_steps[trainer] = Interval(LOOK_STEPS, trainer.step), trainer.step
        is_loaded = trainer.scores.earlier or not trainer.scores.knows_start
        if is_loaded and not trainer.step:  # Training may only spoil the weights that it was given.
            trainer.scores.look(0, trainer.copy_model)

    def on_event(self, event: Any) -> None:
        if isinstance(event, SummaryDue) and event.trainer.step:
            self._report(event.trainer)

    def after_send(self) -> None:
        training = [trainer for trainer in self.trainers.values() if not trainer.is_done]
        for trainer in training:
            if trainer.scores.is_due(trainer.step):
                trainer.scores.look(trainer.step, trainer.copy_model)
            # A good score in an early lesson is not the goal.
            if (reason := trainer.scores.stop_reason) and self.session.lessons.stage.is_last:
                self._stop(trainer, reason)
        if due := [trainer for trainer in training if self._looks[trainer].is_due(trainer.step)]:
            for trainer in due:
                self._looks[trainer].last = trainer.step
                self._measure_unknown_start(trainer)
            open_ended = [trainer for trainer in training if trainer.settings.max_steps == "auto"]
            # Behaviors stop together, since one that learns on changes the game for the others.
            if all(map(self._has_levelled_off, open_ended)):
                for trainer in open_ended:
                    self._stop(trainer, "its score has levelled off")

    def on_checkpoint(self, trainer: Trainer, checkpoint: Checkpoint) -> None:
        verdict = self.session.verdict(trainer)
        outcome = {"verdict": verdict.code, "sentence": verdict.sentence, "success": trainer.scores.success_rate}
        self.context.store.manifest.outcome_of(trainer.name).update(outcome)

    def on_end(self) -> None:
        for trainer, first_step in self._first_steps.items():
            if trainer.step > first_step and not self.session.has_failed:
                trainer.scores.finish(trainer.step, trainer.copy_model)

    def _stop(self, trainer: Trainer, reason: str) -> None:
        trainer.wants_stop = True
        log.info(f"{trainer.name} stops at step {trainer.step}: {reason}.")

    def _measure_unknown_start(self, trainer: Trainer) -> None:
        """Weights that gain nothing may have been good already. Without a record, only a trial can show that."""
        scores = trainer.scores
        if scores.knows_start or scores.curve.end - scores.curve.origin < LOOK_STEPS / 2 or scores.has_learned:
            return
        log.info(f"{trainer.name}: nothing says how it would score untrained, so it is tried against random play.")
        with suppress(GameStoppedError), self.session.source.trial_player(self.context.interrupts) as game:
            players = RandomBackend(trainer.spec), trainer.policy.backend
            scores.set_start(
                *(Period.of(game.play(trainer.name, each, episodes=_TRIAL_EPISODES)[1]) for each in players)
            )

    def _has_levelled_off(self, trainer: Trainer) -> bool:
        scores = trainer.scores
        if trainer.step - max(self._first_steps[trainer], scores.curve.origin) < steps_before_a_stop(trainer.settings):
            return False
        if not scores.has_learned and trainer not in self._warned_of_no_gain:
            self._warned_of_no_gain.add(trainer)
            log.warning(f"{trainer.name} has shown no gain yet, so it trains on until it does, or until you stop it.")
        is_exploring = trainer.evidence and trainer.evidence.bonus and not trainer.settings.self_play
        return not is_exploring and is_on_plateau(scores, self.session.lessons.stage)

    def _report(self, trainer: Trainer) -> None:
        """When the verdict changes, for a log that has no live view."""
        verdict, settings = self.session.verdict(trainer), trainer.settings
        is_wanted = settings.success_statistic or settings.score_by == "success"
        if is_wanted and trainer.scores.rewards and not trainer.scores.successes and trainer not in self._said:
            named = settings.success_statistic or "Success"
            hint = suggest(named, trainer.statistics.latest)
            log.warning(f"{trainer.name}: the game has sent no statistic '{named}'. {hint}")
            self._said[trainer] = verdict.code
        is_over = trainer.is_done or not self.session.source.running or self.context.interrupts.requested
        if verdict.code not in ("too_early", self._said.get(trainer, "not_learning")) and not is_over:
            self._said[trainer] = verdict.code  # At the end, the result says it.
            log.info(f"{trainer.name}: {verdict.sentence}")
