"""Workers on Ray that only play. Their raw chunks reach one trainer, so its statistics are those of all the data."""

import math
import time
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from drillyard.acting.collector import chunk_steps
from drillyard.experience.chunk import Chunk
from drillyard.metrics.stopwatch import Stopwatch
from drillyard.run.source import Demand
from drillyard.run.workers.group import SHORTEST_TIME_BUDGET, WorkerGroup, WorkerHandle
from drillyard.run.workers.worker import PolicyState, RolloutResult, RolloutWorker, WorkerConfig
from drillyard.system.remote import RayRemote, Remote, connected, import_ray

_LONGEST_TIME_BUDGET = 10  # Seconds.


class RayGroup(WorkerGroup):
    """Lag is bounded by waiting, never by dropping experience: chunks wait for the jobs that their update would make
    too old, and workers wait when they are an update's worth ahead."""

    def __init__(self, config: WorkerConfig) -> None:
        assert config.settings.ray is not None
        self._own = config.settings.ray
        super().__init__(config, self._own.workers)
        import_ray()  # After the checks, so that nobody installs it for a run that cannot work.
        self.patience = config.settings.env_settings.timeout_wait
        self._chunks: dict[str, list[Chunk]] = defaultdict(list)
        self._closing: dict[WorkerHandle, dict[tuple[str, int], Chunk]] = defaultdict(dict)
        self._handed_over: dict[str, tuple[int, float]] = {}  # By behavior: its policy's version then, and the time.

    def start(self, stopwatch: Stopwatch) -> None:
        self.stack.enter_context(connected(self._own.address, math.ceil(self.size * self._own.cpus_per_worker)))
        super().start(stopwatch)

    def take(self, behavior: str, demand: Demand) -> list[Chunk]:
        chunks, version = self._chunks[behavior], self.policies[behavior].version
        self.demands[behavior] = demand._replace(steps=demand.steps - sum(len(chunk.transitions) for chunk in chunks))
        super().send()  # Now, so that they play during the update.
        acting = [worker.versions[behavior] for worker in self.workers if worker.job and behavior in worker.budgets]
        is_too_soon = (
            self.demands[behavior].steps <= 0 and version + 1 - min(acting, default=math.inf) > self._own.max_lag
        )
        if not chunks or (is_too_soon and not demand.is_done):
            return []
        self._handed_over[behavior], self.poll_seconds = (version, time.monotonic()), 0  # The demand will have changed.
        return self._chunks.pop(behavior)

    def send(self) -> None:
        while self._handed_over:
            behavior, (version, then) = self._handed_over.popitem()
            if self.policies[behavior].version != version:  # A job outlasts an update, or workers would idle in it.
                self.time_budget = min(max(2 * (time.monotonic() - then), SHORTEST_TIME_BUDGET), _LONGEST_TIME_BUDGET)
        super().send()

    def new_remote(self, index: int, make: Callable[[], RolloutWorker]) -> Remote:
        return RayRemote(make, num_cpus=self._own.cpus_per_worker, scheduling_strategy="SPREAD")

    def step_budget(self, behavior: str) -> int:
        demand = self.demands[behavior]
        promised = sum(worker.budgets.get(behavior, 0) for worker in self.workers if worker.job)
        room = demand.steps + (demand.ahead if self._own.max_lag else 0) - promised
        return max(min(room, math.ceil(demand.ahead / self.size), chunk_steps(self.policies[behavior].backend.spec)), 0)

    def policy_state(self, worker: WorkerHandle, behavior: str) -> PolicyState | None:
        policy = self.policies[behavior]
        return None if worker.versions[behavior] == policy.version else PolicyState.of(policy)

    def accept_chunks(self, worker: WorkerHandle, result: RolloutResult | None) -> None:
        for name, chunk in result.chunks if result else ():
            self._chunks[name].append(chunk)
            self._closing[worker][name, chunk.stream] = _closing(chunk)
        for (name, _), chunk in () if result else self._closing.pop(worker, {}).items():
            self._chunks[name].append(chunk)
        self.demands.clear()  # They do not count these chunks yet.


def _closing(chunk: Chunk) -> Chunk:
    """What would follow this chunk if its open decisions were abandoned. It lets the optimizer forget them."""
    columns = {name: column[chunk.held] for name, column in chunk.columns.items()}
    return Chunk(chunk.stream, columns, len(chunk.held), np.zeros(0, np.int64))
