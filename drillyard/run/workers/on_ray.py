"""Workers on Ray that only play. Their raw chunks reach one learner, so its statistics are those of all the data."""

import math
import time
from collections import defaultdict
from typing import Any

import numpy as np

from drillyard.experience.chunk import Chunk
from drillyard.run.source import Stage
from drillyard.run.trainer import Learner
from drillyard.run.workers.group import SHORTEST_SHIFT_SECONDS, Fleet, Worker
from drillyard.run.workers.hosts import Host, RayHost
from drillyard.run.workers.messages import Delivery, Snapshot
from drillyard.run.workers.worker import Crew, Recipe
from drillyard.system.cluster import connected, import_ray

_LONGEST_SHIFT_SECONDS = 10


class RolloutFleet(Fleet):
    """Lag is bounded by waiting, never by dropping experience: an update waits for the jobs that it would make too
    old, and workers wait when they are an update's worth ahead."""

    crew = Crew

    def __init__(self, recipe: Recipe) -> None:
        assert recipe.settings.ray is not None
        import_ray()
        self._own = recipe.settings.ray
        super().__init__(recipe, self._own.workers)
        self.patience = recipe.settings.env_settings.timeout_wait
        self._ray: Any = None
        self._closing: dict[Worker, dict[tuple[str, int], Chunk]] = defaultdict(dict)

    def start(self, stage: Stage) -> None:
        cpus = math.ceil(self.size * self._own.cpus_per_worker)
        self._ray = self.stack.enter_context(connected(self._own.address, cpus))
        super().start(stage)

    def new_host(self, seat: int) -> Host:
        return RayHost(self._ray, self._own.cpus_per_worker)

    def quota(self, learner: Learner) -> int:
        ahead = learner.optimizer.most_steps_ahead()
        promised = sum(worker.quotas.get(learner.name, 0) for worker in self.workers if worker.job)
        room = learner.optimizer.steps_until_update() + (ahead if self._own.max_lag else 0) - promised
        return max(min(room, math.ceil(ahead / self.size), learner.chunk_steps), 0)

    def policy_for(self, worker: Worker, learner: Learner) -> Snapshot | None:
        return None if worker.behaviors[learner.name] == learner.policy.version else Snapshot.of(learner.policy)

    def unload(self, worker: Worker, delivery: Delivery) -> None:
        for name, chunk in delivery.chunks:
            self._closing[worker][name, chunk.source] = _closing(chunk)
            self._hand_over(name, chunk)

    def write_off(self, worker: Worker) -> None:
        for (name, _), chunk in self._closing.pop(worker, {}).items():
            self._hand_over(name, chunk)

    def learn(self) -> None:
        for name, learner in self.stage.learners.items():
            version, began = learner.policy.version, time.monotonic()
            acting = [worker.behaviors[name] for worker in self.workers if worker.job and name in worker.quotas]
            if learner.is_done or all(version + 1 - theirs <= self._own.max_lag for theirs in acting):
                learner.learn()
            if learner.policy.version != version:  # A shift outlasts an update, or workers would idle through it.
                wanted = 2 * (time.monotonic() - began)
                self.shift_seconds = min(max(wanted, SHORTEST_SHIFT_SECONDS), _LONGEST_SHIFT_SECONDS)

    def _hand_over(self, name: str, chunk: Chunk) -> None:
        learner = self.stage.learners[name]
        learner.updater.logs_lag = True
        learner.take([chunk])
        learner.updater.add_waiting()


def _closing(chunk: Chunk) -> Chunk:
    """What would follow this chunk if its open decisions were abandoned. It lets the learner forget them."""
    columns = {name: column[chunk.held] for name, column in chunk.columns.items()}
    return Chunk(chunk.source, columns, len(chunk.held), np.zeros(0, np.int64))
