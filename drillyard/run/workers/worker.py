"""What a worker runs: a pool of environments, and copies of the policies to act in it."""

import logging
import os
import pickle
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import torch

from drillyard import __version__
from drillyard.acting.policy import Policy
from drillyard.acting.rollout import Arrival, Company, Troupe
from drillyard.config.behavior import BehaviorSettings
from drillyard.config.run import RunSettings
from drillyard.demos.demo_file import float_image_order
from drillyard.envs.pool import StepResult
from drillyard.envs.sources import OneObject, create_pool
from drillyard.errors import DrillyardError, InputError
from drillyard.networks.actor import Actor
from drillyard.run.workers.messages import Brief, Delivery, Orders, Snapshot
from drillyard.specs import BehaviorSpec
from drillyard.system.plugins import user_errors
from drillyard.system.seeds import child_seed


@dataclass(frozen=True)
class Recipe:
    """How to set up one worker."""

    settings: RunSettings
    packed_factory: bytes  # Unpacked once the worker can import what the learner can.
    seed: int
    logs: Path
    folder: Path
    import_path: list[str]
    recorded: dict[str, BehaviorSpec]
    seat: int = 0
    life: int = 0  # Counts the run's workers, replacements too.

    @staticmethod
    def of(
        settings: RunSettings,
        factory: Callable[..., Any] | None,
        seed: int,
        logs: Path,
        recorded: dict[str, BehaviorSpec],
    ) -> "Recipe":
        if isinstance(factory, OneObject) or not settings.launches_envs:
            raise InputError(
                "Each worker starts environments of its own, so ray and hogwild need --env with a build, an id or a "
                "function that makes one."
            )
        try:
            packed = cloudpickle.dumps(factory)
            cloudpickle.dumps(settings)
        except Exception as error:
            raise InputError(f"The environment's function or env_kwargs cannot be sent to a worker: {error}") from error
        return Recipe(settings, packed, seed, logs.absolute(), Path.cwd(), list(sys.path), recorded)

    def pack(self, crew: "type[Crew]", seat: int, life: int) -> bytes:
        content = cloudpickle.dumps((crew, replace(self, seat=seat, life=life)))
        return pickle.dumps((__version__, str(self.folder), self.import_path, content))


