"""A feed of workers, each of which has one order outstanding at most. Those that are lost are replaced."""

import logging
import math
import pickle
from abc import abstractmethod
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from drillyard.envs.adapter import Parameters
from drillyard.envs.sources import create_pool
from drillyard.errors import DrillyardError, RunError
from drillyard.metrics.stopwatch import GAME, LEARNING, OTHER
from drillyard.run.hooks.opponents import Contender
from drillyard.run.source import Feed, Stage
from drillyard.run.start.trials import Trials
from drillyard.run.trainer import Learner
from drillyard.run.workers.hosts import Host
from drillyard.run.workers.messages import Brief, Delivery, Orders, Snapshot
from drillyard.run.workers.worker import Crew, Recipe
from drillyard.specs import Aggregation, Team
from drillyard.system.processes import timeout_clock

log = logging.getLogger(__name__)

SHORTEST_SHIFT_SECONDS = 0.25
_POLL_SECONDS, _NOTICE_SECONDS = 0.2, 60
_MOST_LOSSES_IN_A_ROW = 3


@dataclass(eq=False)
class Worker:
    seat: int
    life: int
    host: Host
    losses: int  # Of its predecessors in this seat, since one of them last brought steps.
    job: Future[bytes] | None = None
    asked_at: float = 0.0
    has_answered: bool = False
    behaviors: dict[str, int] = field(default_factory=dict)  # Those that it plays, and the version that it has of each.
    opponents: dict[str, int] = field(default_factory=dict)
    quotas: dict[str, int] = field(default_factory=dict)  # Of the job.
    sources: dict[Team, int] = field(default_factory=dict)  # To be sent.
    parameters: Parameters | None = None
    line_up: dict[str, Contender] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"worker {self.seat}"


