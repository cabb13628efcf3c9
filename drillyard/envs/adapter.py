"""One source of steps, as the pool sees it: a Unity player, or Python environments here or in a subprocess."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from drillyard.config.parameters import SamplerSettings
from drillyard.specs import Actions, BehaviorSpec, Runtime, Stat, Steps, Team

Parameters = Mapping[str, SamplerSettings]


@dataclass(slots=True)
class EnvStep:
    """What one adapter has seen in one step. Agent and group ids are its own, and fit in 32 bits."""

    steps: dict[Team, Steps]
    stats: list[Stat] = field(default_factory=list)
    specs: dict[Team, BehaviorSpec] = field(default_factory=dict)  # Of the teams that it has not named before.
    fresh: bool = False  # The first since a start or reset: its earlier episodes will never end.


class EnvLostError(Exception):
    """It crashed or hung. The message says how."""


class EnvQuitError(Exception):
    """It has left without failing the run, as when Stop is pressed in the Editor."""


class EnvRestartedError(Exception):
    """It started anew without quitting first, so its last step awaits no answer."""


class EnvAdapter(ABC):
    """Posts something whenever it has news, from any thread. The pool calls the methods from its own."""

    name: str
    runtime: Runtime = "sentis"
    restartable = True
    has_own_process = True
    can_be_paused = False  # By its user, as the Editor can.
    starts_early = False  # Whether `start` may come before `set_parameters`.

    @abstractmethod
    def start(self, post: Callable[[Any], None]) -> None:
        """Starts, or starts again after a loss."""

    @abstractmethod
    def read(self, posted: Any) -> EnvStep | None:
        """What it posted, as a step that awaits `send` or `reset`. None if there is nothing to answer."""

    @abstractmethod
    def send(self, actions: Mapping[Team, Actions]) -> None: ...

    @abstractmethod
    def reset(self) -> None:
        """Answers a step by restarting every episode."""

    @abstractmethod
    def set_parameters(self, parameters: Parameters) -> None:
        """They go out with the next answer, and to every later start."""

    def poll(self, seconds: float) -> bool:
        """A chance to wait for its news in the pool's thread, and post them from there. Says whether it has waited."""
        return False

    def check(self) -> None:
        """Raises EnvLostError or EnvQuitError if no step will come."""

    def render(self) -> Any:
        """A picture of the environment, if it can make one."""

    def dismiss(self) -> None:
        """Ends the present game, and goes on listening for another."""

    def ask_to_quit(self) -> None:
        """The first half of `close`, so that many adapters can shut down at the same time."""

    @abstractmethod
    def close(self) -> None:
        """Returns once nothing of it is left running."""
