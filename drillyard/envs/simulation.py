"""Environments that are Python objects, and the worker that steps them in this process."""

import contextlib
import os
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from drillyard.config.parameters import Constant, Gaussian, MultiRange, SamplerParameters, Uniform
from drillyard.envs.worker import Message, Parameters, Worker
from drillyard.errors import DrillyardError, RunError
from drillyard.specs import Actions, BehaviorSpec, Stat, Steps, Team

# Numpy and contextlib are in a traceback whoever is at fault.
_OWN_CODE = (f"{Path(__file__).parents[1]}{os.sep}", f"{Path(np.__file__).parent}{os.sep}", contextlib.__file__)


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


class Simulation(ABC):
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


class LocalWorker(Worker):
    restartable = False

    def __init__(self, name: str, make: Callable[[], Simulation]) -> None:
        self.name = name
        self._make = make
        self._simulation: Simulation | None = None
        self._parameters: Parameters = {}
        self._announced: set[Team] = set()

    def start(self, post: Callable[[Any], None]) -> None:
        self._post = post
        with blaming(self.name):
            self._simulation = self._make()
            if self._parameters:
                self._simulation.set_parameters(self._parameters)
        self.reset()

    def read(self, posted: Mapping[Team, Actions] | None) -> Message:
        """The step itself happens here, so that it counts as time in the game."""
        simulation = self._simulation
        assert simulation is not None
        with blaming(self.name):
            steps = simulation.reset() if posted is None else simulation.step(posted)
        message = Message(steps, simulation.stats, fresh=posted is None)
        simulation.stats = []
        if not self._announced.issuperset(steps):
            message.specs = {team: simulation.specs[team.behavior] for team in steps if team not in self._announced}
            self._announced.update(message.specs)
        return message

    def send(self, actions: Mapping[Team, Actions]) -> None:
        self._post(actions)

    def reset(self) -> None:
        self._post(None)

    def set_parameters(self, parameters: Parameters) -> None:
        self._parameters = parameters
        if self._simulation:
            self._simulation.set_parameters(parameters)

    def render(self) -> Any:
        with blaming(self.name):
            return self._simulation and self._simulation.render()

    def close(self) -> None:
        if self._simulation:
            with blaming(self.name):
                self._simulation.close()


@contextlib.contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Turns an exception in the user's code into a short message that says where it was raised."""
    try:
        yield
    except DrillyardError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if not frame.filename.startswith(_OWN_CODE)]
        place = (theirs or frames)[-1]
        what = f"{culprit[0].upper()}{culprit[1:]} raised" if theirs else f"Drillyard, in handling {culprit}, raised"
        raise RunError(
            f"{what} {type(error).__name__}: {error}\n"
            f"At {place.filename}, line {place.lineno}, in {place.name}. --debug shows the whole traceback."
        ) from error
