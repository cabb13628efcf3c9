"""What a worker runs: a `LocalSource`, with copies of the policies. A request goes in, and a result answers it."""

import logging
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from drillyard.acting.actor_backend import ActorBackend
from drillyard.acting.policy import Exploration, Policy
from drillyard.acting.teams import Lineup
from drillyard.config.behavior import BehaviorSettings
from drillyard.config.run import RunSettings
from drillyard.demos.demo_file import float_image_order
from drillyard.envs.adapter import Parameters
from drillyard.envs.pool import EnvPool
from drillyard.envs.sources import create_pool
from drillyard.experience.chunk import Chunk
from drillyard.metrics.stopwatch import Stopwatch
from drillyard.networks.actor import Actor
from drillyard.run.source import LocalSource, NewTeam
from drillyard.specs import BehaviorSpec
from drillyard.system.seeds import child_seed


@dataclass(frozen=True)
class WorkerConfig:
    settings: RunSettings
    env_factory: Callable[..., Any] | None
    seed: int
    logs: Path
    recorded: dict[Any, BehaviorSpec]

    def create_pool(self, index: int, seed: int, logs: Path) -> EnvPool:
        return create_pool(self.settings, seed, logs, self.env_factory, index, self.recorded)


class PolicyState(NamedTuple):
    weights: dict[str, np.ndarray]
    version: int
    exploration: Exploration

    @staticmethod
    def of(policy: Policy) -> "PolicyState":
        weights = {name: tensor.numpy() for name, tensor in policy.backend.weights().items()}
        return PolicyState(weights, policy.version, policy.exploration)

    def load_into(self, policy: Policy) -> None:
        policy.backend.set_weights(self.weights)
        policy.version, policy.exploration = self.version, self.exploration


@dataclass
class RolloutRequest:
    """The dictionaries are by behavior. Of policies, lineups and parameters it has only those that have changed."""

    seconds: float  # The worker answers after this long,
    budgets: dict[str, int]  # or once it has this many transitions of any behavior. 0: that one is done.
    teams: list[tuple[NewTeam, BehaviorSettings, int]]  # Those of the last result, each with its stream.
    policies: dict[str, Any]  # A PolicyState, or with Hogwild a SharedState.
    lineups: dict[str, Lineup]
    parameters: Parameters | None
    reset: bool


@dataclass
class RolloutResult:
    events: list[Any] = field(default_factory=list)
    chunks: list[tuple[str, Chunk]] = field(default_factory=list)
    log: list[tuple[int, str]] = field(default_factory=list)
    is_running: bool = True


class RolloutWorker(logging.Handler):
    """It answers between observing and acting, so every action of the next result is taken by the next policies."""

    def __init__(self, config: WorkerConfig, index: int, generation: int) -> None:
        """`generation` counts the run's workers, replacements too."""
        super().__init__()
        self.config = config
        self.seed = child_seed(config.seed, generation)
        self._generation = generation
        self.result = RolloutResult()
        self.stack = ExitStack()
        self._rng = np.random.default_rng(self.seed)
        self._policies: dict[str, Policy] = {}
        self._has_started = False
        self.capture_log()
        torch.manual_seed(self.seed)
        torch.set_num_threads(1)
        logs = config.logs / f"worker-{index}"
        if not config.logs.is_dir():  # The run's folder is on another machine.
            logs = Path(self.stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        self.source = self.stack.enter_context(closing(LocalSource(config.create_pool(index, self.seed, logs))))

    def work(self, request: RolloutRequest) -> RolloutResult:
        deadline = time.monotonic() + request.seconds
        with float_image_order(self.config.settings.env_settings.float_image_order):
            self._apply(request)
        while self.source.running:
            self.source.send()
            self.result.events += (events := self.source.receive())
            self.after_receive()
            has_enough = any(0 < budget <= self.collected(name) for name, budget in request.budgets.items())
            if has_enough or time.monotonic() > deadline or any(isinstance(event, NewTeam) for event in events):
                break
        self.complete_result()
        result, self.result = self.result, RolloutResult()
        result.is_running = self.source.running
        return result

    def make_policy(self, event: NewTeam, settings: BehaviorSettings, state: Any) -> Policy:
        actor = Actor.of(event.spec, settings)
        return Policy(ActorBackend(actor), self._rng, settings.network_settings.deterministic)

    def set_policy(self, name: str, state: Any) -> None:
        state.load_into(self._policies[name])

    def collected(self, name: str) -> int:
        return self.source.collectors[name].waiting

    def after_receive(self) -> None:
        """A chance to learn."""

    def complete_result(self) -> None:
        for name, collectors in self.source.collectors.items():
            self.result.chunks += [(name, chunk) for chunk in collectors.take(flush=collectors.waiting > 0)]

    def capture_log(self) -> None:
        logger = logging.getLogger("drillyard")
        logger.handlers, logger.propagate = [self], False
        logger.setLevel(logging.INFO)

    def emit(self, record: logging.LogRecord) -> None:
        self.result.log.append((record.levelno, record.getMessage()))

    def close(self) -> None:
        self.stack.close()

    def _apply(self, request: RolloutRequest) -> None:
        for event, settings, _ in request.teams:
            if (name := event.team.behavior) not in self._policies:
                self._policies[name] = self.make_policy(event, settings, request.policies[name])
        for name, state in request.policies.items():
            self.set_policy(name, state)
        self.source.lineups |= request.lineups
        if request.parameters is not None:  # Workers should not all draw the same values.
            own = {name: sampler.reseeded(self._generation) for name, sampler in request.parameters.items()}
            self.source.set_parameters(own, request.reset and self._has_started)
        for event, settings, stream in request.teams:
            self.source.add_team(event, settings, self._policies[event.team.behavior], stream)
        for name in (name for name, budget in request.budgets.items() if not budget):
            self.source.collectors[name].retire()
        if not self._has_started:
            self._has_started = True
            self.source.start(Stopwatch())