class Crew:
    """A delivery is made between observing and acting, so every action in the next one is taken by the next orders."""

    def __init__(self, recipe: Recipe, stack: ExitStack) -> None:
        self._recipe, self._stack = recipe, stack
        self._seed = child_seed(recipe.seed, recipe.life)
        self._rng = np.random.default_rng(self._seed)
        torch.manual_seed(self._seed)
        torch.set_num_threads(1)
        stack.enter_context(float_image_order(recipe.settings.env_settings.float_image_order))
        logs = recipe.logs / f"worker-{recipe.seat}"
        if not recipe.logs.is_dir():  # The run's folder is on another machine.
            logs = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        self._factory = pickle.loads(recipe.packed_factory)
        self._pool = create_pool(recipe.settings, self._seed, logs, self._factory, recipe.seat, recipe.recorded)
        stack.callback(self._pool.close)
        self._company, self._delivery = Company(), Delivery()
        self._orders: Orders | None = None
        self._report: StepResult | None = None  # Received and not yet answered.
        self._is_observed = False

    def work(self, orders: Orders) -> Delivery:
        deadline = time.monotonic() + orders.seconds
        self._obey(orders)
        while self._pool.running:
            self._answer()
            if self._report is None:
                self._report, self._is_observed = self._pool.receive(), False
            if self._report is not None and not self._observe(self._report):
                break
            if time.monotonic() > deadline or any(0 < b.quota <= self.collected(n) for n, b in orders.briefs.items()):
                break
        self.wrap_up(self._delivery)
        delivery, self._delivery = self._delivery, Delivery()
        delivery.is_running = self._pool.running
        return delivery

    def make_policy(self, name: str, brief: Brief) -> Policy:
        assert brief.settings is not None
        return self._blank_policy(name, brief.settings)

    def follow(self, name: str, brief: Brief) -> None:
        if brief.policy is not None:
            _load(self._company[name].policy, brief.policy)

    def collected(self, name: str) -> int:
        return self._company[name].waiting

    def observed(self, delivery: Delivery) -> None:
        """Called between observing and acting."""

    def wrap_up(self, delivery: Delivery) -> None:
        for name, troupe in self._company.items():
            delivery.chunks += [(name, chunk) for chunk in (troupe.flush() if troupe.waiting else ())]

    def _obey(self, orders: Orders) -> None:
        before, self._orders = self._orders, orders
        for name, brief in orders.briefs.items():
            if brief.settings is not None:
                opponent = self._blank_policy(name, brief.settings) if brief.opponent else None
                self._company[name] = Troupe(self.make_policy(name, brief), opponent)
            self.follow(name, brief)
            if brief.opponent and (opponent := self._company[name].opponent):
                _load(opponent, brief.opponent)
        if orders.parameters is not None:
            life = self._recipe.life  # Workers should not all draw the same values.
            self._pool.set_parameters({name: each.reseeded(life) for name, each in orders.parameters.items()})
        if before is None:
            self._pool.start()
        elif orders.resets != before.resets:
            self._pool.reset()
            self._answer()
            for name, troupe in self._company.items() if orders.learning_team != before.learning_team else ():
                self._delivery.chunks += [(name, chunk) for chunk in troupe.assign(orders.learning_team)]
        for (name, number), source in orders.sources.items():
            self._company[name].add(number, source)
            self._company[name].cast(number, is_learning=number == orders.learning_team)
        for name, brief in orders.briefs.items():
            if not brief.quota:
                self._company[name].retire()

    def _answer(self) -> None:
        if self._report is not None and self._is_observed:
            self._pool.send(self._company.act(self._report))
            self._report = None

    def _observe(self, report: StepResult) -> bool:
        """False if the report must wait for the next orders."""
        if strangers := self._company.strangers_in(report):
            self._delivery.arrivals = [Arrival.of(team, report, self._pool) for team in strangers]
            return False
        self._delivery.stats += report.stats
        self._delivery.progress += self._company.observe(report)
        self._is_observed = True
        self.observed(self._delivery)
        return True

    def _blank_policy(self, name: str, settings: BehaviorSettings) -> Policy:
        actor = Actor(self._pool.specs[name], settings.network_settings, settings.hyperparameters.policy_kind)
        return Policy(actor, self._rng, settings.network_settings.deterministic)


def _load(policy: Policy, snapshot: Snapshot) -> None:
    policy.actor.load_state_dict({name: torch.from_numpy(values) for name, values in snapshot.weights.items()})
    policy.version, policy.exploration = snapshot.version, snapshot.exploration
    policy.refresh()


class Outpost(logging.Handler):
    """A crew as its host sees it: bytes in and bytes out, with its log and its errors among them."""

    def __init__(self) -> None:
        super().__init__()
        self._stack = ExitStack()
        self._crew: Crew | None = None
        self._log: list[tuple[int, str]] = []

    def capture_log(self) -> None:
        logger = logging.getLogger("drillyard")
        logger.handlers, logger.propagate = [self], False
        logger.setLevel(logging.INFO)

    def emit(self, record: logging.LogRecord) -> None:
        self._log.append((record.levelno, record.getMessage()))

    def serve(self, packed_recipe: bytes | None, packed_orders: bytes) -> bytes:
        try:
            with user_errors("a worker"):
                if packed_recipe is not None:
                    self._crew = self._set_up(*pickle.loads(packed_recipe))
                assert self._crew is not None
                delivery = self._crew.work(pickle.loads(packed_orders))
        except DrillyardError as error:
            error.add_note(traceback.format_exc())  # A traceback does not survive pickling.
            return pickle.dumps(error)
        delivery.log, self._log = self._log, []
        return pickle.dumps(delivery, pickle.HIGHEST_PROTOCOL)

    def disband(self) -> None:
        self._stack.close()

    def _set_up(self, version: str, folder: str, import_path: list[str], content: bytes) -> Crew:
        if version != __version__:
            raise InputError(f"A worker has Drillyard {__version__}, and the learner {version}. Install the same one.")
        with suppress(OSError):  # Relative paths mean the same wherever this folder exists.
            os.chdir(folder)
        sys.path += [entry for entry in import_path if entry not in sys.path]
        crew, recipe = pickle.loads(content)
        made: Crew = crew(recipe, self._stack)
        return made
