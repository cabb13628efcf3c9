"""Short plays of an actor before training starts. They count toward no statistic."""

from collections.abc import Callable

import numpy as np

from drillyard.acting.actor_backend import ActorBackend
from drillyard.acting.collector import Collector
from drillyard.acting.policy import Policy
from drillyard.envs.pool import EnvPool, StepResult
from drillyard.errors import RunError
from drillyard.experience.chunk import Chunk
from drillyard.networks.actor import Actor
from drillyard.specs import Actions, BehaviorSpec, Steps, Team

_FEWEST_GAME_STEPS, _FEWEST_AGENT_STEPS = 100, 400

Play = Callable[[Actor], Chunk]


class Previews:
    """Plays actors in a pool that has started. `result` is the one that it has given and that awaits an answer."""

    def __init__(self, pool: EnvPool, result: StepResult | None) -> None:
        self._pool = pool
        self._result = result
        self._rng = np.random.default_rng(0)

    def play(self, behavior: str, actor: Actor) -> Chunk:
        """For the behavior's first team, from the start of its episodes. All other agents stand still."""
        self.restart()
        collector, playing = Collector(Policy(ActorBackend(actor), self._rng), 0), None
        while collector.time < _FEWEST_GAME_STEPS or collector.transitions < _FEWEST_AGENT_STEPS:
            if not self._pool.running:
                raise RunError("The game was stopped while the old policy was being fitted to it.")
            if (result := self._pool.receive()) is None:
                continue
            actions = self._idle(result)
            playing = playing or min((team for team in result.steps if team.behavior == behavior), default=None)
            if playing in result.steps:
                collector.observe(result.steps[playing])
                actions[playing] = collector.act() or actions[playing]
            self._pool.send(actions)
        return collector.flush()

    def restart(self) -> None:
        """Every episode starts again."""
        self._pool.reset()
        if self._result is not None:
            self._pool.send(self._idle(self._result))
            self._result = None

    def _idle(self, result: StepResult) -> dict[Team, Actions]:
        return {team: _idle_actions(self._pool.specs[team.behavior], steps) for team, steps in result.steps.items()}


def _idle_actions(spec: BehaviorSpec, steps: Steps) -> Actions:
    """Zeros, and the first choice that is allowed."""
    count = len(steps) - steps.ended
    choices = np.zeros((count, len(spec.actions.branches)), np.int64)
    for branch, allowed in enumerate(() if steps.masks is None else spec.actions.by_branch(steps.masks[steps.ended :])):
        choices[:, branch] = allowed.argmax(1)
    return Actions(np.zeros((count, spec.actions.continuous_size), np.float32), choices)
