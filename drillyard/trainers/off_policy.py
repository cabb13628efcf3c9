"""The replay buffer and the update schedule that off-policy algorithms share."""

import copy
import logging
import math
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from drillyard.acting.exploration import Exploration
from drillyard.config.behavior import BehaviorSettings
from drillyard.config.hyperparameters import OffPolicyHyperparameters
from drillyard.errors import InputError
from drillyard.experience.batch import Batch, DeviceCopy, Tensors, observation_columns
from drillyard.experience.chunk import Chunk, Layout, record_layout, row_bytes
from drillyard.experience.replay import PrioritizedReplay, Replay
from drillyard.experience.table_file import UnusableTableError, load_table, save_table
from drillyard.networks.memory import Memory
from drillyard.reward_signals.signals import notes_layout
from drillyard.specs import BehaviorSpec
from drillyard.trainers.goal_choice import GoalChooser
from drillyard.trainers.goals import Goals, goal_layout
from drillyard.trainers.hindsight import Hindsight
from drillyard.trainers.optimizer import Optimizer, Setup
from drillyard.trainers.replay_batch import Sample, Sampler

log = logging.getLogger(__name__)

BUFFER_FILE = "replay_buffer.npz"
# Updates run several at a time, within a span of steps, because each hand-over of experience has a fixed cost.
_BURST_UPDATES, _BURST_STEPS = 8, 256
_REFILL_STEPS, _CRITIC_WARM_UP_UPDATES = 10_000, 3000
Network = TypeVar("Network", bound=nn.Module)


