"""Environments that are Python objects, and the adapter that steps them in this process."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from drillyard.config.parameters import Constant, Gaussian, MultiRange, SamplerParameters, Uniform
from drillyard.envs.adapter import EnvAdapter, EnvStep, Parameters
from drillyard.errors import InputError
from drillyard.specs import Actions, BehaviorSpec, Stat, Steps, Team
from drillyard.system.plugins import user_errors

PARAMETER_METHOD = "set_parameters"
NO_PARAMETER_METHOD = (
    f"The config has environment_parameters, but the environment has no {PARAMETER_METHOD}(parameters) method to "
    "receive them. Add one, or remove the parameters."
)


class ParameterDraws:
    """Samples environment parameters on this side, as Unity does on its own."""

    def __init__(self, parameters: Parameters, seed: int) -> None:
        samplers = {name: settings.sampler_parameters for name, settings in parameters.items()}
        self._streams = {name: (s, np.random.default_rng([s.seed + 1, seed])) for name, s in samplers.items()}

    def __bool__(self) -> bool:
        return bool(self._streams)

    def draw(self) -> dict[str, float]:
        return {name: float(_draw(*stream)) for name, stream in self._streams.items()}


def _draw(sampler: SamplerParameters, rng: np.random.Generator) -> float:
    if isinstance(sampler, Constant):
        return sampler.value
    if isinstance(sampler, Uniform):
        return rng.uniform(sampler.min_value, sampler.max_value)
    if isinstance(sampler, Gaussian):
        return rng.normal(sampler.mean, sampler.st_dev)
    assert isinstance(sampler, MultiRange)
    widths = np.diff(sampler.intervals).ravel()
    return rng.uniform(*sampler.intervals[rng.choice(len(widths), p=widths / widths.sum() if widths.any() else None)])


class PythonEnv(ABC):
    """An environment that is stepped by calling it. It restarts finished episodes by itself."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.specs: dict[str, BehaviorSpec] = {}  # May grow as behaviors appear.
        self.stats: list[Stat] = []  # Emptied by whoever steps it.
        self.parameters = ParameterDraws({}, seed)

    @abstractmethod
    def reset(self) -> dict[Team, Steps]: ...

    @abstractmethod
    def step(self, actions: Mapping[Team, Actions]) -> dict[Team, Steps]: ...

    def set_parameters(self, parameters: Parameters) -> None:
        self.parameters = ParameterDraws(parameters, self.seed)

    def render(self) -> Any:
        """A picture, [height, width, 3], if it can make one."""

    def close(self) -> None:
        """Releases what the environment holds."""


class ExternalEnv(PythonEnv):
    """Adapts `env`, of another library. `receiver` is the layer of it that may have a `set_parameters` method."""

    parameter_advice = ""

    def __init__(self, env: Any, receiver: Any, seed: int) -> None:
        super().__init__(seed)
        self._env = env
        self._receiver = receiver

    def set_parameters(self, parameters: Parameters) -> None:
        if not hasattr(self._receiver, PARAMETER_METHOD):
            raise InputError(NO_PARAMETER_METHOD + self.parameter_advice)
        super().set_parameters(parameters)

    def close(self) -> None:
        self._env.close()

    def _send_parameters(self) -> None:
        if self.parameters:
            getattr(self._receiver, PARAMETER_METHOD)(self.parameters.draw())


class InProcessAdapter(EnvAdapter):
    restartable = False
    has_own_process = False

    def __init__(self, name: str, make: Callable[[], PythonEnv]) -> None:
        self.name = name
        self._make = make
        self._env: PythonEnv | None = None
        self._parameters: Parameters = {}
        self._announced: set[Team] = set()

    def start(self, post: Callable[[Any], None]) -> None:
        self._post = post
        with user_errors(self.name):
            self._env = self._make()
            if self._parameters:
                self._env.set_parameters(self._parameters)
        self.reset()

    def read(self, posted: Mapping[Team, Actions] | None) -> EnvStep:
        """The step itself happens here, so that it counts as time in the game."""
        env = self._env
        assert env is not None
        with user_errors(self.name):
            steps = env.reset() if posted is None else env.step(posted)
        step = EnvStep(steps, env.stats, fresh=posted is None)
        env.stats = []
        if not self._announced.issuperset(steps):
            step.specs = {team: env.specs[team.behavior] for team in steps if team not in self._announced}
            self._announced.update(step.specs)
        return step

    def send(self, actions: Mapping[Team, Actions]) -> None:
        self._post(actions)

    def reset(self) -> None:
        self._post(None)

    def set_parameters(self, parameters: Parameters) -> None:
        self._parameters = parameters
        if self._env:
            self._env.set_parameters(parameters)

    def render(self) -> Any:
        with user_errors(self.name):
            return self._env and self._env.render()

    def close(self) -> None:
        if self._env:
            with user_errors(self.name):
                self._env.close()
