"""Warnings about runs that go on without error and will learn nothing."""

import logging
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from drillyard.config.behavior import BehaviorSettings
from drillyard.errors import InputError, suggest
from drillyard.experience.chunk import Chunk
from drillyard.experience.group_index import team_rewards
from drillyard.experience.keys import observation_column
from drillyard.metrics.statistics import ENTROPY
from drillyard.run.hooks import Hook
from drillyard.run.hooks.revisions import Revisions
from drillyard.run.hooks.summaries import SummaryDue
from drillyard.run.trainer import Trainer
from drillyard.specs import GOES_ON, BehaviorSpec

log = logging.getLogger(__name__)

_FEWEST_STEPS = 2000  # Before this, nothing is surprising yet.
_FEWEST_REWARDS = 20
_LARGE, _TINY = 50.0, 1e-3
_COLLAPSED_STD, _COLLAPSED_SHARE = 0.05, 0.02


class Diagnostics(Hook):
    def __init__(self, session: Any) -> None:
        super().__init__(session)
        self._diagnoses: dict[Trainer, BehaviorDiagnosis] = {}

    def on_trainer(self, trainer: Trainer) -> None:
        self._diagnoses[trainer] = BehaviorDiagnosis(trainer.name, trainer.spec, trainer.settings)

    def on_revised(self, trainer: Trainer) -> None:
        self._diagnoses[trainer].settings = trainer.settings

    def on_chunk(self, trainer: Trainer, chunk: Chunk) -> None:
        self._diagnoses[trainer].observe(chunk, may_change=self.session.find(Revisions).may_take_up_groups(trainer))

    def on_update(self, trainer: Trainer) -> None:
        entropy = trainer.statistics.latest.get(ENTROPY)
        self._diagnoses[trainer].check_entropy(entropy, trainer.step / trainer.settings.step_limit)

    def on_event(self, event: Any) -> None:
        if isinstance(event, SummaryDue):
            self._diagnoses[event.trainer].review()

    def on_end(self) -> None:
        for diagnosis in self._diagnoses.values():
            diagnosis.review()
        for name in self.context.settings.behaviors if self.trainers else ():
            if name not in self.trainers:
                hint = suggest(name, self.trainers)
                log.warning(f"The config has settings for '{name}', which never appeared. {hint}")
        bodies = Counter(trainer.settings.shared_body for trainer in self.trainers.values())
        for body in (body for body, members in bodies.items() if body and members == 1):
            log.warning(f"Only one behavior has the shared_body '{body}', so nothing was shared.")


