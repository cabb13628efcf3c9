"""What off-policy algorithms share: a replay buffer, a schedule of updates, and target networks."""

import copy
import logging
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from drillyard.acting.policy import Exploration
from drillyard.checkpoints.manifest import REPLAY_BUFFER
from drillyard.config.algorithms import OffPolicyHyperparameters
from drillyard.config.behavior import BehaviorSettings
from drillyard.demos.demo_sources import load_demonstrations
from drillyard.experience.batch import Batch, Tensors
from drillyard.experience.chunk import Chunk, Layout, keys, observation_column, row_bytes
from drillyard.experience.replay import Draw, build_replay
from drillyard.experience.table import UnusableTableError, save_table
from drillyard.experience.teams import Survivors, TeamRewards
from drillyard.networks.memory import Memory
from drillyard.networks.pooling import PooledEntityEncoder, slots_in_use
from drillyard.optim import kernels
from drillyard.specs import BehaviorSpec
from drillyard.trainers.averaging import WeightAverage
from drillyard.trainers.demo_experience import as_chunk, as_experience
from drillyard.trainers.goal_choice import goal_chooser_for
from drillyard.trainers.hindsight import goal_layout, with_hindsight
from drillyard.trainers.optimizer import Optimizer, Setup
from drillyard.trainers.replay_batch import ReplayBatch, ReplayBatcher
from drillyard.trainers.returns import fill_traces

log = logging.getLogger(__name__)

# Updates run several at a time, within a span of steps, because each hand-over of experience has a fixed cost.
_BURST_UPDATES, _FEWEST_BURST_STEPS, _MOST_BURST_STEPS = 8, 36, 256

_REFILL_STEPS = 10_000  # A trained critic that learns from a handful of fresh steps forgets all else.
_CRITIC_WARM_UP_UPDATES = 3000
_LONGEST_AVERAGE = 0.05  # Of all updates so far, or it would lag behind a young run's gains.
# Demonstrations are half of each batch at first (Ball et al. 2023, arXiv:2302.02948), and in the end a tenth.
_DEMO_SHARES, _DEMO_FADE_STEPS = (0.5, 0.1), 20_000

Network = TypeVar("Network", bound=nn.Module)


