"""Short plays before training starts. They count toward no statistic."""

from collections.abc import Callable, Iterator

import numpy as np

from drillyard.acting.actor_backend import ActorBackend
from drillyard.acting.collector import Collector
from drillyard.acting.policy import Backend, Policy
from drillyard.envs.pool import EnvPool, StepResult
from drillyard.errors import RunError
from drillyard.experience.chunk import Chunk
from drillyard.networks.actor import Actor
from drillyard.specs import Actions, BehaviorSpec, Steps, Team

_FEWEST_GAME_STEPS, _FEWEST_AGENT_STEPS = 100, 400
_FEWEST_STARTS = 30

Play = Callable[[Actor], Chunk]


class StoppedError(RunError):
    pass


class Previews:
    """Plays in a pool that has started. `result` is the one that it has given and that awaits an answer.

    A play is for the behavior's first team, from the start of its episodes. All other agents stand still.
    """

    def __init__(self, pool: EnvPool, result: StepResult | None) -> None:
        self._pool = pool
        self._result = result
        self._rng = np.random.default_rng(0)

    def play(self, behavior: str, actor: Actor | Backend, game_steps: int = _FEWEST_GAME_STEPS) -> Chunk:
        collector = Collector(Policy(actor if isinstance(actor, Backend) else ActorBackend(actor), self._rng), 0)
        for team, steps, actions in self._rounds(behavior):
            if collector.time >= game_steps and collector.transitions >= _FEWEST_AGENT_STEPS:
                break
            collector.observe(steps)
            actions[team] = collector.act() or actions[team]
        return collector.flush()

    def starts(self, behavior: str) -> list[np.ndarray]:
        """By sensor, the first observations of some episodes. None of them is played."""
        reports: list[Steps] = []
        while sum(map(len, reports)) < _FEWEST_STARTS:
            reports.append(next(steps for _, steps, _ in self._rounds(behavior) if len(steps) > steps.ended))
        return Steps.join([steps.take(slice(steps.ended, None)) for steps in reports]).observations

    def restart(self) -> None:
        """Every episode starts again."""
        self._pool.reset()
        if self._result is not None:
            self._pool.send(self._idle(self._result))
            self._result = None

    def _rounds(self, behavior: str) -> Iterator[tuple[Team, Steps, dict[Team, Actions]]]:
        """The team's steps, each with the actions that will answer it, which the caller may change."""
        self.restart()
        playing = None
        while self._pool.running:
            if (result := self._pool.receive()) is not None:
                self._result, actions = result, self._idle(result)
                playing = playing or min((team for team in result.steps if team.behavior == behavior), default=None)
                if playing in result.steps:
                    yield playing, result.steps[playing], actions
                self._result = None
                self._pool.send(actions)
        raise StoppedError("The game was stopped while the old policy was being tried in it.")

    def _idle(self, result: StepResult) -> dict[Team, Actions]:
        return {team: _idle_actions(self._pool.specs[team.behavior], steps) for team, steps in result.steps.items()}


def _idle_actions(spec: BehaviorSpec, steps: Steps) -> Actions:
    """Zeros, and the first choice that is allowed."""
    count = len(steps) - steps.ended
    choices = np.zeros((count, len(spec.actions.branches)), np.int64)
    for branch, allowed in enumerate(() if steps.masks is None else spec.actions.by_branch(steps.masks[steps.ended :])):
        choices[:, branch] = allowed.argmax(1)
    return Actions(np.zeros((count, spec.actions.continuous_size), np.float32), choices)
