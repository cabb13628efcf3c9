"""Measures the game's speed for `auto`, and says once whether the game or the trainer holds a run up."""

import logging
from typing import Any

from drillyard.acting.collector import Progress
from drillyard.checkpoints.store import CONFIG
from drillyard.config.auto import rounded_step_ms
from drillyard.metrics.stopwatch import ACTING, GAME, LEARNING, StepTimer
from drillyard.run.hooks import GameTimed, Hook
from drillyard.run.start.run_folder import saved_config
from drillyard.system.files import write_atomically

log = logging.getLogger(__name__)

SECONDS_TO_TELL = 60
TIMED_STEPS = 800  # Fewer than `auto` collects before SAC's first update.
_MOSTLY = 0.8


class Timing(Hook):
    """A written speed is taken up at the same step as a measured one, so that it repeats the run exactly."""

    def __init__(self, session: Any) -> None:
        super().__init__(session)
        self._timer: StepTimer | None = StepTimer(session.stopwatch)
        self._steps = 0

    def on_event(self, event: Any) -> None:
        self._steps += event.transitions if isinstance(event, Progress) else 0

    def after_send(self) -> None:
        if self._timer:
            self._timer.add(self._steps - self._timer.steps)
            if self._steps >= TIMED_STEPS:
                self._announce(rounded_step_ms(self._timer.milliseconds))
                self._timer = None

    def _announce(self, measured: float) -> None:
        """A resumed run keeps the speed that it had."""
        written, trainers = self.context.settings.env_settings.step_ms, self.trainers.values()
        known = [each.evidence.step_ms for each in trainers if each.evidence and each.learns]
        is_new = all(each.step <= self._steps for each in trainers)
        if known and (step_ms := written or max(known) or measured * is_new):
            self.session.emit(GameTimed(step_ms))
            write_atomically(self.context.store.folder / CONFIG, saved_config(self.context, step_ms))
        elif written:
            log.warning("step_ms has no effect, since no behavior's settings are chosen by trainer_type: auto.")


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
