"""The rollout and the update loop that PPO and its relatives share."""

import math
import sys
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call

from drillyard.config.algorithms import OnPolicyHyperparameters
from drillyard.config.behavior import BehaviorSettings
from drillyard.experience.batch import Batch, DeviceCopy, Tensors, block_size, observation_columns
from drillyard.experience.chunk import RECORDED, Chunk, Columns, cut_sequences, keys, row_bytes
from drillyard.experience.table import Table
from drillyard.networks.distributions import ActionDistribution
from drillyard.specs import BehaviorSpec
from drillyard.trainers import losses
from drillyard.trainers.mixing import Mixing, loss_weights
from drillyard.trainers.optimizer import Logged, Optimizer, Setup
from drillyard.trainers.returns import explained_variance, lambda_returns, standardized

FINAL_EPSILON, FINAL_BETA = 0.1, 1e-5
_KL_SLACK, _RATE_STEP, _RATE_FACTORS = 1.5, 1.25, (0.02, 2.0)
_DELAY_SHARE = 0.01  # Of the steps so far.
_LARGEST_IMPORTANCE = 2
_SHORTEST_TRIMMED = 8


def _growth_at(step: int, own: OnPolicyHyperparameters) -> int:
    """Early on each rollout shows something new. Later the gains are small, and only larger samples can find them."""
    most = min(step // own.steps_per_buffer, own.max_buffer_size or 0) // own.buffer_size
    return 1 << max(most.bit_length() - 1, 0)


def _last_step(settings: BehaviorSettings) -> int:
    return int(min(settings.step_limit, sys.maxsize))


class OnPolicyOptimizer(Optimizer):
    """Collects `buffer_size` transitions, passes over them `num_epoch` times, and starts afresh.

    docs/algorithms.md says what a subclass may rely on.
    """

    Hyperparameters = OnPolicyHyperparameters
    stores = RECORDED | keys("signal_rewards", "lag")
    reads = keys(
        "masks", "raw_actions", "discrete", "log_probs", "average_log_probs", "advantages", "returns", "memory"
    )
    hyperparameters: OnPolicyHyperparameters
    rate_factor: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.table = Table(self.layout(setup.spec, setup.settings), self._capacity(setup.settings))
        self._collected = self._step = 0
        self.register_buffer("rate_factor", torch.ones(()))  # Of an adaptive learning rate.
        self._growth = 1  # Of the buffer. Batches grow by its root, so that a larger update also has more steps.
        self._unpadded_share = 1.0  # Of the last rollout. As in ML-Agents, `buffer_size` counts a sequence's padding.
        self.mixing = Mixing(self.actor) if self.hyperparameters.mixing else None

    @classmethod
    def buffer_bytes(cls, spec: BehaviorSpec, settings: BehaviorSettings) -> int:
        own = settings.hyperparameters
        assert isinstance(own, OnPolicyHyperparameters)
        return row_bytes(cls.layout(spec, settings)) * cls._capacity(settings) * _growth_at(_last_step(settings), own)

    @staticmethod
    def _capacity(settings: BehaviorSettings) -> int:
        """Each episode's last observation takes a row too. With very short episodes the table grows."""
        return settings.hyperparameters.buffer_size * 5 // 4

    @abstractmethod
    def estimate(self, rollout: Columns) -> Columns:
        """Columns for the loss to read, among them `advantages`, which is [rows]."""

    @abstractmethod
    def evaluate(self, tensors: Tensors) -> tuple[ActionDistribution, Tensor, Logged]:
        """The current policy on a batch, the critics' loss, and what to log."""

    def tensors(self, batch: Batch) -> Tensors:
        return batch.gather(self.reads)

    def forward(self, tensors: Tensors) -> tuple[Tensor, Logged]:
        """clipped surrogate + the critics' loss - beta x entropy. `learn` takes `log_ratios` out of the log, for KL."""
        (distribution, critic_loss, logged), weights = self.evaluate(tensors), tensors.get("weights")
        log_probs = distribution.log_prob(tensors.get("raw_actions"), tensors.get("discrete"))
        log_ratios = log_probs - tensors["log_probs"]
        clipped = log_ratios.sum(1, keepdim=True) if self.hyperparameters.ratio == "joint" else log_ratios
        policy_loss = losses.clipped_surrogate(clipped, tensors["advantages"], tensors["bounds"], weights)
        entropy = losses.mean(distribution.entropy(), weights)
        logged |= {"Losses/Policy Loss": policy_loss, "Policy/Entropy": entropy, "log_ratios": log_ratios}
        loss = torch.addcmul(policy_loss + critic_loss, tensors["beta"], entropy, value=-1)
        if self.mixing is None:
            return loss, logged
        mixing_loss, logged["Policy/KL to Average"] = self.mixing.loss(distribution, log_probs, tensors)
        return loss + mixing_loss, logged

    def shuffled(self, starts: np.ndarray) -> np.ndarray:
        """An order in which to learn from the transitions or sequences that start at these rows."""
        return self.setup.rng.permutation(len(starts))

    def rows_to_keep(self) -> np.ndarray:
        """Finished rows that the next rollout needs."""
        return np.zeros(0, np.int64)

    def returns(self, rollout: Columns, values: np.ndarray, survivors: np.ndarray | None = None) -> np.ndarray:
        """Lambda-returns from `values`, both [rows, signals]. Also logs how good the values were."""
        links = rollout["next"]
        discounts = self.signals.discounts(rollout["ending"])
        returns = np.empty_like(values)
        cuts = (rollout["step"] + 1) % self.setup.settings.time_horizon == 0
        for signal, (name, prefix) in enumerate(zip(self.signals.names, self.signals.tags("Policy/{}"), strict=True)):
            own = rollout["signal_rewards"][:, signal], values[:, signal], discounts[:, signal]
            # Only the environment's reward is a team's. Any other stays with the agent that earned it.
            passed_to = survivors if name == "extrinsic" else None
            returns[:, signal] = lambda_returns(*own, links, cuts, self._lambd(), passed_to)
            estimates, targets = values[links >= 0, signal], returns[links >= 0, signal]
            self.setup.report(f"{prefix} Value Estimate", [float(estimates.mean())])
            self.setup.report(f"{prefix} Explained Variance", [explained_variance(estimates, targets)])
        return returns

    def steps_until_update(self) -> int:
        return self.most_steps_ahead() - self._collected

    def most_steps_ahead(self) -> int:
        """With memory it has room for a whole sequence of each agent, since no gradient crosses a rollout's end."""
        memory = self.setup.settings.network_settings.memory
        sequences = len(self.table.held_slots) * memory.sequence_length if memory else 0
        return max(math.ceil(self.hyperparameters.buffer_size * self._growth * self._unpadded_share), sequences)

    def steps_during_update(self, step: int) -> int:
        """Late weights put the score off by as many steps, so early in a run they may be only a little late."""
        return min(math.ceil(_DELAY_SHARE * step), self.most_steps_ahead())

    def resume_experience(self, folder: Path | None, step: int) -> None:
        self._growth = _growth_at(step, self.hyperparameters)
        if self.mixing:
            self.mixing.start(self.actor)

    def inherit_experience(self, earlier: Optimizer, step: int) -> None:
        self.resume_experience(None, step)

    def add(self, chunk: Chunk) -> None:
        chunk = self.as_stored(chunk)
        self.signals.score(chunk, self.setup.device, self.setup.report)
        self.table.make_room(len(chunk))
        self.table.add(chunk)
        self._collected += len(chunk.transitions)

    def learn(self, step: int) -> None:
        own = self.hyperparameters
        rollout = self.table.filled()
        self._step = step
        transitions = np.flatnonzero(rollout["next"] >= 0)
        # First, or the weights would be fitted to statistics that they never act under.
        self.actor.preprocessor.update([rollout[name] for name in observation_columns(rollout)], transitions)
        with torch.no_grad():
            rollout |= self.estimate(rollout)
        advantages = np.zeros((len(self.table), 1), np.float32)
        advantages[transitions, 0] = standardized(rollout["advantages"][transitions], own.min_advantage_std)
        rollout["advantages"] = advantages

        rate = self.learning_rate(step) * (float(self.rate_factor) if own.learning_rate_schedule == "adaptive" else 1)
        epsilon = self.scheduled(own.epsilon, own.epsilon_schedule, FINAL_EPSILON, step)
        beta = self.scheduled(own.beta, own.beta_schedule, FINAL_BETA, step)
        memory = self.setup.settings.network_settings.memory
        units = cut_sequences(rollout["next"], memory.sequence_length) if memory else transitions
        if memory:
            lengths = rollout["step"][transitions][rollout["ending"][transitions] != 0] + 1
            padding = int((-lengths % memory.sequence_length).sum())
            self._unpadded_share = len(transitions) / (len(transitions) + padding)
        self._correct_for_lag(rollout, units)
        values = {"bounds": [1 - epsilon, 1 + epsilon], "beta": beta}
        if self.mixing and own.mixing:
            values |= loss_weights(own.mixing, step)
            if not self.mixing.average.any():  # Only by now does a new run's actor have its starting weights.
                self.mixing.start(self.actor)
            rollout["average_log_probs"] = np.zeros_like(rollout["log_probs"])
            for rows, log_probs in self._log_probs(rollout, units, self.mixing.weights(self.actor)):
                rollout["average_log_probs"][rows] = log_probs
        schedules = {
            name: torch.tensor(value, dtype=torch.float32, device=self.setup.device) for name, value in values.items()
        }
        rollout = rollout if self.setup.device.type == "cpu" else DeviceCopy(rollout, self.setup.device)
        epochs, kl = 0, 0.0
        # A rollout that is a single batch needs no shuffling, and is gathered once for all epochs.
        whole = [Batch(rollout, units, self.setup.device)] if self._units_per_batch(units) == len(units) else None
        while epochs < own.num_epoch and (own.target_kl is None or kl <= _KL_SLACK * own.target_kl):
            log_ratios = [self._step_on(batch, rate, schedules) for batch in whole or self._minibatches(rollout, units)]
            epochs += 1
            if own.target_kl is not None or epochs == own.num_epoch:
                kl = float(losses.approximate_kl(torch.cat(log_ratios)))
        if own.target_kl is not None:
            if epochs == own.num_epoch == 1:  # Each batch was measured before its step, so a lone one shows no move.
                with torch.no_grad():
                    batches = whole or self._minibatches(rollout, units)
                    moved = [_real(self.forward(self._inputs(b, schedules))[1]["log_ratios"], b) for b in batches]
                kl = float(losses.approximate_kl(torch.cat(moved)))
            self.setup.report("Policy/Epochs", [epochs])
            self._adapt_rate(kl / own.target_kl, epochs)
        self.setup.report("Policy/Approx KL", [kl])
        self.bc_update(step)
        if self.mixing and own.mixing:
            self.mixing.advance(self.actor, len(transitions) / (own.mixing.average_span * max(step, 1)))
        for tag, value in (("Policy/Learning Rate", rate), ("Policy/Epsilon", epsilon), ("Policy/Beta", beta)):
            self.setup.report(tag, [value])
        self.report_logged()
        self.table.clear(self.rows_to_keep())
        self._collected, self._growth = 0, _growth_at(step, own)

    def _correct_for_lag(self, rollout: Columns, units: np.ndarray) -> None:
        """Decoupled PPO (Hilton et al. 2021, arXiv:2110.00641), for rows of older weights or other statistics.

        Ratios are clipped around the present policy, or the last update's progress would count against this one's.
        The advantage is then weighted by min(present probability / acting probability, 2).
        """
        is_stale = (rollout["lag"][units] > 0) | bool(self.actor.preprocessor.normalizers)
        is_late = (is_stale & (units >= 0)).reshape(len(units), -1).any(1)
        for rows, log_probs in self._log_probs(rollout, units[is_late], {}):
            log_ratios = (log_probs - rollout["log_probs"][rows]).sum(1, keepdims=True)
            rollout["advantages"][rows] *= np.exp(np.minimum(log_ratios, math.log(_LARGEST_IMPORTANCE)))
            rollout["log_probs"][rows] = log_probs

    @torch.no_grad()
    def _log_probs(
        self, rollout: Columns, units: np.ndarray, weights: dict[str, Tensor]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Block by block, rows and the log-probabilities of their actions. `weights` stand in for the actor's."""
        size = max(block_size(rollout) // max(units[:1].size, 1), 1)
        for start in range(0, len(units), size):
            batch = Batch(rollout, units[start : start + size], self.setup.device)
            tensors = batch.gather(self.reads)
            inputs = tensors.observations, tensors.get("masks"), tensors.get("memory")
            distribution, _ = functional_call(self.actor, weights, inputs) if weights else self.actor.forward(*inputs)
            log_probs = _real(distribution.log_prob(tensors.get("raw_actions"), tensors.get("discrete")), batch)
            yield batch.without_padding().rows, log_probs.numpy(force=True)

    def _adapt_rate(self, kl_over_target: float, epochs: int) -> None:
        """The rate is too high if the policy would have passed its limit within half of the passes."""
        if kl_over_target * max(self.hyperparameters.num_epoch / 2, 1) / epochs > _KL_SLACK:
            self.rate_factor.div_(_RATE_STEP)
        elif 0 < kl_over_target < 1 / _KL_SLACK:
            self.rate_factor.mul_(_RATE_STEP)
        self.rate_factor.clamp_(*_RATE_FACTORS)

    def _lambd(self) -> float:
        """A high lambda is less biased and more noisy, and a larger rollout can afford the noise."""
        own = self.hyperparameters
        if own.final_lambd is None:
            return own.lambd
        full_at = own.steps_per_buffer * (own.max_buffer_size or 0)
        if (most := _growth_at(full_at, own)) > 1:
            share = math.log(self._growth) / math.log(most)
        else:  # The buffer is at its largest from the start.
            share = min(self._step / min(full_at, self.setup.settings.step_limit), 1)
        return float(1 - (1 - own.lambd) ** (1 - share) * (1 - own.final_lambd) ** share)

    def _units_per_batch(self, units: np.ndarray) -> int:
        return min(self.hyperparameters.batch_size * math.isqrt(self._growth) // units[:1].size, len(units))

    def _minibatches(self, rollout: Columns, units: np.ndarray) -> Iterator[Batch]:
        """Of rows or of whole sequences. The remainder is left out, so no batch is small and noisy."""
        size = self._units_per_batch(units)
        order = self.shuffled(units if units.ndim == 1 else units[:, 0])
        for start in range(0, len(units) - size + 1, size):
            yield Batch(rollout, _trimmed(units[order[start : start + size]]), self.setup.device)

    def _step_on(self, batch: Batch, rate: float, schedules: dict[str, Tensor]) -> Tensor:
        """One gradient step. Returns the log-ratios that it started from."""
        self.stop_if_cancelled()
        logged = self.gradient_step(self._inputs(batch, schedules), rate)
        log_ratios = logged.pop("log_ratios")
        self.log(logged | self.signals.update(batch))
        return _real(log_ratios, batch)

    def _inputs(self, batch: Batch, schedules: dict[str, Tensor]) -> Tensors:
        tensors = self.tensors(batch)
        tensors.update(schedules if batch.weights is None else schedules | {"weights": batch.weights})
        return tensors


def _trimmed(units: np.ndarray) -> np.ndarray:
    """Without padding that all sequences have. Their length is only halved, since each one needs a recording."""
    length = units.shape[-1]
    while units.ndim == 2 and length >= 2 * _SHORTEST_TRIMMED and (units[:, length // 2] < 0).all():
        length //= 2
    return units[..., :length]


def _real(values: Tensor, batch: Batch) -> Tensor:
    return values if batch.is_real is None else values[batch.is_real]
