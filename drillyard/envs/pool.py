"""Runs many games as one environment, and restarts those that are lost."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from drillyard.config.run import EnvSettings
from drillyard.envs.adapter import EnvAdapter, EnvLostError, EnvQuitError, EnvRestartedError, EnvStep, Parameters
from drillyard.errors import InputError, RunError
from drillyard.specs import Actions, Aggregation, BehaviorSpec, Runtime, Stat, Steps, Team

log = logging.getLogger(__name__)

# An agent's id in the pool is its adapter's generation, shifted by this, plus the adapter's own id for it. A new
# generation begins at each start and reset, so no id is ever mistaken for one of an abandoned episode.
GENERATION_SHIFT = 32
_POLL_SECONDS = 0.2


@dataclass(slots=True)
class StepResult:
    """The news of every adapter that was ready."""

    steps: dict[Team, Steps] = field(default_factory=dict)
    stats: list[Stat] = field(default_factory=list)
    ended_generations: list[int] = field(default_factory=list)


class Connected(NamedTuple):
    """A game has sent its first step, also after a restart."""

    name: str


class Disconnected(NamedTuple):
    """A game has quit or was lost."""

    name: str


@dataclass(eq=False)
class _Slot:
    adapter: EnvAdapter
    generation: int = -1
    has_started: bool = False
    has_reported: bool = False
    is_connected: bool = False
    needs_reset: bool = False
    restart_times: list[float] = field(default_factory=list)
    message: EnvStep | None = None  # Received and not yet answered.


class EnvPool:
    """Call `receive` and `send` in turn.

    In lockstep every adapter reports in each round, which makes runs reproducible. Otherwise a round holds the
    adapters that are ready, and a slow one delays no other.
    """

    def __init__(
        self, adapters: Sequence[EnvAdapter], settings: EnvSettings, lockstep: bool, starts_together: bool = False
    ) -> None:
        self._is_assembling = starts_together  # Different games wait for each other, or one could finish alone.
        self.specs: dict[str, BehaviorSpec] = {}
        self.lockstep = lockstep
        self._adapters = list(adapters)
        self._slots = [_Slot(adapter) for adapter in adapters]
        self._settings = settings
        self._inbox: SimpleQueue[tuple[_Slot, Any]] = SimpleQueue()
        self._generations = count()
        self._ended_generations: list[int] = []
        self._reported: list[_Slot] = []
        self._next_check = 0.0
        self._events: list[Connected | Disconnected] = []

    @property
    def running(self) -> bool:
        """False once every adapter has quit."""
        return bool(self._slots)

    @property
    def runtime(self) -> Runtime:
        """What runs models in the game that reported last."""
        return self._reported[0].adapter.runtime

    @property
    def share_reported(self) -> float:
        """Of the adapters, in the last report."""
        return len(self._reported) / len(self._adapters)

    @property
    def processes(self) -> int:
        return sum(adapter.has_own_process for adapter in self._adapters)

    @property
    def can_be_paused(self) -> bool:
        return any(adapter.can_be_paused for adapter in self._adapters)

    def launch(self) -> None:
        """Starts the games that can load while the trainer does."""
        for slot in self._slots:
            if slot.adapter.starts_early:
                self._start(slot)

    def start(self) -> None:
        for slot in self._slots:
            if not slot.has_started:
                self._start(slot)

    def set_parameters(self, parameters: Parameters, reset: bool = False) -> None:
        for slot in self._slots if parameters else ():  # An environment need not take any.
            slot.adapter.set_parameters(parameters)
        if reset:
            self.reset()

    def reset(self) -> None:
        """Each adapter restarts its episodes in place of its next step."""
        for slot in self._slots:
            slot.needs_reset = True

    def restart(self) -> None:
        """`reset`, for a caller that has left the last report unanswered."""
        for slot in self._slots:
            slot.needs_reset = not slot.message
            if slot.message:
                slot.message = None
                slot.adapter.reset()

    def receive(self) -> StepResult | None:
        """None after a short wait without news, so that the caller stays responsive."""
        self._read_inbox(block=True)
        while self.lockstep and not all(slot.message for slot in self._slots) and self._read_inbox(block=True):
            pass
        if time.monotonic() >= self._next_check:
            self._check_adapters()
        ready = [slot for slot in self._slots if slot.message]
        if not ready or ((self.lockstep or self._is_assembling) and len(ready) < len(self._slots)):
            return None
        self._reported, self._is_assembling = ready, False
        return self._merge(ready)

    def take_events(self) -> list[Connected | Disconnected]:
        """Those since the last call."""
        events, self._events = self._events, []
        return events

    def send(self, actions: Mapping[Team, Actions]) -> None:
        """`actions` has a row for each row of the last report that awaits one."""
        taken: dict[Team, int] = defaultdict(int)
        for slot in self._reported:
            assert slot.message is not None
            own = {}
            for team, steps in slot.message.steps.items():
                if deciding := len(steps) - steps.ended:
                    rows = slice(taken[team], taken[team] + deciding)
                    own[team] = Actions(actions[team].continuous[rows], actions[team].discrete[rows])
                    taken[team] = rows.stop
            slot.message = None
            if slot.needs_reset:
                slot.needs_reset = False
                slot.adapter.reset()
            else:
                slot.adapter.send(own)

    def forget_game(self, dismiss: bool) -> None:
        """The next game to connect may have other behaviors. With `dismiss`, one that still plays is told to quit."""
        for slot in self._slots if dismiss else ():
            slot.adapter.dismiss()
            self._disconnect(slot)
        self.specs.clear()
        self._events.clear()

    def render(self) -> Any:
        return self._adapters[0].render()

    def close(self) -> None:
        with ExitStack() as stack:  # Reaches every adapter, whichever of them fails.
            for adapter in self._adapters:
                stack.callback(adapter.close)
            for adapter in self._adapters:
                stack.callback(adapter.ask_to_quit)

    def _start(self, slot: _Slot) -> None:
        slot.has_started = True
        slot.adapter.start(lambda posted: self._inbox.put((slot, posted)))

    def _read_inbox(self, block: bool) -> bool:
        """Reads all that has been posted, and says whether there was anything."""
        if block and len(self._adapters) == 1 and self._inbox.empty():
            block = not self._adapters[0].poll(_POLL_SECONDS)
        try:
            self._read(*self._inbox.get(block, _POLL_SECONDS))
        except Empty:
            return False
        while not self._inbox.empty():
            self._read(*self._inbox.get())
        return True

    def _read(self, slot: _Slot, posted: Any) -> None:
        try:
            message = slot.adapter.read(posted)
        except EnvLostError as loss:
            self._restart(slot, loss)
        except EnvRestartedError:
            self._disconnect(slot)
        except EnvQuitError as reason:
            self._retire(slot, reason)
        else:
            if message is not None:
                self._accept(slot, message)

    def _accept(self, slot: _Slot, message: EnvStep) -> None:
        if slot not in self._slots:  # A player that quit was started again by hand.
            self._slots.append(slot)
        if message.fresh:
            self._end_generation(slot)
            slot.generation = next(self._generations)
        for (name, _), spec in message.specs.items():
            if not (known := self.specs.setdefault(name, spec)).fits(spec):
                raise InputError(
                    f"Agents of behavior '{name}' differ: some have {known}, but those of {slot.adapter.name} have "
                    f"{spec}. Give them the same sensors and actions, or different behavior names."
                )
        if not slot.is_connected:
            self._events.append(Connected(slot.adapter.name))
        slot.message = message
        slot.has_reported = True
        slot.is_connected = True

    def _merge(self, ready: list[_Slot]) -> StepResult:
        report = StepResult(ended_generations=self._ended_generations)
        self._ended_generations = []
        parts: dict[Team, list[Steps]] = defaultdict(list)
        for slot in ready:
            assert slot.message is not None
            for team, steps in slot.message.steps.items():
                refuse_non_finite(steps, team.behavior, self.specs[team.behavior], slot.adapter.name)
                if offset := slot.generation << GENERATION_SHIFT:
                    steps.agents = steps.agents + offset
                    if steps.groups is not None:
                        steps.groups = np.where(steps.groups != 0, steps.groups + offset, 0)
                parts[team].append(steps)
            # Of several adapters' "most recent" values only one series is kept, or the curve would zigzag.
            leads = slot is self._slots[0]
            report.stats += [s for s in slot.message.stats if leads or s.aggregation != Aggregation.MOST_RECENT]
        report.steps = {team: Steps.join(steps) for team, steps in parts.items()}
        return report

    def _check_adapters(self) -> None:
        self._next_check = time.monotonic() + _POLL_SECONDS
        for slot in list(self._slots):
            self._read_inbox(block=False)  # First, so that an answer that has arrived does not count as a timeout.
            if slot.message is None and slot in self._slots:
                try:
                    slot.adapter.check()
                except EnvLostError as loss:
                    self._restart(slot, loss)
                except EnvQuitError as reason:
                    self._retire(slot, reason)

    def _retire(self, slot: _Slot, reason: EnvQuitError) -> None:
        log.info(reason)
        self._disconnect(slot)
        if slot in self._slots:
            self._slots.remove(slot)

    def _disconnect(self, slot: _Slot) -> None:
        self._end_generation(slot)
        if slot.is_connected:
            self._events.append(Disconnected(slot.adapter.name))
        slot.is_connected = False

    def _end_generation(self, slot: _Slot) -> None:
        if slot.generation >= 0:
            self._ended_generations.append(slot.generation)
        slot.generation, slot.message = -1, None

    def _restart(self, slot: _Slot, loss: EnvLostError) -> None:
        if not (slot.has_reported and slot.adapter.restartable):
            raise RunError(str(loss)) from loss
        limits, now = self._settings, time.monotonic()
        period = limits.restarts_rate_limit_period_s
        if 0 <= limits.max_lifetime_restarts <= len(slot.restart_times):
            raise RunError(
                f"{loss}\nIt has used its {limits.max_lifetime_restarts} restarts. "
                "To allow more, raise --max-lifetime-restarts (-1: no limit)."
            ) from loss
        if 0 <= limits.restarts_rate_limit_n <= sum(now - then < period for then in slot.restart_times):
            raise RunError(
                f"{loss}\nIt has used its {limits.restarts_rate_limit_n} restart(s) in {period} s. "
                "To allow more, raise --restarts-rate-limit-n (-1: no limit)."
            ) from loss
        slot.restart_times.append(now)
        log.warning(f"{loss}\nRestarting it (restart {len(slot.restart_times)}).")
        self._disconnect(slot)
        self._start(slot)


def refuse_non_finite(steps: Steps, behavior: str, spec: BehaviorSpec, game: str) -> None:
    for position, values in enumerate([*steps.observations, steps.rewards, steps.group_rewards]):
        if values is None or values.dtype == np.uint8 or np.count_nonzero(np.isfinite(values)) == values.size:
            continue
        row, *index = np.argwhere(~np.isfinite(values))[0].tolist()
        if index:
            place = f"sensor '{spec.observations[position].name}' (obs_{position}), index {', '.join(map(str, index))}"
        else:
            place = "the reward" if values is steps.rewards else "the group reward"
        value = "NaN" if math.isnan(values[(row, *index)]) else "infinity"
        raise RunError(
            f"The environment sent {value}: behavior '{behavior}', agent {steps.agents[row]} of {game}, {place}.\n"
            "Look there for a division by zero, a normalized zero vector or physics that blew up."
        )
