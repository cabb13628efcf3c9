"""Workers as one source of experience. Each has one request outstanding at most, and a lost one is replaced."""

import logging
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

import cloudpickle

from drillyard.acting.collector import Progress
from drillyard.acting.policy import Policy
from drillyard.acting.teams import Lineup
from drillyard.config.behavior import BehaviorSettings
from drillyard.envs.adapter import Parameters
from drillyard.envs.pool import Connected, Disconnected
from drillyard.envs.sources import OneObject
from drillyard.errors import InputError, RunError
from drillyard.metrics.stopwatch import GAME, Stopwatch
from drillyard.run.interrupts import Interrupts
from drillyard.run.source import Demand, ExperienceSource, NewTeam
from drillyard.run.start.trials import TrialPlayer
from drillyard.run.workers.worker import RolloutRequest, RolloutResult, RolloutWorker, WorkerConfig
from drillyard.specs import Aggregation, Stat
from drillyard.system.processes import timeout_clock
from drillyard.system.remote import Remote, RemoteLostError

log = logging.getLogger(__name__)

SHORTEST_TIME_BUDGET = 0.25  # Seconds.
_POLL_SECONDS, _NOTICE_SECONDS = 0.2, 60
_MOST_LOSSES_IN_A_ROW = 3


@dataclass(eq=False)
class WorkerHandle:
    """A worker, and what it has been sent. The dictionaries are by behavior."""

    index: int
    generation: int
    remote: Remote
    losses: int  # Of the workers with this index, since one of them last brought steps.
    job: Future[RolloutResult] | None = None
    asked_at: float = 0.0
    has_answered: bool = False
    versions: dict[str, int] = field(default_factory=dict)  # Of its policies. -1 before the first.
    lineups: dict[str, Lineup] = field(default_factory=dict)
    budgets: dict[str, int] = field(default_factory=dict)
    parameters: Parameters | None = None
    resets: int = 0
    new_teams: list[tuple[NewTeam, BehaviorSettings, int]] = field(default_factory=list)  # To be sent.
    games: list[str] = field(default_factory=list)  # Those that are connected to it.

    def __str__(self) -> str:
        return f"worker {self.index}"


