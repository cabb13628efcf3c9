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

import numpy as np
import torch
from torch import Tensor, nn

from drillyard.acting.policy import Policy
from drillyard.config.behavior import BehaviorSettings
from drillyard.config.run import TorchSettings
from drillyard.envs.sources import open_goal_reward
from drillyard.experience.chunk import Chunk
from drillyard.networks.normalizer import Moments, RunningMoments
from drillyard.optim.adam import Adam
from drillyard.run.hardware import Learner
from drillyard.run.hooks import Hook
from drillyard.run.source import Demand, NewTeam
from drillyard.run.trainer import Trainer
from drillyard.run.workers.group import WorkerGroup, WorkerHandle
from drillyard.run.workers.worker import RolloutWorker, WorkerConfig
from drillyard.system.remote import ProcessRemote, Remote
from drillyard.trainers.hindsight import needs_goal_reward

_ALIGNMENT = 64


class SharedMemory:
    """A file that several processes map, with every saved tensor: networks, targets, Adam's moments and its steps."""

    def __init__(self, optimizer: nn.Module, path: Path, create: bool) -> None:
        self.path, saved = path, optimizer.state_dict().keys()
        named = [*optimizer.named_parameters(), *optimizer.named_buffers()]
        self._optimizer, self._own = optimizer, [tensor for name, tensor in named if name in saved]
        sizes = [math.ceil(tensor.nbytes / _ALIGNMENT) * _ALIGNMENT for tensor in self._own]
        whole = torch.from_numpy(np.memmap(path, np.uint8, "w+" if create else "r+", shape=sum(sizes)))
        self._shared = [
            part[: tensor.nbytes].view(tensor.dtype).view(tensor.shape)
            for tensor, part in zip(self._own, whole.split(sizes), strict=True)
        ]
        if create:
            _copy(self._shared, self._own)

    def pull(self) -> None:
        _copy(self._own, self._shared)

    def attach(self, keeps_local_weights: bool) -> None:
        """From now on the optimizer works on the shared tensors, or steps them and copies the result.

        Adam takes gradients as values, so none is left on a weight to pile up or to reach another process.
        """
        self.pull()
        twins = {id(own): shared for own, shared in zip(self._own, self._shared, strict=True)}
        adams = [module for module in self._optimizer.modules() if isinstance(module, Adam)]
        local = {id(tensor) for adam in adams for tensor in adam.trained if keeps_local_weights}
        for tensor in self._own:
            if id(tensor) not in local:
                tensor.data = twins[id(tensor)]
        for adam in adams:
            adam.share([twins[id(tensor)] for tensor in adam.trained] if keeps_local_weights else None)


@torch.no_grad()
def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


def _running(optimizer: nn.Module) -> dict[str, RunningMoments]:
    return {name: module for name, module in optimizer.named_modules() if isinstance(module, RunningMoments)}


# A lost write would bias statistics for good, so they are not raced for. Each process journals what it has seen, the
# trainer merges the journals, and each process then takes over the result.


def moments_of(optimizer: nn.Module) -> dict[str, Moments]:
    return {name: module.moments for name, module in _running(optimizer).items()}


def adopt_moments(optimizer: nn.Module, merged: dict[str, Moments]) -> None:
    for name, module in _running(optimizer).items():
        module.moments = merged[name]
        module.moments.journal = Moments(module.moments.mean.shape)
        module.refresh()


def journals_of(optimizer: nn.Module) -> dict[str, Moments]:
    return {name: each.journal for name, each in moments_of(optimizer).items() if each.journal}


def merge_journals(optimizer: nn.Module, journals: dict[str, Moments]) -> None:
    for name, module in _running(optimizer).items():
        if (journal := journals[name]).count.any():
            module.moments.merge(journal.count, journal.mean, journal.squares)
            module.refresh()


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
            trainer.optimizer.advance_average()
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
