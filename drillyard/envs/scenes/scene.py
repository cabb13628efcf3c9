"""What the built-in scenes have in common."""

from abc import abstractmethod
from collections.abc import Mapping

import numpy as np

from drillyard.envs.python_env import PythonEnv
from drillyard.errors import InputError
from drillyard.specs import GOES_ON, Actions, BehaviorSpec, Steps, Team


class Scene(PythonEnv):
    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.rng = np.random.default_rng(seed)


class LockstepScene(Scene):
    """Agents of one behavior, named after the class, that all decide at every step. Each has a row of state."""

    def __init__(self, seed: int, agents: int, spec: BehaviorSpec) -> None:
        super().__init__(seed)
        if not isinstance(agents, int) or agents < 1:
            raise InputError(f"A scene needs a whole number of agents, 1 or more, not {agents!r}.")
        self.team = Team(type(self).__name__)
        self.specs[self.team.behavior] = spec
        self.count = agents
        self.ages = np.zeros(agents, np.int64)
        self._ids = np.arange(agents)

    @abstractmethod
    def begin(self, rows: np.ndarray) -> None:
        """Starts new episodes for these agents."""

    @abstractmethod
    def observe(self) -> list[np.ndarray]:
        """For all agents."""

    @abstractmethod
    def advance(self, actions: Actions) -> tuple[np.ndarray, np.ndarray]:
        """The rewards and endings of all agents. `ages` already counts this step."""

    def masks(self) -> np.ndarray | None:
        return None

    def successes(self) -> np.ndarray | None:
        """Whether each agent has done its task, if the scene judges that."""
        return None

    def reset(self) -> dict[Team, Steps]:
        self.ages[:] = 0
        self.begin(self._ids)
        return {self.team: self._report(np.zeros(self.count), np.zeros(self.count))}

    def step(self, actions: Mapping[Team, Actions]) -> dict[Team, Steps]:
        self.ages += 1
        rewards, endings = self.advance(actions[self.team])
        steps = self._report(rewards, endings)
        if len(ended := np.flatnonzero(endings)):
            self.ages[ended] = 0
            self.begin(ended)
            going = self._report(np.where(endings, 0, rewards), np.full(self.count, GOES_ON))
            steps = Steps.join([steps.take(ended), going])
        return {self.team: steps}

    def _report(self, rewards: np.ndarray, endings: np.ndarray) -> Steps:
        sensors = zip(self.observe(), self.specs[self.team.behavior].observations, strict=True)
        observations = [values.astype(sensor.dtype) for values, sensor in sensors]
        steps = Steps(self._ids, observations, rewards.astype(np.float32), endings.astype(np.int8), self.masks())
        steps.successes = None if (successes := self.successes()) is None else successes.astype(np.float32)
        return steps