class Fleet(Feed):
    overlaps = True
    crew: type[Crew]
    shift_seconds = SHORTEST_SHIFT_SECONDS
    patience = math.inf  # Seconds beyond its shift after which a silent worker counts as lost.

    def __init__(self, recipe: Recipe, size: int) -> None:
        self.recipe, self.size = recipe, size
        self.workers: list[Worker] = []
        self.stack = ExitStack()
        self._lives = count()
        self._parameters: Parameters = {}
        self._resets = 0
        self._said: set[str] = set()

    @abstractmethod
    def new_host(self, seat: int) -> Host: ...

    @abstractmethod
    def quota(self, learner: Learner) -> int:
        """The transitions to ask of a worker now. 0 makes it wait."""

    @abstractmethod
    def policy_for(self, worker: Worker, learner: Learner) -> Any: ...

    @abstractmethod
    def unload(self, worker: Worker, delivery: Delivery) -> None:
        """Takes what the learners need from a delivery whose steps have been counted."""

    @abstractmethod
    def learn(self) -> None: ...

    def write_off(self, worker: Worker) -> None:
        """It will deliver no more."""

    @property
    def running(self) -> bool:
        return bool(self.workers)

    def start(self, stage: Stage) -> None:
        self.stage = stage
        for seat in range(self.size):
            self._hire(seat, 0)
        self.answer()

    def set_parameters(self, parameters: Parameters, reset: bool = False) -> None:
        self._parameters = parameters
        self._resets += reset

    def change_sides(self) -> None:
        self._resets += 1

    def gather(self) -> bool:
        wait([worker.job for worker in self.workers if worker.job], _POLL_SECONDS, FIRST_COMPLETED)
        self.stage.stopwatch.lap(GAME)
        for worker in [worker for worker in self.workers if worker.job]:
            self._attend_to(worker)
        self.answer()  # First, so that they play during the update.
        self.learn()
        self.stage.stopwatch.lap(LEARNING)
        return True

    def answer(self) -> None:
        for worker in [worker for worker in self.workers if worker.job is None]:
            learners = [self.stage.learners[name] for name in worker.behaviors]
            quotas = {each.name: self.quota(each) for each in learners if not each.is_done}
            if all(quotas.values()):
                self._dispatch(worker, quotas)
        self.stage.stopwatch.lap(OTHER)

    @contextmanager
    def lent(self) -> Iterator[Trials]:
        """A pool of its own, on this machine."""
        own = self.recipe
        factory = pickle.loads(own.packed_factory)
        with closing(create_pool(own.settings, own.seed, own.logs, factory, self.size, own.recorded)) as pool:
            pool.set_parameters(self._parameters)
            pool.start()
            yield Trials(pool, None)

    def close(self) -> None:
        with self.stack as stack:  # Reaches every worker, whichever of them fails.
            for worker in self.workers:
                stack.callback(worker.host.end, self.recipe.settings.env_settings.timeout_wait * worker.has_answered)
            for worker in self.workers:
                stack.callback(worker.host.ask_to_quit)

    def _hire(self, seat: int, losses: int) -> None:
        self.workers.append(Worker(seat, next(self._lives), self.new_host(seat), losses))

    def _dispatch(self, worker: Worker, quotas: dict[str, int]) -> None:
        briefs = {
            name: self._brief(worker, self.stage.learners[name], quotas.get(name, 0)) for name in worker.behaviors
        }
        parameters = None if worker.parameters is self._parameters else self._parameters
        league = self.stage.league
        orders = Orders(self.shift_seconds, briefs, worker.sources, league.learning_team, parameters, self._resets)
        recipe = None if worker.has_answered else self.recipe.pack(self.crew, worker.seat, worker.life)
        worker.job = worker.host.serve(recipe, pickle.dumps(orders, pickle.HIGHEST_PROTOCOL))
        worker.asked_at, worker.quotas, worker.sources = timeout_clock.now(), quotas, {}
        worker.parameters, worker.line_up = self._parameters, league.line_up()

    def _brief(self, worker: Worker, learner: Learner, quota: int) -> Brief:
        is_new = worker.behaviors[learner.name] < 0
        brief = Brief(quota, learner.settings if is_new else None, self.policy_for(worker, learner))
        worker.behaviors[learner.name] = learner.policy.version
        if (opponent := learner.opponent_policy) and worker.opponents.get(learner.name) != opponent.version:
            brief.opponent, worker.opponents[learner.name] = Snapshot.of(opponent), opponent.version
        return brief

    def _attend_to(self, worker: Worker) -> None:
        assert worker.job is not None
        silent = timeout_clock.now() - worker.asked_at
        if not worker.job.done():
            if worker.has_answered and silent > self.shift_seconds + self.patience:
                self._replace(worker, f"it has not answered for {silent:.0f} s")
            elif not worker.has_answered and silent > _NOTICE_SECONDS:
                self._say(logging.WARNING, worker, f"{worker} is still starting. On Ray, no node may have room for it.")
        elif (loss := worker.job.exception()) is not None:
            self._replace(worker, (str(loss).strip() or type(loss).__name__).splitlines()[-1])
        elif isinstance(delivery := pickle.loads(worker.job.result()), DrillyardError):
            delivery.args = (f"In {worker}: {delivery}",)
            raise delivery
        else:
            worker.job, worker.has_answered = None, True
            self._accept(worker, delivery)

    def _accept(self, worker: Worker, delivery: Delivery) -> None:
        stage = self.stage
        for level, message in delivery.log:
            self._say(level, worker, message)
        if delivery.arrivals:
            stage.meet([each._replace(agents=each.agents * self.size // self.buffers) for each in delivery.arrivals])
        for team in (arrival.team for arrival in delivery.arrivals):
            worker.behaviors.setdefault(team.behavior, -1)
            worker.sources[team] = stage.learners[team.behavior].new_source()
        if worker.parameters is not self._parameters:  # The scores of a lesson that has ended must not pass the next.
            delivery.stats, delivery.progress = [], [each._replace(episodes=None) for each in delivery.progress]
        # Of several workers' "most recent" values only one series is kept, or the curve would zigzag.
        leads = worker is self.workers[0]
        stage.log_stats(stat for stat in delivery.stats if leads or stat.aggregation != Aggregation.MOST_RECENT)
        for progress in delivery.progress:
            stage.league.count(stage.learners[progress.team.behavior], progress, worker.life, worker.line_up)
        if any(progress.finished for progress in delivery.progress):
            worker.losses = 0
        self.unload(worker, delivery)
        if not delivery.is_running:
            worker.host.ask_to_quit()
            self._dismiss(worker, self.recipe.settings.env_settings.timeout_wait)

    def _replace(self, worker: Worker, reason: str) -> None:
        self._dismiss(worker, 0)
        if worker.losses + 1 >= _MOST_LOSSES_IN_A_ROW:
            raise RunError(
                f"Lost {worker} {_MOST_LOSSES_IN_A_ROW} times before it brought a step: {reason}\nCheck that its "
                "machine has Drillyard, the game and enough memory. Then --resume."
            )
        log.warning(f"Lost {worker}: {reason.rstrip('.')}. Replacing it.")
        self._hire(worker.seat, worker.losses + 1)

    def _dismiss(self, worker: Worker, patience: float) -> None:
        self.workers.remove(worker)
        worker.host.end(patience)
        self.write_off(worker)

    def _say(self, level: int, worker: Worker, message: str) -> None:
        """Once, since all workers say the same of their settings."""
        if message not in self._said:
            self._said.add(message)
            log.log(level, f"In {worker}: {message}")
