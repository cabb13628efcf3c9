"""Carries chunks to an optimizer and its new weights back to the policy, in the training loop or beside it."""

import copy
import logging
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from drillyard.acting.policy import Policy
from drillyard.errors import RunError
from drillyard.experience.chunk import Chunk
from drillyard.optim.adam import Adam
from drillyard.run.background import Background
from drillyard.run.hardware import threads_for_update, torch_threads
from drillyard.system.machine import usable_cores
from drillyard.system.plugins import user_errors
from drillyard.trainers.optimizer import Setup
from drillyard.trainers.registry import build_optimizer

log = logging.getLogger(__name__)

_MOST_FAILED_UPDATES = 3


class Updater:
    """In a thread, only `Optimizer.learn` runs beside the game, while the policy acts with a copy of the actor.

    Chunks wait until the update has ended. Once they hold a whole update's worth the game waits too, so experience is
    at most one update old when it is learned from, or two of SAC's bursts, unless its outcome came late.
    """

    def __init__(self, name: str, setup: Setup, rng: np.random.Generator, threads: int | None, explores: bool) -> None:
        self.step, self._explores = 0, explores  # The behavior's step at the last update.
        self._unreported: deque[tuple[str, Sequence[float]]] = deque()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(int(setup.rng.integers(2**63)))
            deferring = replace(setup, report=lambda tag, values: self._unreported.append((tag, values)))
            self.optimizer = optimizer = build_optimizer(deferring)
        self._name, self._report, settings = name, setup.report, setup.settings
        self._threads = threads or threads_for_update(optimizer, setup.spec, settings.hyperparameters.batch_size)
        # Beside the game, an update leaves it a core.
        beside = threads or max(min(self._threads, usable_cores() - 1), 1)
        self._background = Background(beside) if settings.threaded else None
        actor = copy.deepcopy(optimizer.actor) if settings.threaded else optimizer.actor
        self.policy = Policy(actor, rng, settings.network_settings.deterministic)
        self._adams = [module for module in optimizer.modules() if isinstance(module, Adam)]
        self._waiting: list[Chunk] = []
        self._waiting_steps = self._failed_updates = 0
        self._is_due, self.logs_lag = False, settings.threaded
        self.publish()

    def steps_wanted(self) -> int:
        """How many more transitions it takes before `advance` has something to do."""
        if self._background and self._background.is_busy:
            return self.optimizer.most_steps_ahead() - self._waiting_steps
        return self.optimizer.steps_until_update()

    def add(self, chunk: Chunk) -> None:
        self._waiting.append(chunk)
        self._waiting_steps += len(chunk.transitions)

    def add_waiting(self) -> None:
        """The first half of `advance`. No update may be running."""
        for chunk in self._waiting:
            if self.logs_lag and len(versions := chunk.columns["version"][chunk.transitions]):
                self._report("Policy/Lag", [self.policy.version - float(versions.mean())])
            self.optimizer.add(chunk)
        self._waiting, self._waiting_steps = [], 0
        self._pass_on_statistics()
        self._is_due = self.optimizer.steps_until_update() <= 0

    def advance(self, step: int) -> None:
        if self._background and self._background.is_busy:
            self.settle(wait=self.steps_wanted() <= 0)
            if self._background.is_busy:
                return
        if self._waiting:
            self.add_waiting()
        if not self._is_due:
            return
        self.step, self._is_due = step, False
        if self._background:
            self._background.start(lambda: self._learn(step))
        else:
            with torch_threads(self._threads):
                self._learn(step)
            self._conclude()

    def finish(self, step: int) -> None:
        """The last `advance`."""
        self.settle()
        self.advance(step)
        self.settle()

    def settle(self, wait: bool = True) -> None:
        """After this, with `wait`, the optimizer may be read."""
        if self._background and self._background.finish(wait):
            self._conclude()

    def publish(self) -> None:
        """Makes the policy act with the optimizer's present actor."""
        if self.policy.actor is not self.optimizer.actor:
            self.policy.actor.load_state_dict(self.optimizer.actor.state_dict())
        self.policy.refresh()
        if self._explores:
            self.policy.exploration = self.optimizer.exploration(self.step)

    def close(self) -> None:
        if self._background:
            self._background.close()

    def _learn(self, step: int) -> None:
        with user_errors(f"the update of '{self._name}'"):
            self.optimizer.learn(step)

    def _conclude(self) -> None:
        self.policy.version += 1
        self.publish()
        self._pass_on_statistics()
        skipped = sum(adam.take_skipped() for adam in self._adams)
        self._failed_updates = self._failed_updates + 1 if skipped else 0
        advice = "Look for huge rewards or observations, set normalize: true, or lower learning_rate."
        if self._failed_updates >= _MOST_FAILED_UPDATES:
            raise RunError(f"Training of '{self._name}' has diverged: its gradients are no longer finite. {advice}")
        if skipped:
            log.warning(f"{self._name}: skipped {skipped} gradient steps that were not finite. {advice}")

    def _pass_on_statistics(self) -> None:
        """From this thread only, since statistics reach the curriculum and users' writers."""
        while self._unreported:
            self._report(*self._unreported.popleft())
