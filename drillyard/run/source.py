"""Where a session's experience comes from, and the one kind that a single machine needs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field

from drillyard.acting.rollout import Arrival, Company, Troupe
from drillyard.envs.adapter import Parameters
from drillyard.envs.pool import EnvPool, StepResult
from drillyard.metrics.stopwatch import ACTING, GAME, LEARNING, Stopwatch
from drillyard.run.hooks.league import League
from drillyard.run.start.trials import Trials
from drillyard.run.trainer import Learner
from drillyard.specs import Stat


@dataclass
class Stage:
    """What a session shares with its feed."""

    meet: Callable[[Sequence[Arrival]], None]  # Afterwards each of these teams has a learner.
    league: League
    stopwatch: Stopwatch
    learners: dict[str, Learner] = field(default_factory=dict)

    def log_stats(self, stats: Iterable[Stat]) -> None:
        for stat in stats:  # They belong to no behavior, so each logs them.
            for learner in self.learners.values():
                if not learner.is_done:
                    learner.statistics.add(stat.key, [stat.value], stat.aggregation)


class Feed(ABC):
    """Call `set_parameters` and `start`, and then `gather` and `answer` in turn."""

    stage: Stage
    buffers = 1  # How many of each behavior's buffer this machine must hold.
    overlaps = False  # Whether the game steps during updates, whatever `threaded` says.

    @property
    @abstractmethod
    def running(self) -> bool:
        """False once every environment has quit."""

    @abstractmethod
    def start(self, stage: Stage) -> None: ...

    @abstractmethod
    def set_parameters(self, parameters: Parameters, reset: bool = False) -> None: ...

    @abstractmethod
    def gather(self) -> bool:
        """Brings the learners what has happened, and lets them learn. False after a short wait without news."""

    @abstractmethod
    def answer(self) -> None:
        """Lets the environments go on."""

    @abstractmethod
    def change_sides(self) -> None:
        """Another team learns now, so every episode starts again."""

    @abstractmethod
    def lent(self) -> AbstractContextManager[Trials]:
        """The game, to try policies in while a behavior is being met."""

    @abstractmethod
    def close(self) -> None: ...


class LocalFeed(Feed):
    """Acts in the learner's process, with the learner's own policies."""

    _report: StepResult | None = None  # Received and not yet answered.

    def __init__(self, pool: EnvPool) -> None:
        self._pool = pool
        self._company = Company()

    @property
    def running(self) -> bool:
        return self._pool.running

    def start(self, stage: Stage) -> None:
        self.stage = stage
        self._pool.start()

    def set_parameters(self, parameters: Parameters, reset: bool = False) -> None:
        self._pool.set_parameters(parameters, reset)

    def gather(self) -> bool:
        stage, report = self.stage, self._pool.receive()
        stage.stopwatch.lap(GAME)
        if report is None:
            return False
        self._report = report
        if strangers := self._company.strangers_in(report):
            self._welcome([Arrival.of(team, report, self._pool) for team in strangers])
            if self._report is None:  # The game was lent, and starts anew.
                return False
        stage.log_stats(report.stats)
        for progress in self._company.observe(report):
            stage.league.count(stage.learners[progress.team.behavior], progress)
        stage.stopwatch.lap(ACTING)
        # Between observing and acting, so that the next actions already come from the updated policy.
        for name, troupe in self._company.items():
            learner = stage.learners[name]
            if learner.wants(troupe.waiting):
                learner.take(troupe.flush())
            learner.learn()
            if learner.is_done:
                troupe.retire()
        stage.stopwatch.lap(LEARNING)
        return True

    def answer(self) -> None:
        assert self._report is not None
        self._pool.send(self._company.act(self._report))
        self.stage.stopwatch.lap(ACTING)

    def change_sides(self) -> None:
        for name, troupe in self._company.items():
            self.stage.learners[name].take(troupe.assign(self.stage.league.learning_team))
        self._pool.reset()

    @contextmanager
    def lent(self) -> Iterator[Trials]:
        trials, self._report = Trials(self._pool, self._report), None
        yield trials
        trials.restart()
        for troupe in self._company.values():
            troupe.forget(None)

    def close(self) -> None:
        self._pool.close()

    def _welcome(self, arrivals: Sequence[Arrival]) -> None:
        self.stage.meet(arrivals)
        for name, number in (arrival.team for arrival in arrivals):
            learner = self.stage.learners[name]
            troupe = self._company.setdefault(name, Troupe(learner.policy, learner.opponent_policy))
            troupe.add(number, learner.new_source())
            troupe.cast(number, is_learning=number == self.stage.league.learning_team)
