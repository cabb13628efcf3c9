"""Where experience comes from. A source plays the game, returns events and chunks, and never calls a trainer."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from drillyard.acting.collector import Collector, Progress
from drillyard.acting.game_results import GameResults
from drillyard.acting.policy import Policy
from drillyard.acting.teams import BehaviorCollectors, Lineup
from drillyard.config.behavior import BehaviorSettings
from drillyard.envs.adapter import Parameters
from drillyard.envs.pool import EnvPool, StepResult
from drillyard.experience.chunk import Chunk
from drillyard.metrics.stopwatch import GAME, Stopwatch
from drillyard.run.interrupts import Interrupts
from drillyard.run.start.trials import TrialPlayer
from drillyard.specs import BehaviorSpec, Runtime, Steps, Team

if TYPE_CHECKING:
    from drillyard.run.hooks import Hook


_POLLS_BEFORE_A_PAUSE = 3  # Each takes a fifth of a second.


class NewTeam(NamedTuple):
    """An event: a team has reported for the first time. Its step waits until `add_team` has been called."""

    team: Team
    spec: BehaviorSpec
    runtime: Runtime
    steps: Steps
    agents: int  # Of this team, once every game has reported.
    worker: int = 0


class Demand(NamedTuple):
    """What a trainer wants of its source. Counts are of transitions."""

    steps: int  # Until it has something to do.
    ahead: int  # How many may be collected during an update.
    is_urgent: bool  # It wants whatever there is.
    is_done: bool  # It will want nothing after that.


class ExperienceSource(ABC):
    """Call `set_parameters` and `start`, and then `receive`, `take` and `send` in turn."""

    buffers = 1  # How many of each behavior's buffer this machine must hold.
    overlaps = False  # Whether the game steps during updates, whatever `threaded` says.
    is_local = False  # Whether it acts with the trainers' own policies, so that their networks may change.
    game_processes = 0  # How many play on this machine, each on a core that an update should leave it.
    hooks: ClassVar[tuple[type["Hook"], ...]] = ()  # Those that a run needs with this source.
    lineups: dict[str, Lineup]  # Of each behavior in self-play. Whoever changes one puts a new one here.

    @property
    @abstractmethod
    def running(self) -> bool:
        """False once every game has quit."""

    @abstractmethod
    def start(self, stopwatch: Stopwatch) -> None: ...

    @abstractmethod
    def receive(self) -> list[Any]:
        """Waits briefly for the game, and returns its events: Connected, Disconnected, NewTeam, Stat and Progress."""

    @abstractmethod
    def take(self, behavior: str, demand: Demand) -> list[Chunk]:
        """The behavior's finished experience, once there is as much as its trainer wants."""

    @abstractmethod
    def send(self) -> None:
        """Acts for the agents that wait, and lets the game go on."""

    @abstractmethod
    def add_team(self, event: NewTeam, settings: BehaviorSettings, policy: Policy, stream: int) -> None:
        """The trainer updates `policy` in place. `stream` is an id for the team's chunks."""

    @abstractmethod
    def set_parameters(self, parameters: Parameters, reset: bool = False) -> None: ...

    def renew(self, behavior: str) -> None:
        """Its policy has another memory or algorithm now, so every episode restarts. Only where `is_local`."""
        raise NotImplementedError

    @abstractmethod
    def trial_player(self, interrupts: Interrupts) -> AbstractContextManager[TrialPlayer]:
        """The game, to try policies in while a trainer is being built."""

    @abstractmethod
    def close(self) -> None: ...


class LocalSource(ExperienceSource):
    """Acts in this process. Each worker of workers/ runs one too."""

    is_local = True

    def __init__(self, pool: EnvPool) -> None:
        self.pool = pool
        self.game_processes = pool.processes
        self.collectors: dict[str, BehaviorCollectors] = {}
        self._result: StepResult | None = None  # Received and not yet answered.
        self._silent_polls = 0
        self._is_observed = False
        self.lineups = {}
        self._results = GameResults()

    @property
    def running(self) -> bool:
        return self.pool.running

    def start(self, stopwatch: Stopwatch) -> None:
        self._stopwatch = stopwatch
        self.pool.start()

    def receive(self) -> list[Any]:
        self._result = result = self._result or self.pool.receive()
        self._silent_polls = 0 if result else self._silent_polls + 1
        if self._silent_polls > _POLLS_BEFORE_A_PAUSE and self.pool.can_be_paused:
            self._stopwatch.skip()
        self._stopwatch.lap(GAME)
        events: list[Any] = self.pool.take_events()
        if result is None:
            return events
        teams = sorted(result.steps, key=lambda team: team.number)
        if new := [self._new_team(team, result.steps[team]) for team in teams if not self._knows(team)]:
            return events + new
        for generation in result.ended_generations:
            self._forget(generation)
        self._is_observed = True
        observed = [
            each
            for team in teams
            for each in self.collectors[team.behavior].observe(
                team, result.steps[team], result.stats, self.lineups.get(team.behavior)
            )
        ]
        if has_sides := bool(self.lineups) and len({n for c in self.collectors.values() for n in c.by_team}) > 1:
            self._results.add({team: [e for p, _ in observed if p.team == team for e in p.ended] for team in teams})
        return events + result.stats + [self._with_scores(*each, has_sides) for each in observed]

    def take(self, behavior: str, demand: Demand) -> list[Chunk]:
        if not self._is_observed:  # Or what is learned would depend on how long the game took.
            return []
        collectors = self.collectors[behavior]
        enough = 1 if demand.is_urgent else max(min(demand.steps, collectors.chunk_steps), 1)
        chunks = collectors.take(flush=collectors.waiting >= enough)
        if demand.is_done:
            collectors.retire()
        return chunks

    def send(self) -> None:
        if self._result and self._is_observed:
            decided = {team: self.collectors[team.behavior].by_team[team.number].act() for team in self._result.steps}
            self._result, self._is_observed = None, False
            self.pool.send({team: actions for team, actions in decided.items() if actions is not None})

    def add_team(self, event: NewTeam, settings: BehaviorSettings, policy: Policy, stream: int) -> None:
        collectors = self.collectors.setdefault(
            event.team.behavior, BehaviorCollectors(policy, settings.success_statistic)
        )
        collectors.add(event.team.number, stream)

    def set_parameters(self, parameters: Parameters, reset: bool = False) -> None:
        self.pool.set_parameters(parameters, reset)

    def renew(self, behavior: str) -> None:
        self.send()
        self._forget(None)
        self.collectors[behavior].renew()
        self.pool.reset()

    @contextmanager
    def trial_player(self, interrupts: Interrupts) -> Iterator[TrialPlayer]:
        self._result = None
        yield TrialPlayer(self.pool, interrupts)
        self.pool.restart()
        self._forget(None)

    def close(self) -> None:
        self.pool.close()

    def _with_scores(self, progress: Progress, collector: Collector, has_sides: bool) -> Progress:
        scored = collector.order.release(progress.time, needs_result=has_sides and progress.opponent is not None)
        return progress._replace(scored=scored) if scored else progress

    def _knows(self, team: Team) -> bool:
        return team.behavior in self.collectors and team.number in self.collectors[team.behavior].by_team

    def _new_team(self, team: Team, steps: Steps) -> NewTeam:
        agents = round(len(steps) / self.pool.share_reported)
        return NewTeam(team, self.pool.specs[team.behavior], self.pool.runtime, steps, agents)

    def _forget(self, generation: int | None) -> None:
        for collectors in self.collectors.values():
            collectors.forget(generation)
