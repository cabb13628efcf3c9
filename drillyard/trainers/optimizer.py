"""What a trainer asks of every algorithm. on_policy.py and off_policy.py are the two kinds."""

import logging
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from drillyard.acting.policy import Exploration
from drillyard.config.algorithms import ALGORITHMS
from drillyard.config.behavior import BehaviorSettings
from drillyard.errors import InputError, either
from drillyard.experience.batch import Tensors
from drillyard.experience.chunk import Chunk, Key, Layout, layout_of, observation_column
from drillyard.networks.actor import Actor
from drillyard.networks.body import multiplications
from drillyard.networks.inputs import as_learned
from drillyard.optim.adam import Adam
from drillyard.optim.gradient_step import GradientStep
from drillyard.reward_signals.signals import RewardSignals, notes_layout
from drillyard.specs import BehaviorSpec, GoalReward
from drillyard.system.plugins import import_subclass, user_errors
from drillyard.trainers.averaging import WeightAverage
from drillyard.trainers.cloning import Cloning

log = logging.getLogger(__name__)

FINAL_LEARNING_RATE = 1e-10
# In multiplications. A larger step is nearly all arithmetic, and a recording would only add hundreds of megabytes.
_MOST_RECORDED_WORK = 300_000_000
_MANY_UPDATES = 1000

Logged = dict[Any, Tensor]  # A scalar by its tag, or a vector by a tuple with a tag for each entry.


@dataclass(frozen=True)
class Setup:
    spec: BehaviorSpec  # With images shrunk by `image_side`, and sensors added by `action_limits` and `traces`.
    settings: BehaviorSettings
    device: torch.device
    rng: np.random.Generator
    report: Callable[[str, Sequence[float]], None]  # Takes a statistic's tag and new values of it.
    compile: str = "never"
    goal_reward: GoalReward | None = None  # The environment's, for hindsight.
    # For what an update draws with torch. It is on the CPU, and no other thread uses it.
    generator: torch.Generator = field(default_factory=torch.Generator)


