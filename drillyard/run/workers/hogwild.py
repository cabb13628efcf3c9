"""Hogwild (Recht et al. 2011, arXiv:1106.5730): processes that each play and learn, on one model and with no lock.

The trainer's own process only keeps the books. It saves from a private copy, which nobody writes meanwhile.
"""

import math
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import torch

from drillyard.acting.policy import Policy
from drillyard.acting.rollout import chunk_steps
from drillyard.envs.sources import open_goal_reward
from drillyard.networks.normalizer import Moments
from drillyard.run.trainer import Learner
from drillyard.run.updater import Updater
from drillyard.run.workers.group import Fleet, Worker
from drillyard.run.workers.hosts import Host, ProcessHost
from drillyard.run.workers.messages import Brief, Delivery
from drillyard.run.workers.shared_memory import CommonMemory, adopt_moments, journals_of, merge_journals, moments_of
from drillyard.run.workers.worker import Crew, Recipe
from drillyard.trainers.goals import needs_goal_reward
from drillyard.trainers.optimizer import Setup


@dataclass
class Commons:
    path: Path
    step: int
    is_under_way: bool  # The run was resumed, or this process replaces another, so its buffer has a past to refill.
    moments: dict[str, Moments]


@dataclass
class Learned:
    updates: int = 0
    statistics: list[tuple[str, Sequence[float]]] = field(default_factory=list)
    journals: dict[str, Moments] = field(default_factory=dict)


@dataclass
class _Study:
    """One behavior in one process."""

    updater: Updater
    memory: CommonMemory
    chunk_steps: int
    step: int = 0  # The run's, when the shift began.
    handed_over: int = 0  # In this shift.


class LearningCrew(Crew):
    def __init__(self, recipe: Recipe, stack: ExitStack) -> None:
        super().__init__(recipe, stack)
        assert recipe.settings.hogwild is not None
        self._own = recipe.settings.hogwild
        self._studies: dict[str, _Study] = {}

    def make_policy(self, name: str, brief: Brief) -> Policy:
        def report(tag: str, values: Sequence[float]) -> None:
            self._delivery.learned.setdefault(name, Learned()).statistics.append((tag, values))

        assert brief.settings is not None
        spec, settings, commons, goal_reward = self._pool.specs[name], self._recipe.settings, brief.policy, None
        if needs_goal_reward(brief.settings):
            goal_reward = self._stack.enter_context(open_goal_reward(settings, self._factory, name))
        setup = Setup(spec, brief.settings, torch.device("cpu"), self._rng, report, "never", goal_reward)
        updater = Updater(name, setup, self._rng, settings.torch_settings.threads or 1, explores=True)
        memory = CommonMemory(updater.optimizer, commons.path, create=False)
        memory.attach(keeps_local_weights=self._own.mode == "synced")
        if commons.is_under_way:
            updater.optimizer.resume_experience(commons.path.parent, commons.step)
        self._studies[name] = _Study(updater, memory, chunk_steps(spec))
        return updater.policy

    def follow(self, name: str, brief: Brief) -> None:
        study = self._studies[name]
        study.step = study.updater.step = brief.policy.step
        study.handed_over = study.updater.policy.version = 0
        adopt_moments(study.updater.optimizer, brief.policy.moments)
        study.updater.publish()

    def collected(self, name: str) -> int:
        return self._studies[name].handed_over + super().collected(name)

    def observed(self, delivery: Delivery) -> None:
        for name, chunk in delivery.chunks:  # Of a team whose turn has ended.
            self._studies[name].updater.add(chunk)
        delivery.chunks.clear()
        for name, study in self._studies.items():
            troupe = self._company[name]
            if troupe.waiting >= max(min(study.updater.steps_wanted(), study.chunk_steps), 1):
                study.handed_over += troupe.waiting
                for chunk in troupe.flush():
                    study.updater.add(chunk)
                study.updater.advance(study.step + study.handed_over * self._own.learners)

    def wrap_up(self, delivery: Delivery) -> None:
        self.observed(delivery)
        for name, study in self._studies.items():
            learned = delivery.learned.setdefault(name, Learned())
            learned.updates, learned.journals = study.updater.policy.version, journals_of(study.updater.optimizer)


class HogwildFleet(Fleet):
    crew = LearningCrew

    def __init__(self, recipe: Recipe) -> None:
        assert recipe.settings.hogwild is not None
        super().__init__(recipe, recipe.settings.hogwild.learners)
        self.buffers = self.size
        self._folder = Path(
            self.stack.enter_context(tempfile.TemporaryDirectory(prefix="drillyard-", ignore_cleanup_errors=True))
        )
        self._memories: dict[str, tuple[Path, CommonMemory]] = {}
        self.stack.callback(self._memories.clear)  # Windows cannot remove a file that is mapped.

    def new_host(self, seat: int) -> Host:
        return ProcessHost(f"worker {seat}")

    def quota(self, learner: Learner) -> int:
        return math.ceil(min(learner.settings.max_steps - learner.step, learner.settings.summary_freq) / self.size)

    def policy_for(self, worker: Worker, learner: Learner) -> Commons:
        if learner.name not in self._memories:
            path = self._folder / f"{len(self._memories)}.bin"
            self._memories[learner.name] = path, CommonMemory(learner.optimizer, path, create=True)
        is_under_way = learner.step > 0 and (learner.first_step > 0 or worker.life >= self.size)
        return Commons(self._memories[learner.name][0], learner.step, is_under_way, moments_of(learner.optimizer))

    def unload(self, worker: Worker, delivery: Delivery) -> None:
        for name, learned in delivery.learned.items():
            if (learner := self.stage.learners[name]).has_learned_all:
                continue
            for tag, values in learned.statistics:
                learner.statistics.add(tag, values)
            merge_journals(learner.optimizer, learned.journals)
            self._memories[name][1].pull()
            learner.policy.version += learned.updates

    def learn(self) -> None:
        for learner in self.stage.learners.values():
            learner.learn()  # It has no experience, so this only notes when it has finished.
