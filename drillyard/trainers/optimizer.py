"""What the run asks of every algorithm."""

import logging
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from drillyard.acting.exploration import Exploration
from drillyard.config.behavior import BehaviorSettings
from drillyard.experience.batch import Tensors
from drillyard.experience.chunk import Chunk
from drillyard.networks.actor import Actor
from drillyard.optim.adam import Adam
from drillyard.optim.gradient_step import CompilePlan, GradientStep
from drillyard.reward_signals.signals import RewardSignals
from drillyard.specs import BehaviorSpec, GoalReward
from drillyard.trainers.cloning import Cloning

log = logging.getLogger(__name__)

FINAL_LEARNING_RATE = 1e-10
_MOST_WORK_TO_COMPILE = 100_000_000  # Above this a step is all arithmetic, which compiling does not shorten.


def multiplications(networks: nn.Module, spec: BehaviorSpec, batch_size: int) -> int:
    """Roughly, for a batch: one for each weight, and a few hundred for each pixel that a convolution passes over."""
    pixels = sum(math.prod(sensor.shape) for sensor in spec.observations if sensor.is_image)
    return batch_size * (sum(map(torch.numel, networks.parameters())) + 200 * pixels)


@dataclass(frozen=True)
class Setup:
    spec: BehaviorSpec
    settings: BehaviorSettings
    device: torch.device
    rng: np.random.Generator
    report: Callable[[str, Sequence[float]], None]  # Takes a statistic's tag and new values of it.
    compile: str = "never"
    goal_reward: GoalReward | None = None  # The environment's, for hindsight.


class Optimizer(nn.Module, ABC):
    """A module, so that its `state_dict` holds all that it has learned: networks, normalizers and Adam's moments."""

    Hyperparameters: ClassVar[type[Any]]
    step: GradientStep

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.setup = setup
        self.actor = Actor(setup.spec, setup.settings.network_settings, setup.settings.hyperparameters.policy_kind)
        self.signals = RewardSignals(setup.spec, setup.settings.reward_signals)
        self.cloning = Cloning(self.actor, setup.settings, setup.rng) if setup.settings.behavioral_cloning else None
        self._measured: dict[str, list[Tensor]] = defaultdict(list)
        self._steps: list[GradientStep] = []

    @abstractmethod
    def planned_batches(self) -> float:
        """The number of like batches that the run will bring."""

    @classmethod
    @abstractmethod
    def buffer_bytes(cls, spec: BehaviorSpec, settings: BehaviorSettings) -> int:
        """The memory that its experience will take when full."""

    @abstractmethod
    def steps_until_update(self) -> int:
        """How many more transitions it wants before it can learn again."""

    @abstractmethod
    def most_steps_ahead(self) -> int:
        """How many transitions may be collected while an update runs in the background."""

    @abstractmethod
    def add(self, chunk: Chunk) -> None: ...

    @abstractmethod
    def learn(self, step: int) -> None:
        """Does the updates that are due. `step` counts the behavior's transitions over the whole run."""

    @abstractmethod
    def forward(self, tensors: Tensors) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss of one batch, and what to log. A pure function of these tensors and the module's own."""

    def prepare(self) -> None:
        """Called after `__init__`, once all networks exist."""
        self.adam, self.step = self.gradient_step(self, self.trained_parameters())

    def trained_parameters(self) -> Iterable[tuple[str, Tensor]]:
        """Those that the loss of `forward` trains. Reward signals train theirs themselves."""
        return [(name, tensor) for name, tensor in self.named_parameters() if not name.startswith("signals.")]

    def exploration(self, step: int) -> Exploration:
        """What the policy adds to the actor's own randomness, from this step until the next update."""
        return Exploration()

    def reset_targets(self) -> None:
        """Called when a new run's networks have been given other weights than they were built with."""

    def expect(self, share_left: float) -> None:
        """A resumed run has only a share of its planned batches left."""
        for step in self._steps:
            step.expect(share_left)

    def gradient_step(self, loss: nn.Module, trained: Iterable[tuple[str, Tensor]]) -> tuple[Adam, GradientStep]:
        """The caller keeps the Adam as an attribute whose name ends in `adam`, so that it is saved."""
        settings, setup = self.setup.settings, self.setup
        adam, network = Adam(trained, settings.hyperparameters.max_grad_norm), settings.network_settings
        work, mode = multiplications(self, setup.spec, settings.hyperparameters.batch_size), setup.compile
        # Users' code may change under a compiled library, or do what a trace does not record.
        has_own_code = network.encoders or not type(self).__module__.startswith("drillyard.")
        if network.memory or has_own_code or setup.device.type not in ("cpu", "cuda"):
            if mode == "always":
                log.warning("A network with memory or your own code, or on this device, is never compiled.")
            mode = "never"
        elif mode == "auto" and setup.device.type == "cpu" and work > _MOST_WORK_TO_COMPILE:
            mode = "never"
        # A loss may hold any setting as a constant. Only the rate is known to reach the step as a tensor.
        traced = settings.hyperparameters.model_dump(exclude={"learning_rate"})
        description = repr((type(loss), setup.spec, network.model_dump(), self.signals.names, traced))
        self._steps.append(GradientStep(loss, adam, CompilePlan(mode, self.planned_batches(), description)))
        return adam, self._steps[-1]

    def save_experience(self, path_of: Callable[[str], Path]) -> None:
        """Writes what is too large for a checkpoint, if it keeps any. `path_of` places a file name in the run."""

    def resume_experience(self, folder: Path, step: int) -> None:
        """Called when a run continues from `step`."""

    def take_over(self, fresh: Collection[str]) -> None:
        """Called when the actor was trained elsewhere or otherwise. The tensors named in `fresh` are untrained."""

    def imitate(self, step: int) -> None:
        """Called after each update."""
        if self.cloning is not None:
            self.measure(self.cloning.learn(self.actor, step, self.setup.device))

    def scheduled(self, start: float, schedule: str, end: float, step: int) -> float:
        if schedule == "constant":
            return start
        return start + (end - start) * min(step / self.setup.settings.max_steps, 1.0)

    def learning_rate(self, step: int) -> float:
        own = self.setup.settings.hyperparameters
        end = min(FINAL_LEARNING_RATE, own.learning_rate)
        return self.scheduled(own.learning_rate, own.learning_rate_schedule, end, step)

    def measure(self, values: Mapping[str, Tensor]) -> None:
        """Keeps a minibatch's statistics where they are, since reading a GPU's memory stalls it."""
        for tag, value in values.items():
            self._measured[tag].append(value.detach())

    def report_measured(self) -> None:
        means = {tag: torch.stack(values).nanmean(0).numpy(force=True) for tag, values in self._measured.items()}
        self._measured.clear()
        for tag, value in self.describe(means).items():
            self.setup.report(tag, [value])

    def describe(self, measured: dict[str, np.ndarray]) -> dict[str, float]:
        """From the means of what was measured to the statistics to log. Vectors are taken apart here, once."""
        return {tag: float(value) for tag, value in measured.items()}
