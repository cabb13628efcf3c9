"""One behavior's training: its networks, its counters and its statistics."""

import json
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import Any

import numpy as np

from drillyard.acting.collector import Episodes
from drillyard.acting.policy import Policy
from drillyard.acting.rollout import Progress, chunk_steps
from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.config.behavior import BehaviorSettings
from drillyard.config.run import TorchSettings
from drillyard.experience.chunk import Chunk
from drillyard.metrics.statistics import ENTROPY, EPISODE_LENGTH, GROUP_REWARD, REWARD, Statistics
from drillyard.run.hardware import device_for
from drillyard.run.hooks.best_model import Judge
from drillyard.run.hooks.diagnostics import Health
from drillyard.run.hooks.opponents import Opponents
from drillyard.run.start.shared_bodies import leave_body
from drillyard.run.updater import Updater
from drillyard.specs import Aggregation, BehaviorSpec, GoalReward, Runtime, Steps
from drillyard.trainers.optimizer import Setup


class Learner:
    def __init__(
        self,
        name: str,
        spec: BehaviorSpec,
        settings: BehaviorSettings,
        runtime: Runtime,
        statistics: Statistics,
        hardware: TorchSettings,
        seed: int,
        inference: bool,
        goal_reward: GoalReward | None = None,
    ) -> None:
        self.name, self.spec, self.settings, self.runtime = name, spec, settings, runtime
        self.statistics, self.inference = statistics, inference
        self.step = self.first_step = self._summarized_step = self.saved_step = self.dataset_step = 0
        self.dataset_interval: int | None = (
            None if inference else getattr(settings.hyperparameters, "dataset_interval", None)
        )
        self.recent_scores: deque[float] = deque(maxlen=100)
        self.teams: set[int] = set()
        self.has_learned_all = False
        self._sources = 0

        # Seeded by name, so that a behavior trains the same whichever others there are.
        acting_rng, self._learning_rng = np.random.default_rng([seed, zlib.crc32(name.encode())]).spawn(2)
        setup = Setup(
            spec,
            settings,
            device_for(hardware.device, spec, settings),
            self._learning_rng,
            statistics.add,
            hardware.compile,
            goal_reward,
        )
        self.updater = Updater(name, setup, acting_rng, hardware.threads, explores=not inference)
        self.optimizer, self.policy = self.updater.optimizer, self.updater.policy
        self.opponents: Opponents | None = None
        if settings.self_play:
            self.opponents = Opponents(settings.self_play, self.policy, settings.network_settings.deterministic)
        self.chunk_steps = chunk_steps(spec)
        self.judge = Judge(name, settings)
        self._health = Health(name, spec, settings)

    @property
    def is_done(self) -> bool:
        """A behavior that is done goes on acting while others train."""
        return (self.step >= self.settings.max_steps or self.judge.wants_stop) and not self.inference

    @property
    def mean_score(self) -> float | None:
        return fmean(self.recent_scores) if self.recent_scores else None

    @property
    def is_summary_due(self) -> bool:
        return self._next_multiple(self._summarized_step, self.settings.summary_freq) <= self.step

    @property
    def is_checkpoint_due(self) -> bool:
        return (
            self._next_multiple(self.saved_step, self.settings.checkpoint_interval) <= self.step and not self.inference
        )

    @property
    def is_dataset_due(self) -> bool:
        interval = self.dataset_interval
        return interval is not None and self._next_multiple(self.dataset_step, interval) <= self.step

    @property
    def opponent_policy(self) -> Policy | None:
        """In inference every team plays the saved model."""
        return self.opponents.policy if self.opponents and not self.inference else None

    def add_team(self, team: int, first_steps: Steps, agents: int) -> None:
        self.teams.add(team)
        self.judge.agents += agents
        self.updater.settle()
        if not self.inference:
            self.optimizer.actor.preprocessor.seed(first_steps.observations)
        self.updater.publish()  # Also for the weights that were loaded since it was made.

    def new_source(self) -> int:
        """An id for a collector, which no other of this run has had."""
        self._sources += 1
        return self._sources - 1

    def count(self, progress: Progress) -> None:
        if progress.is_learning and not self.is_done:
            self.step += progress.finished
            if progress.episodes:
                self._record(progress.episodes)

    def wants(self, waiting: int) -> bool:
        """Whether it is time to hand over this many transitions."""
        wanted = self.chunk_steps if self.inference else min(self.updater.steps_wanted(), self.chunk_steps)
        return waiting > 0 and (waiting >= wanted or self.is_summary_due or self.is_dataset_due or self.is_done)

    def take(self, chunks: Iterable[Chunk]) -> None:
        for chunk in () if self.inference or self.has_learned_all else chunks:
            self._health.observe(chunk)
            self.updater.add(chunk)

    def learn(self) -> None:
        """Does the updates that are due."""
        if self.has_learned_all or self.inference:
            return
        if self.is_done:  # No later call would take up the last chunks, or the last update's weights and error.
            self.has_learned_all = True
            self.updater.finish(self.step)
            leave_body(self.optimizer.actor)
        else:
            self.updater.advance(self.step)

    def summarize(self, lessons: dict[str, int]) -> None:
        for parameter, lesson in lessons.items():
            self.statistics.add(f"Environment/Lesson Number/{parameter}", [lesson], Aggregation.MOST_RECENT)
        self._summarized_step = self.step - self.step % self.settings.summary_freq
        self.statistics.summarize(self._summarized_step)
        self.review_health()

    def review_health(self) -> None:
        self._health.review(self.statistics.latest.get(ENTROPY), self.step / self.settings.max_steps)

    def checkpoint(self, run_state: dict[str, Any]) -> Checkpoint:
        self.updater.settle()
        state: dict[str, Any] = {
            "policy_version": self.policy.version,
            "sources": self._sources,
            "judge": self.judge.state_dict(),
            "recent_scores": list(self.recent_scores),
            # As text, because the states are 128-bit numbers, which a weights-only load refuses.
            "random": [json.dumps(rng.bit_generator.state) for rng in self._generators()],
        }
        if self.opponents:
            state["self_play"] = self.opponents.state_dict()
        tensors = dict(self.optimizer.state_dict())
        checkpoint = Checkpoint(self.name, self.spec, self.settings, self.runtime, self.step, tensors, state, run_state)
        checkpoint.snapshots = self.opponents.snapshots if self.opponents else {}
        return checkpoint

    def continue_from(self, checkpoint: Checkpoint) -> None:
        """Restores all but the tensors."""
        self.step = self.first_step = self._summarized_step = self.saved_step = self.dataset_step = checkpoint.step
        self.has_learned_all = self.is_done
        self.updater.step = self.step
        self.optimizer.expect(share_left=1 - self.step / self.settings.max_steps)
        self.judge.continue_from(self.step, checkpoint.state.get("judge", {}))
        if state := checkpoint.state:
            self.policy.version, self._sources = state["policy_version"], state["sources"]
            self.recent_scores.extend([] if self.inference else state["recent_scores"])
            for rng, saved in zip(self._generators(), state["random"], strict=True):
                rng.bit_generator.state = json.loads(saved)
            if self.opponents and "self_play" in state:
                self.updater.publish()  # The opponent may be a copy of the policy.
                self.opponents.load_state_dict(state["self_play"], checkpoint.snapshots)

    def _generators(self) -> Iterator[np.random.Generator]:
        yield from (self.policy.rng, self._learning_rng)

    @staticmethod
    def _next_multiple(step: int, interval: int) -> int:
        return (step // interval + 1) * interval

    def _record(self, episodes: Episodes) -> None:
        totals = np.add(episodes.scores, episodes.group_scores).tolist()
        self.recent_scores.extend(totals)
        self.judge.add_episodes(totals)
        self.statistics.add("Environment/Success Rate", episodes.successes)
        self.statistics.add(REWARD, episodes.scores, Aggregation.HISTOGRAM)
        self.statistics.add(EPISODE_LENGTH, episodes.lengths)
        if episodes.have_groups:
            self.statistics.add(GROUP_REWARD, episodes.group_scores, Aggregation.HISTOGRAM)