class UpdateSchedule:
    """Each new step adds a fraction of an update. Past steps add none, so a resume neither stalls nor catches up."""

    def __init__(self, settings: OffPolicyHyperparameters) -> None:
        self.retune(settings)
        self.steps_to_fill = max(settings.buffer_init_steps, min(settings.batch_size, settings.buffer_size))
        self._updates_owed = self._signal_updates_owed = 0.0

    def retune(self, settings: OffPolicyHyperparameters) -> None:
        self._settings = settings
        self._largest_chunk = max(settings.buffer_size // 4, 1)  # It must fit in the ring.
        self.most_steps_ahead = min(_MOST_BURST_STEPS, self._largest_chunk)
        updates = max(_BURST_UPDATES, _FEWEST_BURST_STEPS // settings.steps_per_update)
        self._burst = max(min(updates, self.most_steps_ahead // settings.steps_per_update), 1)
        self.steps_per_burst = min(math.ceil(self._burst * settings.steps_per_update), self.most_steps_ahead)

    def refill(self, steps: int) -> None:
        """At least the next `steps` only fill the buffer."""
        self.steps_to_fill = max(self.steps_to_fill, min(steps, self._settings.buffer_size))

    def continue_from(self, earlier: "UpdateSchedule") -> None:
        self.steps_to_fill = earlier.steps_to_fill

    def add(self, steps: int) -> None:
        earning = max(steps - self.steps_to_fill, 0)
        self.steps_to_fill = max(self.steps_to_fill - steps, 0)
        self._updates_owed += earning / self._settings.steps_per_update
        self._signal_updates_owed += earning / self._settings.reward_signal_steps_per_update

    def steps_until_update(self) -> int:
        earning = math.ceil((self._burst - self._updates_owed) * self._settings.steps_per_update - 1e-6)
        return min(self.steps_to_fill + earning, self._largest_chunk)

    def take(self) -> tuple[int, int]:
        """The whole updates that have been earned, of the algorithm and of the reward signals."""
        updates, self._updates_owed = divmod(self._updates_owed + 1e-9, 1)
        signal_updates, self._signal_updates_owed = divmod(self._signal_updates_owed + 1e-9, 1)
        return int(updates), int(signal_updates)


class OffPolicyOptimizer(Optimizer):
    """A subclass builds its networks in `__init__(setup)` and gives their loss in `forward`. See docs/algorithms.md.

    With priorities, `forward` also logs `errors`: each row's absolute error, [rows].
    """

    Hyperparameters = OffPolicyHyperparameters
    reads = keys("masks", "memory")  # Of every state. Those that were acted in also have the actions.
    stores = reads | keys(
        "continuous", "discrete", "next", "reward", "group_reward", "ending", "is_win", "episode", "step"
    )
    hyperparameters: OffPolicyHyperparameters
    updates: Tensor
    target_interval = 1  # Gradient steps between moves of the target networks.
    # Optionally a method, from first observations to what the policy expects, [rows, signals]. Self-chosen goals ask.
    start_values: Any = None

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        own, memory = self.hyperparameters, setup.settings.network_settings.memory
        length = memory.sequence_length if memory else None
        self.batcher = ReplayBatcher(self.signals, setup.device, own.n_steps, length, own.burn_in)
        replay = build_replay(self.layout(setup.spec, setup.settings), own, length or 1, setup.rng)
        self.replay = with_hindsight(replay, self.batcher.span, self.actor, setup)
        self.goal_chooser = goal_chooser_for(self.replay, self.signals, self.start_values, setup)
        self.schedule = UpdateSchedule(own)
        self.register_buffer("updates", torch.zeros((), dtype=torch.int64))
        self.value_tags = tuple(self.signals.tags("Policy/{} Value"))
        self.average = WeightAverage(self.actor) if own.averaged_updates else None
        self.is_pretrained = False
        self._team_rewards, self._survivors = TeamRewards(), Survivors()
        self._starts_per_batch = min(own.batch_size, own.buffer_size) // (length or 1) or 1
        self._unnormalized: list[np.ndarray] = []  # Slots that the normalizers have not seen.
        self._followed: tuple[list[Tensor], list[Tensor]] = [], []
        self._with_buffers: list[tuple[nn.Module, nn.Module]] = []  # Moving to a device replaces a module's buffers.
        self._steps_since_target = self._warm_up_updates = self._averaged_at = 0
        self._demonstrations: Chunk | None = None
        self._demonstrations_at = -math.inf  # How many rows the ring had been given before them.

    def add(self, chunk: Chunk) -> None:
        chunk, table = self.as_stored(chunk), self.replay.table
        if self.setup.settings.demo_path and table.written + len(chunk) > self._demonstrations_at + table.capacity:
            self._add_demonstrations(self.setup.settings.demo_path)
        if is_team := self.hyperparameters.team_returns:
            chunk = self._team_rewards.shared(chunk)
        self.signals.score(chunk, self.setup.device, self.setup.report)
        slots = self.replay.add(chunk)
        self.stored(chunk, slots)
        self.replay.refresh(slots)
        if is_team:
            self.replay.refresh(self._survivors.link(chunk, slots, self.replay.table.columns))
        self.goal_chooser.observe(chunk)
        self._unnormalized.append(slots[chunk.transitions])
        self.schedule.add(len(self._unnormalized[-1]))

    def _add_demonstrations(self, path: str) -> None:
        """At the start, and whenever the ring is about to lose them. They earn no updates, and are not reported."""
        if self._demonstrations is None:
            columns = as_experience(self.actor, load_demonstrations(path))
            self._demonstrations = as_chunk(columns, self.replay.table.capacity // 2)
        chunk, self._demonstrations_at = self._demonstrations, self.replay.table.written
        self.replay.drop(np.flatnonzero(self.replay.table.filled()["episode"] < 0))  # A saved buffer may have others.
        self.signals.score(chunk, self.setup.device, lambda *_: None)
        slots = self.replay.add(chunk)
        self.stored(chunk, slots)
        self.replay.refresh(slots)
        self.replay.favour(slots)
        self._unnormalized.append(slots[chunk.transitions])

    def learn(self, step: int) -> None:
        columns = self.replay.columns_on(self.setup.device)
        self.replay.favoured_share = float(np.interp(step, (0, _DEMO_FADE_STEPS), _DEMO_SHARES))
        self.replay.set_recency(self.hyperparameters.recency)
        while self._unnormalized:
            rows = self._unnormalized.pop(0)
            for sensor, name in self.replay.sensor_columns:
                self.actor.preprocessor.update_sensor(sensor, columns[name][rows])
        rate, share_done = self.learning_rate(step), min(step / self.setup.settings.step_limit, 1.0)
        updates, signal_updates = self.schedule.take()
        if self._warm_up_updates and updates:
            self._warm_up_critics(rate, share_done)
        for draw, batch in self._batches(updates, share_done):
            self._update(draw, batch, rate)
            self.bc_update(step)
        self.advance_average()
        for _ in range(signal_updates if self.signals.can_learn else 0):
            rows = self.replay.draw_transitions(self.hyperparameters.batch_size)
            self.log(self.signals.update(Batch(columns, rows, self.setup.device)))
        self.goal_chooser.propose()
        self.setup.report("Policy/Learning Rate", [rate])
        self.report_logged()

    def advance_average(self) -> None:
        if self.average and (done := int(self.updates)) > self._averaged_at:
            span = min(self.hyperparameters.averaged_updates, _LONGEST_AVERAGE * done)
            self.average.advance(self.actor, (done - self._averaged_at) / span)
            self._averaged_at = done

    def _resume_average(self) -> None:
        if self.average:
            self.average.start(self.actor)
            self._averaged_at = int(self.updates)

    def _batches(self, count: int, share_done: float) -> Iterator[tuple[Draw, ReplayBatch]]:
        """None while nothing can be drawn."""
        size = _BURST_UPDATES if self.replay.can_draw_ahead else 1
        for done in range(0, count, size):
            drawn = (self.replay.draw(self._starts_per_batch, share_done) for _ in range(min(size, count - done)))
            if draws := [draw for draw in drawn if draw]:
                yield from zip(draws, self.batcher.batches(draws), strict=True)

    def _update(self, draw: Draw, batch: ReplayBatch, rate: float) -> None:
        """One gradient step, and a move of the targets if that is due."""
        self.stop_if_cancelled()
        tensors = self._without_padding(self.tensors(batch))
        logged = self.gradient_step(tensors, rate)
        errors = logged.pop("errors", None)
        self.log(logged)
        self._steps_since_target = (self._steps_since_target + 1) % self.target_interval
        if not self._steps_since_target:
            self.before_targets_move(tensors, rate)
            self._move_targets(self.hyperparameters.tau)
        self.replay.set_errors(draw, lambda: batch.largest_errors(errors))
        self.updates.add_(1)

    def _without_padding(self, tensors: Tensors) -> Tensors:
        """Cuts off the ends of entity lists that hold only padding, throughout the batch."""
        sensors = self.actor.body.sensors
        for index in sensors.entity_sensors if isinstance(sensors.entities, PooledEntityEncoder) else ():
            lists = {name: each for name, each in tensors.items() if name.endswith(observation_column(index))}
            slots = slots_in_use(list(lists.values()))
            tensors.update({name: each[:, :slots] for name, each in lists.items()})
        return tensors

    def tensors(self, batch: ReplayBatch) -> Tensors:
        """What `forward` reads."""
        tensors = self.states(batch.now, "continuous", "discrete")
        tensors.nest("later", self.states(batch.later))
        tensors.update(batch.tensors)
        return tensors

    def states(self, batch: Batch, *more: str) -> Tensors:
        """What it takes to act in these rows."""
        tensors = batch.gather(self.reads | keys(*more))
        if size := self.setup.spec.actions.continuous_size:
            tensors["noise"] = torch.randn(len(batch), size, generator=self.setup.generator).to(self.setup.device)
        return tensors

    def targets(self, tensors: Tensors, later_values: Tensor) -> Tensor:
        """returns + discounts x the value, [rows, signals], given the values of the rows of `tensors.part("later")`."""
        values = self.at_bootstraps(tensors, later_values)
        return torch.addcmul(tensors["returns"], tensors["discounts"], values.detach())

    @staticmethod
    def at_bootstraps(tensors: Tensors, later: Tensor) -> Tensor:
        """Of something with a row for each later state, those in which the learned rows' returns end."""
        return later[tensors["bootstraps"]] if "bootstraps" in tensors else later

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

    def stored(self, chunk: Chunk, slots: np.ndarray) -> None:
        """A chance to compute more columns for rows that have just been added."""

    def before_targets_move(self, tensors: Tensors, rate: float) -> None:
        """A chance for a second gradient step, on the batch that has just been learned from."""

    def fit_to_actor(self, batch: ReplayBatch) -> None:
        """A chance, now and then while the critics warm up, to set what else a loaded actor must agree with."""

    def prepare(self) -> None:
        super().prepare()
        for module in self.modules():
            if isinstance(module, Memory):
                module.burn_in = self.hyperparameters.burn_in

    def exploration(self, step: int) -> Exploration:
        goals, hold = self.goal_chooser.proposal, self.hyperparameters.noise_hold
        return replace(super().exploration(step), goals=goals, noise_hold=hold)

    def steps_until_update(self) -> int:
        return self.schedule.steps_until_update()

    def steps_during_update(self, step: int) -> int:
        return self.schedule.steps_per_burst

    def most_steps_ahead(self) -> int:
        return self.schedule.most_steps_ahead

    @classmethod
    def layout(cls, spec: BehaviorSpec, settings: BehaviorSettings) -> Layout:
        return super().layout(spec, settings) | goal_layout(spec, settings.hindsight)

    @classmethod
    def buffer_bytes(cls, spec: BehaviorSpec, settings: BehaviorSettings) -> int:
        assert settings.replay is not None
        priority_bytes = 9 if settings.replay.prioritized_replay else 0
        return (row_bytes(cls.layout(spec, settings)) + priority_bytes) * settings.replay.buffer_size

    def retune(self, settings: BehaviorSettings) -> None:
        super().retune(settings)
        self.batcher = replace(self.batcher, n_steps=self.hyperparameters.n_steps)
        self.schedule.retune(self.hyperparameters)

    def reset_targets(self) -> None:
        self._move_targets(1.0)

    def save_experience(self, path_of: Callable[[str], Path]) -> None:
        if self.hyperparameters.save_replay_buffer:
            save_table(self.replay.table, path_of(REPLAY_BUFFER))

    def resume_experience(self, folder: Path | None, step: int) -> None:
        self._resume_average()
        try:
            if folder is None:
                raise UnusableTableError("The replay buffer is of the game as it was.")
            if not self.hyperparameters.save_replay_buffer:
                raise UnusableTableError("save_replay_buffer is off, so there is no saved replay buffer.")
            self.replay.load(folder / REPLAY_BUFFER)
        except UnusableTableError as problem:
            self.schedule.refill(min(step, _REFILL_STEPS))
            steps = self.schedule.steps_to_fill
            log.warning(f"{problem} The loaded policy refills it for {steps:,} steps before updates go on.")
        else:
            self.schedule.steps_to_fill = max(self.schedule.steps_to_fill - step, 0)
            log.info(f"Loaded {len(self.replay.table):,} records from {folder / REPLAY_BUFFER}.")

    def inherit_experience(self, earlier: Optimizer, step: int) -> None:
        self._resume_average()
        if not isinstance(earlier, OffPolicyOptimizer):
            return
        self.schedule.continue_from(earlier.schedule)
        is_moved = earlier.replay.table.capacity != self.replay.table.capacity
        self.replay.inherit(earlier.replay)
        self._unnormalized, self._warm_up_updates = [] if is_moved else earlier._unnormalized, earlier._warm_up_updates
        self.is_pretrained, self._team_rewards = earlier.is_pretrained, earlier._team_rewards
        self._survivors = self._survivors if is_moved else earlier._survivors
        if self.actor.traces and not earlier.actor.traces:
            fill_traces(self.actor, self.replay.table.filled())

    def warm_start(self, fresh: Collection[str], replayed_steps: int | None) -> None:
        """Untrained critics, or trained ones with a handful of steps to learn from, would ruin a good actor."""
        self.is_pretrained = True
        at_stake = replayed_steps or math.inf  # The warm-up is kept to a fraction of the steps that trained the actor.
        self.schedule.refill(int(min(_REFILL_STEPS, self.setup.settings.step_limit / 4, at_stake / 16)))
        if any(name in fresh and not name.startswith(("actor.", "predictor.")) for name in self.adam.names):
            planned = min(self.setup.settings.step_limit, at_stake / 4) / self.hyperparameters.steps_per_update
            self._warm_up_updates = math.ceil(min(_CRITIC_WARM_UP_UPDATES, planned))

    def _warm_up_critics(self, rate: float, share_done: float) -> None:
        """Updates after each of which the actor is put back."""
        log.info(
            f"Fitting the critics to the loaded policy for {self._warm_up_updates:,} updates, before they change it."
        )
        weights = [parameter.data for parameter in self.actor.parameters()]
        held = [each.clone() for each in weights]
        for draw, batch in self._batches(self._warm_up_updates, share_done):
            self._update(draw, batch, rate)
            kernels.copy_all(weights, held)
            self._warm_up_updates -= 1
            if self._warm_up_updates % 100 == 0 and (larger := self.replay.draw(4 * self._starts_per_batch, 1.0)):
                self.fit_to_actor(*self.batcher.batches([larger]))

    @torch.no_grad()
    def _move_targets(self, tau: float) -> None:
        if self._followed[0]:
            kernels.lerp_all(*self._followed, tau)
        for target, network in self._with_buffers:
            for own, source in zip(target.buffers(), network.buffers(), strict=True):
                own.copy_(source)
