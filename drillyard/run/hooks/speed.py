"""Measures the game's speed for `auto`, and says once whether the game or the trainer holds a run up."""

import logging
from typing import Any

from drillyard.acting.collector import Progress
from drillyard.auto.budget import rounded_step_ms
from drillyard.checkpoints.store import CONFIG
from drillyard.metrics.stopwatch import ACTING, GAME, LEARNING, StepTimer
from drillyard.run.hooks import GameTimed, Hook
from drillyard.run.start.run_folder import saved_config
from drillyard.run.trainer import Trainer
from drillyard.system.files import write_atomically

log = logging.getLogger(__name__)

SECONDS_TO_TELL = 60
TIMED_STEPS = 800  # Fewer than `auto` collects before SAC's first update.
_MOSTLY = 0.8


class Timing(Hook):
    """A written speed is taken up at the same step as a measured one, so that it repeats the run exactly."""

    def __init__(self, session: Any) -> None:
        super().__init__(session)
        self._timer, self._steps = StepTimer(session.stopwatch), 0
        self._step_ms = self.context.settings.env_settings.step_ms
        self._is_due = False
        self._may_measure = True

    def on_trainer(self, trainer: Trainer) -> None:
        """A resumed run keeps the speed that it had, or goes on without one."""
        self._is_due = True
        self._may_measure &= trainer.step < TIMED_STEPS
        self._step_ms = self._step_ms or (trainer.evidence.step_ms if trainer.evidence else None)
        self.on_revised(trainer)

    def on_revised(self, trainer: Trainer) -> None:
        """Only a speed that matters is saved, since runs are grouped by their configs."""
        if self._step_ms and trainer.evidence and trainer.settings.replay:
            write_atomically(self.context.store.folder / CONFIG, saved_config(self.context, self._step_ms))

    def on_event(self, event: Any) -> None:
        self._steps += event.transitions if isinstance(event, Progress) else 0

    def after_send(self) -> None:
        if self._timer.steps < TIMED_STEPS:
            self._timer.add(self._steps - self._timer.steps)
        if self._is_due and self._steps >= TIMED_STEPS:
            self._is_due = False
            self._announce()

    def _announce(self) -> None:
        if not any(trainer.evidence for trainer in self.trainers.values()):
            if self._step_ms:
                log.warning("step_ms has no effect, since no behavior's settings are chosen by trainer_type: auto.")
        elif self._step_ms or self._may_measure:
            self._step_ms = self._step_ms or rounded_step_ms(self._timer.milliseconds)
            self.session.emit(GameTimed(rounded_step_ms(self._step_ms)))
            for trainer in self.trainers.values():
                self.on_revised(trainer)


class Waiting(Hook):
    """The first minute is left out, since it holds the game's start and the steps before the first update."""

    _before: dict[str, float] | None = None
    _next_look: float | None = None

    def after_send(self) -> None:
        stopwatch = self.session.stopwatch
        if not (self.trainers and self.session.source.is_local):  # Workers play while the trainer learns.
            return
        self._next_look = self._next_look or stopwatch.elapsed() + SECONDS_TO_TELL
        if stopwatch.elapsed() < self._next_look:
            return
        before, self._before = self._before, dict(stopwatch.seconds)
        self._next_look = stopwatch.elapsed() + SECONDS_TO_TELL if before is None else float("inf")
        if before is not None:
            self._advise({key: self._before.get(key, 0) - before.get(key, 0) for key in (GAME, ACTING, LEARNING)})

    def _advise(self, seconds: dict[str, float]) -> None:
        share = seconds[GAME] / sum(seconds.values())
        if share > _MOSTLY:
            more = "More agents in the scene, or a build with --num-envs and --no-graphics,"
            advice = more if self.context.settings.is_unity else "--num-envs with --subprocesses"
            log.info(f"The trainer waits for the game {share:.0%} of the time. {advice} would bring steps sooner.")
        elif share < 1 - _MOSTLY and seconds[LEARNING] > seconds[ACTING]:
            replays = any(trainer.settings.replay for trainer in self.trainers.values())
            fewer = "A higher steps_per_update" if replays else "A lower num_epoch"
            log.info(
                f"The game waits {1 - share:.0%} of the time, mostly for updates, so more agents or players would not "
                f"help. {fewer} gives more steps a second, and learns less from each."
            )
