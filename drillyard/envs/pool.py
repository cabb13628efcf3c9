"""Runs many workers as one environment, and restarts those that are lost."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from drillyard.config.run import EnvSettings
from drillyard.envs.adapter import EnvAdapter, EnvLostError, EnvQuitError, EnvRestartedError, EnvStep, Parameters
from drillyard.errors import InputError, RunError
from drillyard.specs import Actions, Aggregation, BehaviorSpec, Runtime, Stat, Steps, Team

log = logging.getLogger(__name__)

# An agent's id in the pool is its worker's life, shifted by this, plus the worker's own id for it. A worker gets a
# new life at each start and reset, so no id is ever mistaken for one of an abandoned episode.
GENERATION_SHIFT = 32
_POLL_SECONDS = 0.2


@dataclass(slots=True)
class StepResult:
    """The news of every worker that was ready."""

    steps: dict[Team, Steps] = field(default_factory=dict)
    stats: list[Stat] = field(default_factory=list)
    ended_generations: list[int] = field(default_factory=list)


@dataclass(eq=False)
class _Seat:
    worker: EnvAdapter
    life: int = -1
    has_reported: bool = False
    needs_reset: bool = False
    restart_times: list[float] = field(default_factory=list)
    message: EnvStep | None = None  # Received and not yet answered.


class EnvPool:
    """Call `receive` and `send` in turn.

    In lockstep every worker reports in each round, which makes runs reproducible. Otherwise a round holds the
    workers that are ready, and a slow one delays no other.
    """

    def __init__(
        self, workers: Sequence[EnvAdapter], settings: EnvSettings, lockstep: bool, starts_together: bool = False
    ) -> None:
        self._is_assembling = starts_together  # Different games wait for each other, or one could finish alone.
        self.specs: dict[str, BehaviorSpec] = {}
        self.lockstep = lockstep
        self._workers = list(workers)
        self._seats = [_Seat(worker) for worker in workers]
        self._settings = settings
        self._inbox: SimpleQueue[tuple[_Seat, Any]] = SimpleQueue()
        self._lives = count()
        self._ended_generations: list[int] = []
        self._reported: list[_Seat] = []
        self._next_check = 0.0

    @property
    def running(self) -> bool:
        """False once every worker has quit."""
        return bool(self._seats)

    @property
    def runtime(self) -> Runtime:
        """What runs models in the game that reported last."""
        return self._reported[0].worker.runtime

    @property
    def share_reported(self) -> float:
        """Of the workers, in the last report."""
        return len(self._reported) / len(self._workers)

    def start(self) -> None:
        for seat in self._seats:
            self._start(seat)

    def set_parameters(self, parameters: Parameters, reset: bool = False) -> None:
        for seat in self._seats:
            seat.worker.set_parameters(parameters)
        if reset:
            self.reset()

    def reset(self) -> None:
        """Each worker restarts its episodes in place of its next step."""
        for seat in self._seats:
            seat.needs_reset = True

    def receive(self) -> StepResult | None:
        """None after a short wait without news, so that the caller stays responsive."""
        self._read_inbox(block=True)
        while self.lockstep and not all(seat.message for seat in self._seats) and self._read_inbox(block=True):
            pass
        if time.monotonic() >= self._next_check:
            self._check_workers()
        ready = [seat for seat in self._seats if seat.message]
        if not ready or ((self.lockstep or self._is_assembling) and len(ready) < len(self._seats)):
            return None
        self._reported, self._is_assembling = ready, False
        return self._merge(ready)

    def send(self, actions: Mapping[Team, Actions]) -> None:
        """`actions` has a row for each row of the last report that awaits one."""
        taken: dict[Team, int] = defaultdict(int)
        for seat in self._reported:
            assert seat.message is not None
            own = {}
            for team, steps in seat.message.steps.items():
                if deciding := len(steps) - steps.ended:
                    rows = slice(taken[team], taken[team] + deciding)
                    own[team] = Actions(actions[team].continuous[rows], actions[team].discrete[rows])
                    taken[team] = rows.stop
            seat.message = None
            if seat.needs_reset:
                seat.needs_reset = False
                seat.worker.reset()
            else:
                seat.worker.send(own)

    def render(self) -> Any:
        return self._workers[0].render()

    def close(self) -> None:
        with ExitStack() as stack:  # Reaches every worker, whichever of them fails.
            for worker in self._workers:
                stack.callback(worker.close)
            for worker in self._workers:
                stack.callback(worker.ask_to_quit)

    def _start(self, seat: _Seat) -> None:
        seat.worker.start(lambda posted: self._inbox.put((seat, posted)))

    def _read_inbox(self, block: bool) -> bool:
        """Reads all that has been posted, and says whether there was anything."""
        try:
            self._read(*self._inbox.get(block, _POLL_SECONDS))
        except Empty:
            return False
        while not self._inbox.empty():
            self._read(*self._inbox.get())
        return True

    def _read(self, seat: _Seat, posted: Any) -> None:
        try:
            message = seat.worker.read(posted)
        except EnvLostError as loss:
            self._restart(seat, loss)
        except EnvRestartedError:
            self._end_life(seat)
        except EnvQuitError as farewell:
            log.info(farewell)
            self._end_life(seat)
            if seat in self._seats:
                self._seats.remove(seat)
        else:
            if message is not None:
                self._accept(seat, message)

    def _accept(self, seat: _Seat, message: EnvStep) -> None:
        if seat not in self._seats:  # A player that quit was started again by hand.
            self._seats.append(seat)
        if message.fresh:
            self._end_life(seat)
            seat.life = next(self._lives)
        for (name, _), spec in message.specs.items():
            if not (known := self.specs.setdefault(name, spec)).fits(spec):
                raise InputError(
                    f"Agents of behavior '{name}' differ: some have {known}, but those of {seat.worker.name} have "
                    f"{spec}. Give them the same sensors and actions, or different behavior names."
                )
        seat.message, seat.has_reported = message, True

    def _merge(self, ready: list[_Seat]) -> StepResult:
        report = StepResult(ended_generations=self._ended_generations)
        self._ended_generations = []
        parts: dict[Team, list[Steps]] = defaultdict(list)
        for seat in ready:
            assert seat.message is not None
            for team, steps in seat.message.steps.items():
                _refuse_non_finite(steps, team.behavior, self.specs[team.behavior], seat.worker.name)
                if offset := seat.life << GENERATION_SHIFT:
                    steps.agents = steps.agents + offset
                    if steps.groups is not None:
                        steps.groups = np.where(steps.groups != 0, steps.groups + offset, 0)
                parts[team].append(steps)
            # Of several workers' "most recent" values only one series is kept, or the curve would zigzag.
            leads = seat is self._seats[0]
            report.stats += [s for s in seat.message.stats if leads or s.aggregation != Aggregation.MOST_RECENT]
        report.steps = {team: Steps.join(steps) for team, steps in parts.items()}
        return report

    def _check_workers(self) -> None:
        self._next_check = time.monotonic() + _POLL_SECONDS
        for seat in list(self._seats):
            self._read_inbox(block=False)  # An answer that is waiting here is not a late one.
            if seat.message is None and seat in self._seats:
                try:
                    seat.worker.check()
                except EnvLostError as loss:
                    self._restart(seat, loss)

    def _end_life(self, seat: _Seat) -> None:
        if seat.life >= 0:
            self._ended_generations.append(seat.life)
        seat.life, seat.message = -1, None

    def _restart(self, seat: _Seat, loss: EnvLostError) -> None:
        if not (seat.has_reported and seat.worker.restartable):
            raise RunError(str(loss)) from loss
        limits, now = self._settings, time.monotonic()
        period = limits.restarts_rate_limit_period_s
        if 0 <= limits.max_lifetime_restarts <= len(seat.restart_times):
            raise RunError(
                f"{loss}\nIt has used its {limits.max_lifetime_restarts} restarts. "
                "To allow more, raise --max-lifetime-restarts (-1: no limit)."
            ) from loss
        if 0 <= limits.restarts_rate_limit_n <= sum(now - then < period for then in seat.restart_times):
            raise RunError(
                f"{loss}\nIt has used its {limits.restarts_rate_limit_n} restart(s) in {period} s. "
                "To allow more, raise --restarts-rate-limit-n (-1: no limit)."
            ) from loss
        seat.restart_times.append(now)
        log.warning(f"{loss}\nRestarting it (restart {len(seat.restart_times)}).")
        self._end_life(seat)
        self._start(seat)


def _refuse_non_finite(steps: Steps, behavior: str, spec: BehaviorSpec, worker: str) -> None:
    for position, values in enumerate([*steps.observations, steps.rewards, steps.group_rewards]):
        if values is None or values.dtype == np.uint8 or np.isfinite(values).all():
            continue
        row, *index = np.argwhere(~np.isfinite(values))[0].tolist()
        if index:
            place = f"sensor '{spec.observations[position].name}' (obs_{position}), index {', '.join(map(str, index))}"
        else:
            place = "the reward" if values is steps.rewards else "the group reward"
        value = "NaN" if math.isnan(values[(row, *index)]) else "infinity"
        raise RunError(
            f"The environment sent {value}: behavior '{behavior}', agent {steps.agents[row]} of {worker}, {place}.\n"
            "Look there for a division by zero, a normalized zero vector or physics that blew up, then --resume."
        )