class WorkerGroup(ExperienceSource):
    overlaps = True
    worker_class = RolloutWorker
    time_budget = SHORTEST_TIME_BUDGET
    patience = math.inf  # Seconds beyond its time budget after which a silent worker counts as lost.
    poll_seconds = _POLL_SECONDS

    def __init__(self, config: WorkerConfig, size: int) -> None:
        if isinstance(config.env_factory, OneObject) or not config.settings.launches_envs:
            raise InputError(
                "Each worker starts environments of its own, so ray and hogwild need --env with a build, an id or a "
                "function that makes one."
            )
        try:
            cloudpickle.dumps(config)
        except Exception as error:
            raise InputError(f"The environment's function or env_kwargs cannot be sent to a worker: {error}") from error
        self.config, self.size = config, size
        self.workers: list[WorkerHandle] = []
        self.policies: dict[str, Policy] = {}
        self.demands: dict[str, Demand] = {}
        self.stack = ExitStack()
        self._generations = count()
        self._parameters: Parameters = {}
        self._resets = 0
        self.lineups = {}
        self._said: set[str] = set()

    @abstractmethod
    def new_remote(self, index: int, make: Callable[[], RolloutWorker]) -> Remote: ...

    @abstractmethod
    def step_budget(self, behavior: str) -> int:
        """The transitions to ask of a worker now. 0 makes it wait."""

    @abstractmethod
    def policy_state(self, worker: WorkerHandle, behavior: str) -> Any:
        """What the worker needs to act for it. None if it has that."""

    def accept_chunks(self, worker: WorkerHandle, result: RolloutResult | None) -> None:
        """None: the worker will send no more."""

    @property
    def running(self) -> bool:
        return bool(self.workers)

    def start(self, stopwatch: Stopwatch) -> None:
        self._stopwatch = stopwatch
        for index in range(self.size):
            self._start_worker(index, 0)
        self.send()

    def receive(self) -> list[Any]:
        wait([worker.job for worker in self.workers if worker.job], self.poll_seconds, FIRST_COMPLETED)
        self.poll_seconds = _POLL_SECONDS
        self._stopwatch.lap(GAME)
        return [event for worker in list(self.workers) if worker.job for event in self._poll(worker, worker.job)]

    def send(self) -> None:
        for worker in self.workers:
            if worker.job is None and worker.versions.keys() <= self.demands.keys():
                budgets = {name: self.step_budget(name) for name in worker.versions if not self.demands[name].is_done}
                if all(budgets.values()):
                    self._request(worker, budgets)

    def add_team(self, event: NewTeam, settings: BehaviorSettings, policy: Policy, stream: int) -> None:
        self.policies[event.team.behavior] = policy
        for worker in self.workers:
            if worker.generation == event.worker:
                worker.versions.setdefault(event.team.behavior, -1)
                worker.new_teams.append((event, settings, stream))

    def set_parameters(self, parameters: Parameters, reset: bool = False) -> None:
        self._parameters = parameters
        self._resets += reset

    @contextmanager
    def trial_player(self, interrupts: Interrupts) -> Iterator[TrialPlayer]:
        """A pool of its own, on this machine."""
        with closing(self.config.create_pool(self.size, self.config.seed, self.config.logs)) as pool:
            pool.set_parameters(self._parameters)
            pool.start()
            yield TrialPlayer(pool, interrupts)

    def close(self) -> None:
        with self.stack as stack:  # Reaches every worker, whichever of them fails.
            for worker in self.workers:
                stack.callback(worker.remote.end, self.config.settings.env_settings.timeout_wait * worker.has_answered)
            for worker in self.workers:
                stack.callback(worker.remote.ask_to_quit)

    def _start_worker(self, index: int, losses: int) -> None:
        generation = next(self._generations)
        remote = self.new_remote(index, partial(self.worker_class, self.config, index, generation))
        self.workers.append(WorkerHandle(index, generation, remote, losses))

    def _request(self, worker: WorkerHandle, budgets: dict[str, int]) -> None:
        request = RolloutRequest(
            self.time_budget,
            dict.fromkeys(worker.versions, 0) | budgets,
            worker.new_teams,
            {name: state for name in worker.versions if (state := self.policy_state(worker, name))},
            {name: own for name, own in self.lineups.items() if worker.lineups.get(name) is not own},
            None if worker.parameters is self._parameters else self._parameters,
            worker.resets != self._resets,
        )
        worker.job, worker.asked_at = worker.remote.call("work", request), timeout_clock.now()
        worker.versions = {name: self.policies[name].version for name in worker.versions}
        worker.lineups = dict(self.lineups)
        worker.budgets, worker.new_teams = budgets, []
        worker.parameters, worker.resets = self._parameters, self._resets

    def _poll(self, worker: WorkerHandle, job: Future[RolloutResult]) -> list[Any]:
        silent = timeout_clock.now() - worker.asked_at
        if not job.done():
            if worker.has_answered and silent > self.time_budget + self.patience:
                return self._replace(worker, f"it has not answered for {silent:.0f} s")
            if not worker.has_answered and silent > _NOTICE_SECONDS:
                self._say(logging.WARNING, worker, f"{worker} is still starting. On Ray, no node may have room for it.")
            return []
        if isinstance(error := job.exception(), RemoteLostError):
            return self._replace(worker, (str(error).strip() or type(error).__name__).splitlines()[-1])
        if error:
            error.args = (f"In {worker}: {error}",)
            raise error
        worker.job = None
        worker.has_answered = True
        result = job.result()
        for level, message in result.log:
            self._say(level, worker, message)
        events = [each for event in result.events if (each := self._interpret(worker, event)) is not None]
        self.accept_chunks(worker, result)
        return (
            events if result.is_running else events + self._stop(worker, self.config.settings.env_settings.timeout_wait)
        )

    def _interpret(self, worker: WorkerHandle, event: Any) -> Any:
        """One worker's event as one of the whole run, or None if it does not count."""
        is_current = worker.parameters is self._parameters  # Scores of a lesson that has ended must not pass the next.
        if isinstance(event, Progress):
            worker.losses = 0 if event.transitions else worker.losses
            event = event if is_current else event._replace(ended=(), scored=(), successes=())
            return event._replace(worker=worker.generation)
        if isinstance(event, NewTeam):
            return event._replace(agents=event.agents * self.size // self.buffers, worker=worker.generation)
        if isinstance(event, Stat):  # Of the workers' "most recent" values one series is kept, or it would zigzag.
            is_kept = worker is self.workers[0] or event.aggregation != Aggregation.MOST_RECENT
            return event if is_current and is_kept else None
        if isinstance(event, Connected | Disconnected):
            (worker.games.append if isinstance(event, Connected) else worker.games.remove)(event.name)
        return event

    def _replace(self, worker: WorkerHandle, reason: str) -> list[Any]:
        events = self._stop(worker, 0)
        if worker.losses + 1 >= _MOST_LOSSES_IN_A_ROW:
            raise RunError(
                f"Lost {worker} {_MOST_LOSSES_IN_A_ROW} times before it brought a step: {reason}\nCheck that its "
                "machine has Drillyard, the game and enough memory. Then --resume."
            )
        log.warning(f"Lost {worker}: {reason.rstrip('.')}. Replacing it.")
        self._start_worker(worker.index, worker.losses + 1)
        return events

    def _stop(self, worker: WorkerHandle, patience: float) -> list[Any]:
        self.workers.remove(worker)
        worker.remote.end(patience)
        self.accept_chunks(worker, None)
        return list(map(Disconnected, worker.games))

    def _say(self, level: int, worker: WorkerHandle, message: str) -> None:
        """Once, since all workers say the same of their settings."""
        if message not in self._said:
            self._said.add(message)
            log.log(level, f"In {worker}: {message}")