class OffPolicyOptimizer(Optimizer):
    """Each step earns a share of an update. Nothing is owed for the past, so a resume neither stalls nor catches up.

    A subclass builds its networks in `__init__(setup)` and gives their loss in `forward`. docs/algorithms.md says what
    it may rely on.
    """

    Hyperparameters = OffPolicyHyperparameters
    updates: Tensor
    target_interval = 1  # Gradient steps between moves of the target networks.

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        assert isinstance(setup.settings.hyperparameters, OffPolicyHyperparameters)
        self.hyperparameters = own = setup.settings.hyperparameters
        memory = setup.settings.network_settings.memory
        length = memory.sequence_length if memory else None
        arguments = self.layout(setup.spec, setup.settings), own.buffer_size, length or 1, setup.rng
        priorities = own.prioritized_replay
        self.replay = (
            PrioritizedReplay(*arguments, priorities, own.burn_in) if priorities else Replay(*arguments, own.burn_in)
        )
        self.sampler = Sampler(self.signals, setup.device, own.n_steps, length, own.burn_in)
        self._starts_per_batch = min(own.batch_size, own.buffer_size) // (length or 1) or 1
        self._steps_to_fill = max(own.buffer_init_steps, min(own.batch_size, own.buffer_size))
        self._updates_owed = self._signal_updates_owed = 0.0
        self._unnormalized: list[np.ndarray] = []  # Slots that the normalizers have not seen.
        self.register_buffer("updates", torch.zeros((), dtype=torch.int64))
        self._followed: tuple[list[Tensor], list[Tensor]] = [], []
        self._with_buffers: list[tuple[nn.Module, nn.Module]] = []  # Moving to a device replaces a module's buffers.
        self._steps_since_target = self._warm_up_updates = 0
        self.is_pretrained = False
        self.hindsight: Hindsight | None = None
        self.goal_chooser: GoalChooser | None = None
        if own.hindsight:
            goals = Goals(setup.spec, own.hindsight, setup.settings.reward_signals["extrinsic"], setup.goal_reward)
            if self.actor.preprocessor.hides(goals.goal_sensor):
                raise InputError("network_settings.entries hides the goal, so hindsight has nothing to teach. Show it.")
            self.hindsight = Hindsight(goals, self.replay, self.sampler.span, setup.rng)
            if own.hindsight.self_chosen_goals:
                is_valued = type(self).start_values is not OffPolicyOptimizer.start_values
                values = self.start_values if is_valued else None
                self.goal_chooser = GoalChooser(goals, self.replay, self.signals, values, setup)

    @classmethod
    def layout(cls, spec: BehaviorSpec, settings: BehaviorSettings) -> Layout:
        memory = settings.network_settings.memory
        unused = {"draws", "log_probs", "group", "time", "version"}
        layout = record_layout(spec, memory.memory_size if memory else 0)
        kept = {name: row for name, row in layout.items() if name not in unused}
        own = settings.hyperparameters
        assert isinstance(own, OffPolicyHyperparameters)
        return kept | notes_layout(settings.reward_signals) | goal_layout(spec, own.hindsight)

    @classmethod
    def buffer_bytes(cls, spec: BehaviorSpec, settings: BehaviorSettings) -> int:
        own = settings.hyperparameters
        assert isinstance(own, OffPolicyHyperparameters)
        return (row_bytes(cls.layout(spec, settings)) + (9 if own.prioritized_replay else 0)) * own.buffer_size

    def prepare(self) -> None:
        super().prepare()
        for module in self.modules():
            if isinstance(module, Memory):
                module.burn_in = self.hyperparameters.burn_in

    def target_of(self, network: Network) -> Network:
        """A frozen copy whose weights follow `network` by `tau`, and whose buffers are copied from it.

        The caller keeps it as an attribute, so that it is saved.
        """
        target = copy.deepcopy(network).requires_grad_(False)
        self._followed[0].extend(target.parameters())
        self._followed[1].extend(network.parameters())
        if list(network.buffers()):
            self._with_buffers.append((target, network))
        return target

    def reset_targets(self) -> None:
        self._move_targets(1.0)

    @torch.no_grad()
    def _move_targets(self, tau: float) -> None:
        if self._followed[0]:
            torch._foreach_lerp_(*self._followed, tau)
        for target, network in self._with_buffers:
            for own, source in zip(target.buffers(), network.buffers(), strict=True):
                own.copy_(source)

    def targets(self, tensors: Tensors, later_values: Tensor) -> Tensor:
        """What each row's action is worth, given the values of the rows of `tensors.part("later")`. [rows, signals]"""
        values = later_values[tensors["bootstraps"]] if "bootstraps" in tensors else later_values
        return torch.addcmul(tensors["returns"], tensors["discounts"], values.detach())

    def start_values(self, observations: list[Tensor]) -> Tensor:
        """[rows, signals]: what the policy expects from these first states of episodes. Self-chosen goals ask."""
        raise NotImplementedError

    def before_targets_move(self, tensors: Tensors, rate: float) -> None:
        """A chance for a second gradient step, on the batch that has just been learned from."""

    def planned_batches(self) -> float:
        return self.setup.settings.max_steps / self.hyperparameters.steps_per_update

    def exploration(self, step: int) -> Exploration:
        return Exploration(goals=self.goal_chooser.proposal if self.goal_chooser else None)

    def tensors(self, sample: Sample) -> Tensors:
        """What `forward` reads."""
        tensors = self.states(sample.batch, "continuous", "discrete")
        tensors.nest("later", self.states(sample.later))
        given = {"weights": sample.weights, "bootstraps": sample.bootstraps}
        tensors.update({name: each for name, each in given.items() if each is not None})
        tensors.update(returns=sample.returns, discounts=sample.discounts)
        return tensors

    def states(self, batch: Batch, *more: str) -> Tensors:
        """What it takes to act in these rows."""
        tensors = batch.gather("masks", "memory", "critic_memory", *more)
        if size := self.setup.spec.actions.continuous_size:
            tensors["noise"] = torch.randn(len(batch), size, device=self.setup.device)
        return tensors

    def descend(self, sample: Sample, importance: Tensor | None, rate: float) -> Tensor | None:
        """One gradient step. `importance` weighs each row's critic loss. Returns each row's absolute error."""
        tensors = self.tensors(sample)
        if importance is not None:
            tensors["importance"] = importance
        measured = self.step(tensors, rate)
        errors = measured.pop("errors", None)
        self.measure(measured)
        self._steps_since_target = (self._steps_since_target + 1) % self.target_interval
        if not self._steps_since_target:
            self.before_targets_move(tensors, rate)
            self._move_targets(self.hyperparameters.tau)
        return errors

    def stored(self, chunk: Chunk, slots: np.ndarray) -> None:
        """A chance to compute more columns for rows that have just been added."""

    def steps_until_update(self) -> int:
        per_update = self.hyperparameters.steps_per_update
        burst = max(min(_BURST_UPDATES, self.most_steps_ahead() // per_update), 1)
        wanted = self._steps_to_fill + math.ceil((burst - self._updates_owed) * per_update - 1e-6)
        return min(wanted, max(self.hyperparameters.buffer_size // 4, 1))  # A chunk must fit in the ring.

    def most_steps_ahead(self) -> int:
        return max(min(_BURST_STEPS, self.hyperparameters.buffer_size // 4), 1)

    def add(self, chunk: Chunk) -> None:
        self.signals.score(chunk, self.setup.device, self.setup.report)
        slots, transitions = self.replay.add(chunk), chunk.transitions
        self.stored(chunk, slots)
        if self.hindsight:
            self.hindsight.stored(slots, chunk.carried)
        if self.goal_chooser:
            self.goal_chooser.observe(chunk)
        if isinstance(columns := self.replay.table.columns, DeviceCopy):
            columns.refresh(slots)
        self._unnormalized.append(slots[transitions])
        earning = max(len(transitions) - self._steps_to_fill, 0)
        self._steps_to_fill = max(self._steps_to_fill - len(transitions), 0)
        self._updates_owed += earning / self.hyperparameters.steps_per_update
        self._signal_updates_owed += earning / self.hyperparameters.reward_signal_steps_per_update

    def learn(self, step: int) -> None:
        table = self.replay.table
        # Hindsight relabels on the host, and would never read a mirror.
        if self.setup.device.type != "cpu" and not (self.hindsight or isinstance(table.columns, DeviceCopy)):
            table.columns = DeviceCopy(table.columns, self.setup.device)
        columns = table.columns
        observations = [columns[name] for name in observation_columns(columns)]
        while self._unnormalized:
            self.actor.preprocessor.update(observations, rows := self._unnormalized.pop(0))
            if self.hindsight:  # Achieved goals will stand in the goal's place, so its scale must suit them too.
                goals = self.hindsight.goals
                self.actor.preprocessor.update_sensor(goals.goal_sensor, columns[goals.achieved][rows])
        rate = self.learning_rate(step)
        updates, self._updates_owed = divmod(self._updates_owed + 1e-9, 1)
        signal_updates, self._signal_updates_owed = divmod(self._signal_updates_owed + 1e-9, 1)
        if self._warm_up_updates and updates:
            self._warm_up_critics(rate, step)
        for _ in range(int(updates)):
            self._update(rate, step)
            self.imitate(step)
        for _ in range(int(signal_updates) if self.signals.can_learn else 0):
            rows = self.replay.draw_transitions(self.hyperparameters.batch_size)
            self.measure(self.signals.update(Batch(columns, rows, self.setup.device)))
        if self.goal_chooser:
            self.goal_chooser.propose()
        self.setup.report("Policy/Learning Rate", [rate])
        self.report_measured()

    def describe(self, measured: dict[str, np.ndarray]) -> dict[str, float]:
        if "values" in measured:
            measured |= zip(self.signals.tags("Policy/{} Value"), measured.pop("values"), strict=True)
        return super().describe(measured)

    def save_experience(self, path_of: Callable[[str], Path]) -> None:
        if self.hyperparameters.save_replay_buffer:
            save_table(self.replay.table, path_of(BUFFER_FILE))

    def resume_experience(self, folder: Path, step: int) -> None:
        own, path = self.hyperparameters, folder / BUFFER_FILE
        if not own.save_replay_buffer:
            problem = "save_replay_buffer is off, so there is no saved replay buffer."
        elif not path.exists():
            problem = f"There is no saved replay buffer at {path}."
        else:
            try:
                load_table(self.replay.table, path)
            except UnusableTableError as error:
                problem = str(error)
            else:
                self.replay.loaded()
                if self.hindsight:
                    self.hindsight.stored(np.arange(len(self.replay.table)), 0)
                self._steps_to_fill = max(self._steps_to_fill - step, 0)
                log.info(f"Loaded {len(self.replay.table):,} records from {path}.")
                return
        # A trained critic that learns from a handful of fresh steps forgets all else.
        self._steps_to_fill = max(self._steps_to_fill, min(step, own.buffer_size, _REFILL_STEPS))
        log.warning(f"{problem} The loaded policy refills it for {self._steps_to_fill:,} steps before updates go on.")

    def take_over(self, fresh: Collection[str]) -> None:
        """Untrained critics, or trained ones with a handful of steps to learn from, would ruin a good actor."""
        own, most_steps = self.hyperparameters, self.setup.settings.max_steps
        self.is_pretrained = True
        self._steps_to_fill = max(self._steps_to_fill, min(own.buffer_size, _REFILL_STEPS, most_steps // 4))
        if any(name in fresh and not name.startswith("actor.") for name in self.adam.names):
            self._warm_up_updates = min(_CRITIC_WARM_UP_UPDATES, math.ceil(self.planned_batches()))

    def fit_to_actor(self, sample: Sample) -> None:
        """Called now and then while the critics warm up, to set what else the loaded actor must agree with."""

    def _warm_up_critics(self, rate: float, step: int) -> None:
        """Updates after each of which the actor is put back."""
        weights = [parameter.data for parameter in self.actor.parameters()]
        held, count, self._warm_up_updates = [each.clone() for each in weights], self._warm_up_updates, 0
        log.info(f"Fitting the critics to the loaded policy for {count:,} updates, before they may change it.")
        for update in range(count, 0, -1):
            self._update(rate, step)
            torch._foreach_copy_(weights, held)
            if update % 100 == 1 and len(starts := self.replay.draw(4 * self._starts_per_batch, 1.0)[0]):
                self.fit_to_actor(self.sampler.sample(self.replay.table.columns, starts))

    def _update(self, rate: float, step: int) -> None:
        count, columns = self._starts_per_batch, self.replay.table.columns
        shown = self.hindsight.demonstrated(count) if self.hindsight else 0
        drawn, importance = self.replay.draw(count - shown, min(step / self.setup.settings.max_steps, 1.0))
        if not len(drawn):
            return
        columns, starts = self.hindsight.relabel(drawn, shown, step) if self.hindsight else (columns, drawn)
        sample = self.sampler.sample(columns, starts)
        if importance is None:
            self.descend(sample, None, rate)
        else:
            importance = np.concatenate([importance, np.ones(shown, np.float32)])
            errors = self.descend(sample, sample.batch.tensor(importance.repeat(len(sample.batch) // count)), rate)
            if errors is None:
                raise InputError("prioritized_replay needs each row's error, which `forward` returns as 'errors'.")
            errors = errors if sample.weights is None else errors * sample.weights
            self.replay.set_errors(drawn, errors.view(count, -1).amax(1).numpy(force=True)[: len(drawn)])
        self.updates += 1
