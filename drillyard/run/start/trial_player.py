"""Short plays of a given policy before training starts. They count toward no statistic."""

import logging
import time
from collections.abc import Iterator

import numpy as np

from drillyard.acting.actor_backend import ActorBackend
from drillyard.acting.collector import Collector
from drillyard.acting.episodes import Episode
from drillyard.acting.play import Playout
from drillyard.acting.policy import Backend, Policy
from drillyard.envs.pool import EnvPool, StepResult
from drillyard.experience.chunk import Chunk
from drillyard.networks.actor import Actor
from drillyard.run.interrupts import Interrupts
from drillyard.specs import Steps, Team

log = logging.getLogger(__name__)

FEWEST_GAME_STEPS, MOST_GAME_STEPS = 100, 3000
_FEWEST_AGENT_STEPS, _FEWEST_STARTS = 400, 30
_PROGRESS_SECONDS = 5.0
_STOPPED = "The game was stopped while the old policy was being tried in it."


class TrialPlayer:
    """A play is for the behavior's first team, from the start of its episodes. All other agents stand still."""

    def __init__(self, pool: EnvPool, interrupts: Interrupts) -> None:
        self._pool, self._interrupts = pool, interrupts
        self._rng = np.random.default_rng(0)
        self._steps = 0
        self._progress_at = time.monotonic() + _PROGRESS_SECONDS

    def play(
        self, behavior: str, actor: Actor | Backend, game_steps: int = FEWEST_GAME_STEPS, episodes: int = 0
    ) -> tuple[Chunk, list[Episode]]:
        """For so many steps, and then until so many episodes have been scored, if that is soon."""
        collector = Collector(Policy(actor if isinstance(actor, Backend) else ActorBackend(actor), self._rng), 0)

        def collector_for(team: Team, _: StepResult) -> Collector | None:
            return collector if team.behavior == behavior and not playout.collectors else None

        playout, scored = Playout(self._pool, collector_for), []
        for _ in self._reports(playout):
            scored = next(iter(playout.episodes.values()), [])
            has_episodes = len(scored) >= episodes or collector.time > MOST_GAME_STEPS
            if has_episodes and collector.time >= game_steps and collector.transitions >= _FEWEST_AGENT_STEPS:
                break
        return collector.flush(), scored

    def starts(self, behavior: str) -> list[np.ndarray]:
        """By sensor, the first observations of some episodes. None of them is played."""
        found: list[Steps] = []
        while sum(map(len, found)) < _FEWEST_STARTS:
            reports = self._reports(Playout(self._pool, lambda *_: None))
            own = (steps for report in reports for team, steps in report.steps.items() if team.behavior == behavior)
            found.append(next(steps.take(slice(steps.ended, None)) for steps in own if len(steps) > steps.ended))
        return Steps.join(found).observations

    def _reports(self, playout: Playout) -> Iterator[StepResult]:
        self._pool.restart()
        for report, _ in playout.rounds(_STOPPED, self._heed):
            self._steps += 1
            yield report

    def _heed(self) -> None:
        if self._interrupts.requested:
            raise KeyboardInterrupt
        if time.monotonic() >= self._progress_at:
            self._progress_at = time.monotonic() + _PROGRESS_SECONDS
            log.info(f"Trying the saved policy in this game: {self._steps:,} steps so far. Training follows.")