class BehaviorDiagnosis:
    """Watches a behavior's experience until its first review, and its entropy throughout. Says each thing once."""

    def __init__(self, behavior: str, spec: BehaviorSpec, settings: BehaviorSettings) -> None:
        self._behavior = behavior
        self._spec = spec
        self.settings = settings
        self._lowest = [np.full(sensor.shape, np.inf, np.float32) for sensor in spec.observations]
        self._highest = [np.full(sensor.shape, -np.inf, np.float32) for sensor in spec.observations]
        self._steps = 0
        self._cancelled = np.zeros(2, np.int64)  # Of the agents' own rewards: those that their group keeps, and not.
        self._has_reward = False
        self._has_ending = False
        self._is_reviewed = False
        self._said: set[str] = set()

    def observe(self, chunk: Chunk, may_change: bool = False) -> None:
        """`may_change`: `auto` will see to groups."""
        uses_groups = self.settings.algorithm.uses_groups
        if "group" not in self._said and not (uses_groups or may_change):
            self._check_group_rewards(chunk)
        if uses_groups and self._steps < _FEWEST_STEPS and len(chunk):
            is_paid = (chunk.columns["reward"] != 0) & (chunk.columns["next"] >= 0)
            self._cancelled += np.bincount(team_rewards(chunk)[is_paid] == 0, minlength=2)
        if self._is_reviewed or not len(transitions := chunk.transitions):
            return
        columns = chunk.columns
        self._steps += len(transitions)
        if self._steps >= _FEWEST_STEPS and not self._cancelled[0] and self._cancelled[1] >= _FEWEST_REWARDS:
            raise InputError(
                f"The rewards within each group of '{self._behavior}' cancel out, so its members are rivals, and poca "
                "would pay them nothing. Give each side a team of its own: under pettingzoo_settings.roles, or in "
                "Unity with a Team Id and a group."
            )
        self._has_reward |= bool(columns["reward"][transitions].any() or columns["group_reward"][transitions].any())
        self._has_ending |= bool((columns["ending"][transitions] != GOES_ON).any())
        for index, (lowest, highest) in enumerate(zip(self._lowest, self._highest, strict=True)):
            np.minimum(lowest, columns[observation_column(index)].min(0), out=lowest)
            np.maximum(highest, columns[observation_column(index)].max(0), out=highest)

    def review(self) -> None:
        if not self._is_reviewed and self._steps >= _FEWEST_STEPS:
            self._is_reviewed = True
            for finding in self._findings():
                log.warning(f"{self._behavior}: {finding}")

    def check_entropy(self, entropy: float | None, share_done: float) -> None:
        if entropy is not None and share_done < 0.5 and entropy < self._collapsed_entropy():
            lever = self.settings.algorithm.entropy_setting
            self._say_once(
                "entropy",
                f"entropy has collapsed to {entropy:.3f} before half of max_steps, so the policy no longer explores. "
                f"Unless its reward is already good, raise {lever} or lower learning_rate.",
            )

    def _check_group_rewards(self, chunk: Chunk) -> None:
        if chunk.columns["group_reward"][chunk.transitions].any():
            self._say_once(
                "group",
                f"its agents get group rewards, which {self.settings.trainer_type} only adds to each agent's own. "
                "To train them as a team, use trainer_type: poca.",
            )

    def _findings(self) -> Iterator[str]:
        after = f"in {self._steps:,} steps"
        hindsight = self.settings.hindsight
        if not (self._has_reward or hindsight) and "extrinsic" in self.settings.reward_signals:
            yield f"no reward {after}. Check that the game gives any, or reward steps toward the goal."
        if not self._has_ending:
            yield f"no episode has finished {after}, so there is no score. Do episodes ever end?"
        may_be_constant = {name for name, shown in self.settings.network_settings.entries.items() if not shown}
        may_be_constant |= {hindsight.goal_sensor} if hindsight else set()
        for sensor, lowest, highest in zip(self._spec.observations, self._lowest, self._highest, strict=True):
            if sensor.name in may_be_constant and (lowest == highest).all():
                continue
            is_constant, name = lowest == highest, f"sensor '{sensor.name}'"
            if is_constant.all():
                advice = "With --no-graphics a camera sees nothing." if sensor.is_image else "Is it being written?"
                yield f"{name} never changed {after}. {advice}"
            elif sensor.is_vector and is_constant.any():
                yield f"{name} never changed {after} at {_indices(is_constant)}. Harmless if those are rare events."
            size = np.maximum(np.abs(lowest), np.abs(highest))
            is_off_scale = (size > _LARGE) | ((size < _TINY) & ~is_constant)
            if sensor.is_vector and is_off_scale.any() and not self.settings.network_settings.normalize:
                yield (
                    f"{name} is far from unit scale at {_indices(is_off_scale)} "
                    f"(up to {size[is_off_scale].max():.3g}). Set normalize: true in network_settings."
                )

    def _collapsed_entropy(self) -> float:
        actions = self._spec.actions
        continuous = 0.5 * math.log(2 * math.pi * math.e * _COLLAPSED_STD**2) if actions.continuous_size else 0
        return continuous + _COLLAPSED_SHARE * sum(map(math.log, actions.branches))

    def _say_once(self, topic: str, message: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            log.warning(f"{self._behavior}: {message}")


def _indices(flags: np.ndarray) -> str:
    found = np.flatnonzero(flags)
    listed = ", ".join(map(str, found[:8])) + (f" and {len(found) - 8} more" if len(found) > 8 else "")
    return f"index {listed}" if len(found) == 1 else f"indices {listed}"
