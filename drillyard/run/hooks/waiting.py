"""Says once whether the game or the trainer holds a run up, and what would help."""

import logging

from drillyard.metrics.stopwatch import ACTING, GAME, LEARNING
from drillyard.run.hooks import Hook

log = logging.getLogger(__name__)

SECONDS_TO_TELL = 60
_MOSTLY = 0.8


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
