"""The replay buffer and the update schedule that off-policy algorithms share."""

import logging
import math
from abc import abstractmethod
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from drillyard.config.behavior import BehaviorSettings
from drillyard.config.hyperparameters import OffPolicyHyperparameters
from drillyard.experience.batch import Batch, Mirrored, observation_columns
from drillyard.experience.chunk import Chunk, Layout, record_layout, row_bytes
from drillyard.experience.replay import PrioritizedReplay, Replay
from drillyard.experience.table_file import UnusableTableError, load_table, save_table
from drillyard.reward_signals.signals import notes_layout
from drillyard.specs import BehaviorSpec
from drillyard.trainers.optimizer import Optimizer, Setup
from drillyard.trainers.samples import Sample, Sampler

log = logging.getLogger(__name__)

BUFFER_FILE = "replay_buffer.npz"
# Updates run several at a time, within a span of steps, because each hand-over of experience has a fixed cost.
_BURST_UPDATES, _BURST_STEPS = 8, 256
_REFILL_STEPS = 10_000


class OffPolicyOptimizer(Optimizer):
    """Each step earns a share of an update. Nothing is owed for the past, so a resume neither stalls nor catches up."""

    updates: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        assert isinstance(setup.settings.hyperparameters, OffPolicyHyperparameters)
        self.hyperparameters = own = setup.settings.hyperparameters
        memory = setup.settings.network_settings.memory
        length = memory.sequence_length if memory else None
        arguments = self.layout(setup.spec, setup.settings), own.buffer_size, length or 1, setup.rng
        priorities = own.prioritized_replay
        self.replay = PrioritizedReplay(*arguments, priorities) if priorities else Replay(*arguments)
        self.sampler = Sampler(self.signals, setup.device, own.n_steps, length, own.burn_in)
        self._starts_per_batch = min(own.batch_size, own.buffer_size) // (length or 1) or 1
        self._steps_to_fill = max(own.buffer_init_steps, min(own.batch_size, own.buffer_size))
        self._updates_owed = self._signal_updates_owed = 0.0
        self._unnormalized: list[np.ndarray] = []  # Slots that the normalizers have not seen.
        self.register_buffer("updates", torch.zeros((), dtype=torch.int64))

    @classmethod
    def layout(cls, spec: BehaviorSpec, settings: BehaviorSettings) -> Layout:
        memory = settings.network_settings.memory
        unused = {"draws", "log_probs", "group", "time", "version"}
        layout = record_layout(spec, memory.memory_size if memory else 0)
        return {name: row for name, row in layout.items() if name not in unused} | notes_layout(settings.reward_signals)

    @classmethod
    def buffer_bytes(cls, spec: BehaviorSpec, settings: BehaviorSettings) -> int:
        own = settings.hyperparameters
        assert isinstance(own, OffPolicyHyperparameters)
        return (row_bytes(cls.layout(spec, settings)) + (9 if own.prioritized_replay else 0)) * own.buffer_size

    @abstractmethod
    def descend(self, sample: Sample, importance: Tensor | None, rate: float) -> Tensor:
        """One gradient step. `importance` weighs each row's critic loss. Returns each row's absolute error."""

    def stored(self, chunk: Chunk, slots: np.ndarray) -> None:
        """A chance to compute more columns for rows that have just been added."""

    def steps_until_update(self) -> int:
        per_update = self.hyperparameters.steps_per_update
        burst = max(min(_BURST_UPDATES, self.most_steps_ahead() // per_update), 1)
        wanted = self._steps_to_fill + math.ceil((burst - self._updates_owed) * per_update - 1e-6)
        return min(wanted, max(self.hyperparameters.buffer_size // 4, 1))  # A chunk must fit in the ring.

    def most_steps_ahead(self) -> int:
        return max(min(_BURST_STEPS, self.hyperparameters.buffer_size // 4), 1)

    def absorb(self, chunk: Chunk) -> None:
        self.signals.score(chunk, self.setup.device, self.setup.report)
        slots, transitions = self.replay.add(chunk), chunk.transitions
        self.stored(chunk, slots)
        if isinstance(columns := self.replay.table.columns, Mirrored):
            columns.refresh(slots)
        self._unnormalized.append(slots[transitions])
        earning = max(len(transitions) - self._steps_to_fill, 0)
        self._steps_to_fill = max(self._steps_to_fill - len(transitions), 0)
        self._updates_owed += earning / self.hyperparameters.steps_per_update
        self._signal_updates_owed += earning / self.hyperparameters.reward_signal_steps_per_update

    def learn(self, step: int) -> None:
        table = self.replay.table
        if self.setup.device.type != "cpu" and not isinstance(table.columns, Mirrored):
            table.columns = Mirrored(table.columns, self.setup.device)
        columns = table.columns
        observations = [columns[name] for name in observation_columns(columns)]
        while self._unnormalized:
            self.actor.preprocessor.update(observations, self._unnormalized.pop(0))
        rate, share_done = self.learning_rate(step), min(step / self.setup.settings.max_steps, 1.0)
        updates, self._updates_owed = divmod(self._updates_owed + 1e-9, 1)
        signal_updates, self._signal_updates_owed = divmod(self._signal_updates_owed + 1e-9, 1)
        for _ in range(int(updates)):
            self._update(rate, share_done)
            self.imitate(step)
        for _ in range(int(signal_updates) if self.signals.can_learn else 0):
            rows = self.replay.draw_transitions(self.hyperparameters.batch_size)
            self.measure(self.signals.update(Batch(columns, rows, self.setup.device)))
        self.setup.report("Policy/Learning Rate", [rate])
        self.report_measured()

    def save_experience(self, folder: Path) -> None:
        if self.hyperparameters.save_replay_buffer:
            save_table(self.replay.table, folder / BUFFER_FILE)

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
                self._steps_to_fill = max(self._steps_to_fill - step, 0)
                log.info(f"Loaded {len(self.replay.table):,} records from {path}.")
                return
        # A trained critic that learns from a handful of fresh steps forgets all else.
        self._steps_to_fill = max(self._steps_to_fill, min(step, own.buffer_size, _REFILL_STEPS))
        log.warning(f"{problem} The loaded policy refills it for {self._steps_to_fill:,} steps before updates go on.")

    def _update(self, rate: float, share_done: float) -> None:
        starts, importance = self.replay.draw(self._starts_per_batch, share_done)
        if not len(starts):
            return
        sample = self.sampler.sample(self.replay.table.columns, starts)
        if importance is None:
            self.descend(sample, None, rate)
        else:
            by_row = sample.batch.tensor(importance.repeat(len(sample.batch) // len(starts)))
            errors = self.descend(sample, by_row, rate)
            errors = errors if sample.weights is None else errors * sample.weights
            self.replay.set_errors(starts, errors.view(len(starts), -1).amax(1).numpy(force=True))
        self.updates += 1
