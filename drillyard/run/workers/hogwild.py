"""Hogwild (Recht et al. 2011, arXiv:1106.5730): processes that each play and learn, on one model and with no lock.

The session's own trainers get no experience. They count, and save a private copy that nobody writes meanwhile.
"""

import math
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from drillyard.acting.policy import Policy
from drillyard.config.behavior import BehaviorSettings
from drillyard.config.run import TorchSettings
from drillyard.envs.sources import open_goal_reward
from drillyard.experience.chunk import Chunk
from drillyard.networks.normalizer import Moments
from drillyard.run.hooks import Hook
from drillyard.run.learner import Learner
from drillyard.run.source import Demand, NewTeam
from drillyard.run.trainer import Trainer
from drillyard.run.workers.group import WorkerGroup, WorkerHandle
from drillyard.run.workers.shared_memory import SharedMemory, adopt_moments, journals_of, merge_journals, moments_of
from drillyard.run.workers.worker import RolloutWorker, WorkerConfig
from drillyard.system.remote import ProcessRemote, Remote
from drillyard.trainers.goals import needs_goal_reward


class SharedState(NamedTuple):
    """What a worker is told of a behavior."""

    path: Path  # Of the shared memory.
    step: int
    step_budget: int
    is_under_way: bool  # The run was resumed, or this worker replaces another, so its buffer has a past to refill.
    moments: dict[str, Moments]


class WorkerUpdates(NamedTuple):
    """An event: what one worker has learned of a behavior since its last result."""

    behavior: str
    updates: int
    statistics: list[tuple[str, list[float]]]
    journals: dict[str, Moments]


class HogwildWorker(RolloutWorker):
    def __init__(self, config: WorkerConfig, index: int, generation: int) -> None:
        super().__init__(config, index, generation)
        assert config.settings.hogwild is not None
        self._own = config.settings.hogwild
        self._trainers: dict[str, Trainer] = {}
        self._handed_over: Counter[str] = Counter()  # Since the request.

    def make_policy(self, event: NewTeam, settings: BehaviorSettings, state: SharedState) -> Policy:
        name = event.team.behavior
        run = self.config.settings
        goal_reward = None
        if needs_goal_reward(settings):
            goal_reward = self.stack.enter_context(open_goal_reward(run, self.config.env_factory, name))
        hardware = TorchSettings.model_construct(
            device="cpu", threads=run.torch_settings.threads or 1, compile=run.torch_settings.compile
        )
        self._trainers[name] = trainer = Trainer(
            name, event.spec, settings, hardware, self.seed, Learner(), goal_reward
        )
        SharedMemory(trainer.optimizer, state.path, create=False).attach(keeps_local_weights=self._own.mode == "synced")
        if state.is_under_way:
            trainer.optimizer.resume_experience(state.path.parent, state.step)
        return trainer.policy

    def set_policy(self, name: str, state: SharedState) -> None:
        trainer = self._trainers[name]
        trainer.step = trainer.update_step = state.step
        trainer.policy.version = self._handed_over[name] = 0
        adopt_moments(trainer.optimizer, state.moments)
        trainer.sync_weights()

    def collected(self, name: str) -> int:
        return self._handed_over[name] + super().collected(name)

    def after_receive(self) -> None:
        for name, trainer in self._trainers.items():
            for chunk in self.source.take(name, trainer.demand()):
                self._handed_over[name] += len(chunk.transitions)
                # An estimate of the run's, for the schedules. The session alone says when a behavior is done.
                step = trainer.step + len(chunk.transitions) * self._own.learners
                trainer.step = int(min(step, trainer.settings.step_limit - 1))
                trainer.add(chunk)
            trainer.advance()

    def complete_result(self) -> None:
        for name, trainer in self._trainers.items():
            statistics = [(tag, summary.full_dist) for tag, summary in trainer.statistics.summarize(0).items()]
            updates = WorkerUpdates(name, trainer.policy.version, statistics, journals_of(trainer.optimizer))
            self.result.events.append(updates)


class SharedWeights(Hook):
    """Puts each trainer's tensors where the workers can map them, and takes up what they have learned."""

    def __init__(self, session: Any) -> None:
        super().__init__(session)
        self._group: HogwildGroup = session.source
        self._memories: dict[str, SharedMemory] = {}
        self._was_resumed: dict[str, bool] = {}
        self._group.stack.callback(self._memories.clear)  # Windows cannot remove a file that is mapped.

    def on_trainer(self, trainer: Trainer) -> None:
        path = self._group.folder / f"{len(self._memories)}.bin"
        self._memories[trainer.name] = SharedMemory(trainer.optimizer, path, create=True)
        self._was_resumed[trainer.name] = trainer.step > 0
        self._share(trainer)

    def on_event(self, event: Any) -> None:
        if isinstance(event, WorkerUpdates) and not (trainer := self.trainers[event.behavior]).has_finished:
            for tag, values in event.statistics:
                trainer.statistics.add(tag, values)
            merge_journals(trainer.optimizer, event.journals)
            self._memories[trainer.name].pull()
            trainer.count_updates(event.updates)
            self._share(trainer)

    def _share(self, trainer: Trainer) -> None:
        name, settings = trainer.name, trainer.settings
        budget = math.ceil(min(settings.step_limit - trainer.step, settings.summary_freq) / self._group.size)
        moments = moments_of(trainer.optimizer)
        self._group.shared[name] = SharedState(
            self._memories[name].path, trainer.step, budget, self._was_resumed[name], moments
        )


class HogwildGroup(WorkerGroup):
    worker_class = HogwildWorker
    hooks = (SharedWeights,)

    def __init__(self, config: WorkerConfig) -> None:
        assert config.settings.hogwild is not None
        super().__init__(config, config.settings.hogwild.learners)
        self.buffers = self.size
        self.shared: dict[str, SharedState] = {}
        self.folder = Path(tempfile.mkdtemp(prefix="drillyard-"))
        self.stack.callback(shutil.rmtree, self.folder, ignore_errors=True)  # Windows keeps what is still mapped.

    def take(self, behavior: str, demand: Demand) -> list[Chunk]:
        self.demands[behavior] = demand
        return []

    def new_remote(self, index: int, make: Callable[[], RolloutWorker]) -> Remote:
        return ProcessRemote(f"worker {index}", make)

    def step_budget(self, behavior: str) -> int:
        return self.shared[behavior].step_budget

    def policy_state(self, worker: WorkerHandle, behavior: str) -> SharedState:
        state, is_replacement = self.shared[behavior], worker.generation >= self.size
        return state._replace(is_under_way=state.is_under_way or (is_replacement and state.step > 0))