class Optimizer(nn.Module, ABC):
    """Networks and a loss. A trainer calls `add` with each chunk, and `learn` once `steps_until_update` is 0 or less.

    It is a module, so that its `state_dict` holds all that it has learned: networks, normalizers and Adam's moments.
    """

    Hyperparameters: ClassVar[type[Any]]
    stores: ClassVar[dict[str, Key]]  # The columns of its table, beside the observations.
    reads: ClassVar[dict[str, Key]]  # Those that a batch gathers for `forward`.

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.setup = setup
        self.hyperparameters: Any = setup.settings.hyperparameters
        self.actor = Actor.of(setup.spec, setup.settings)
        stored = replace(self.actor.spec, observations=self.actor.sensors[: len(self.actor.spec.observations)])
        self.signals = RewardSignals(stored, setup.settings.reward_signals, setup.generator)
        self.cloning = None
        if setup.settings.behavioral_cloning:
            self.cloning = Cloning(self.actor, setup.settings, setup.rng, setup.generator)
        self.is_cancelled = False  # Set from another thread.
        self._logged: dict[Any, list[Tensor]] = defaultdict(list)

    @abstractmethod
    def add(self, chunk: Chunk) -> None: ...

    @abstractmethod
    def steps_until_update(self) -> int:
        """How many more transitions it wants before it can learn again."""

    @abstractmethod
    def learn(self, step: int) -> None:
        """Does the updates that are due. `step` counts the behavior's transitions over the whole run."""

    @abstractmethod
    def forward(self, tensors: Tensors) -> tuple[Tensor, Logged]:
        """The loss of one batch, and what to log. A pure function of these tensors and the module's own."""

    @abstractmethod
    def most_steps_ahead(self) -> int:
        """How many transitions workers may collect before they must wait for an update."""

    @abstractmethod
    def steps_during_update(self, step: int) -> int:
        """How many the old weights collect, where the update of this step runs beside the game."""

    @classmethod
    @abstractmethod
    def buffer_bytes(cls, spec: BehaviorSpec, settings: BehaviorSettings) -> int:
        """The memory that its experience will take when full."""

    @classmethod
    def layout(cls, spec: BehaviorSpec, settings: BehaviorSettings) -> Layout:
        memory, signals = settings.network_settings.memory, settings.reward_signals
        spec = as_learned(spec, settings.network_settings, settings.action_limits)
        return layout_of(spec, memory.memory_size if memory else 0, cls.stores, len(signals)) | notes_layout(signals)

    def as_stored(self, chunk: Chunk) -> Chunk:
        """With its images shrunk, where the actor shrinks them."""
        preprocessor = self.actor.preprocessor
        names = {index: observation_column(index) for index in map(int, preprocessor.shrinking)}
        shrunk = {name: preprocessor.as_stored(index, chunk.columns[name]) for index, name in names.items()}
        return replace(chunk, columns=chunk.columns | shrunk) if shrunk else chunk

    def prepare(self) -> None:
        """Called after `__init__`, once all networks exist."""
        self.adam, self.gradient_step = self.make_gradient_step(self, self.trained_parameters())

    def trained_parameters(self) -> Iterable[tuple[str, Tensor]]:
        """Those that the loss of `forward` trains. Reward signals train theirs themselves."""
        return [(name, tensor) for name, tensor in self.named_parameters() if not name.startswith("signals.")]

    def make_gradient_step(self, loss: nn.Module, trained: Iterable[tuple[str, Tensor]]) -> tuple[Adam, GradientStep]:
        """The caller keeps the Adam as an attribute whose name ends in `adam`, so that it is saved."""
        mode, settings = self.setup.compile, self.setup.settings
        # Users' code may do what a recording does not show, such as count its calls.
        has_own_code = settings.network_settings.encoders or not type(self).__module__.startswith("drillyard.")
        if has_own_code or self.setup.device.type not in ("cpu", "cuda"):
            if mode == "always":
                log.warning("A network with your own code, or on this device, is never compiled.")
            mode = "never"
        is_large = multiplications(self) * self.hyperparameters.batch_size > _MOST_RECORDED_WORK
        if mode == "auto" and is_large and self.setup.device.type == "cpu":
            mode = "never"
        if (
            mode == "auto"
            and settings.replay
            and settings.step_limit > _MANY_UPDATES * settings.replay.steps_per_update
        ):
            mode = "always"  # Its batches all have one shape, so a recording is sure to repay.
        adam = Adam(trained, self.hyperparameters.max_grad_norm, self.hyperparameters.weight_decay)
        return adam, GradientStep(loss, adam, mode)

    def model_weights(self) -> dict[str, Tensor]:
        """Those that the model has in place of the actor's own, by name."""
        averages = [each for each in self.children() if isinstance(each, WeightAverage)]
        return averages[0].weights(self.actor) if averages else {}

    def advance_average(self) -> None:
        """Called after updates, also those of other processes. By default the model takes its weights."""
        for each in self.children():
            if isinstance(each, WeightAverage):
                each.advance(self.actor, 1)

    def saved_tensors(self) -> dict[str, Tensor]:
        """A checkpoint's. Its actor is the model."""
        tensors = dict(self.state_dict())
        for name, each in self.named_children():
            if isinstance(each, WeightAverage) and (averaged := each.weights(self.actor)):
                tensors[f"{name}.latest"] = nn.utils.parameters_to_vector(self.actor.parameters()).detach()
                tensors |= {f"actor.{own}": weights for own, weights in averaged.items()}
        return tensors

    def exploration(self, step: int) -> Exploration:
        """What the policy adds to the actor's own randomness, from this step until the next update."""
        return Exploration(leftover_share=0.5)

    def state_values(self, tensors: Tensors) -> tuple[Tensor, Tensor | None]:
        """The values of single steps, [batch, signals], and the critic's memory afterwards if it has one."""
        raise InputError(f"{type(self).__name__} gives no values. Give it a method `state_values`.")

    def retune(self, settings: BehaviorSettings) -> None:
        """Takes up settings that differ only in numbers which no network's shape, and no recorded loss, depends on."""
        self.setup, self.hyperparameters = replace(self.setup, settings=settings), settings.hyperparameters
        self.signals.retune(settings.reward_signals)
        self.adam.weight_decay = settings.hyperparameters.weight_decay

    def reset_targets(self) -> None:
        """Called when a new run's networks have been given other weights than they were built with."""

    def warm_start(self, fresh: Collection[str], replayed_steps: int | None) -> None:
        """Called when the actor was trained elsewhere or otherwise: by replay for so many steps, if that is known.

        The tensors named in `fresh` are untrained.
        """

    def save_experience(self, path_of: Callable[[str], Path]) -> None:
        """Writes what is too large for a checkpoint, if it keeps any. `path_of` places a file name in the run."""

    def resume_experience(self, folder: Path | None, step: int) -> None:
        """Called when a run continues from `step`. Without a folder, what it had saved is of no use."""

    def inherit_experience(self, earlier: "Optimizer", step: int) -> None:
        """Called when it replaces `earlier` at `step`, and has been given the weights that fit."""

    def stop_if_cancelled(self) -> None:
        if self.is_cancelled:
            raise CancelledError

    def bc_update(self, step: int) -> None:
        """Behavioral cloning, which follows each update."""
        if self.cloning is not None:
            self.log(self.cloning.learn(self.actor, step, self.setup.device))

    def scheduled(self, start: float, schedule: str, end: float, step: int) -> float:
        if schedule == "constant":
            return start
        return start + (end - start) * min(step / self.setup.settings.step_limit, 1.0)

    def learning_rate(self, step: int) -> float:
        own = self.hyperparameters
        end = min(FINAL_LEARNING_RATE, own.learning_rate)
        return self.scheduled(own.learning_rate, own.learning_rate_schedule, end, step)

    def log(self, values: Mapping[Any, Tensor]) -> None:
        """Keeps a minibatch's statistics where they are, since reading a GPU's memory stalls it."""
        for tag, value in values.items():
            self._logged[tag].append(value.detach())

    def report_logged(self) -> None:
        """Their means over the update."""
        means: dict[str, float] = {}
        for tag, values in self._logged.items():
            mean = torch.stack(values).nanmean(0)
            means |= zip(tag, mean.tolist(), strict=True) if isinstance(tag, tuple) else {tag: float(mean)}
        self._logged.clear()
        for tag, value in (means | self.derived_statistics(means)).items():
            self.setup.report(tag, [value])

    def derived_statistics(self, means: dict[str, float]) -> dict[str, float]:
        """Those that follow from an update's others, and so need no work in each gradient step."""
        return {}


def optimizer_class(settings: BehaviorSettings) -> type[Optimizer]:
    found: type[Optimizer] = import_subclass(settings.algorithm.optimizer, Optimizer, "trainer_type")
    return found


def build_optimizer(setup: Setup) -> Optimizer:
    name, actions = setup.settings.trainer_type, setup.spec.actions
    able = [
        other
        for other, algorithm in (ALGORITHMS | {name: setup.settings.algorithm}).items()
        if (algorithm.continuous or not actions.continuous_size) and (algorithm.discrete or not actions.branches)
    ]
    if name not in able:
        kind = "discrete" if setup.settings.algorithm.continuous else "continuous"
        raise InputError(f"{name} cannot learn {kind} actions, and this behavior has {setup.spec}. Use {either(able)}.")
    with user_errors(f"the trainer '{name}'"):
        spec = as_learned(setup.spec, setup.settings.network_settings, setup.settings.action_limits)
        optimizer = optimizer_class(setup.settings)(replace(setup, spec=spec))
        optimizer.prepare()
    return optimizer.to(setup.device)
