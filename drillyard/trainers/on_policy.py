"""The rollout and the update loop that PPO and its relatives share."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from drillyard.config.behavior import BehaviorSettings
from drillyard.config.hyperparameters import OnPolicyHyperparameters
from drillyard.experience.batch import Batch, observation_columns
from drillyard.experience.chunk import Chunk, Columns, Layout, record_layout, row_bytes
from drillyard.experience.links import cut_sequences
from drillyard.experience.table import Table
from drillyard.networks.adam import Adam
from drillyard.networks.distributions import ActionDistribution
from drillyard.reward_signals.signals import notes_layout
from drillyard.specs import BehaviorSpec
from drillyard.trainers import losses
from drillyard.trainers.optimizer import Optimizer, Setup
from drillyard.trainers.returns import explained_variance, lambda_returns, standardized

FINAL_EPSILON, FINAL_BETA = 0.1, 1e-5


class OnPolicyOptimizer(Optimizer):
    """Collects `buffer_size` transitions, passes over them `num_epoch` times, and starts afresh."""

    adam: Adam

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        assert isinstance(setup.settings.hyperparameters, OnPolicyHyperparameters)
        self.hyperparameters = setup.settings.hyperparameters
        self.table = Table(self.layout(setup.spec, setup.settings), self._capacity(setup.settings))
        self._collected = 0

    @classmethod
    def layout(cls, spec: BehaviorSpec, settings: BehaviorSettings) -> Layout:
        memory = settings.network_settings.memory
        layout = record_layout(spec, memory.memory_size if memory else 0)
        return (
            layout | notes_layout(settings.reward_signals) | {"rewards": ((len(settings.reward_signals),), "float32")}
        )

    @classmethod
    def buffer_bytes(cls, spec: BehaviorSpec, settings: BehaviorSettings) -> int:
        return row_bytes(cls.layout(spec, settings)) * cls._capacity(settings)

    @staticmethod
    def _capacity(settings: BehaviorSettings) -> int:
        """Each episode's last observation takes a row too. With very short episodes the table grows."""
        return settings.hyperparameters.buffer_size * 5 // 4

    @abstractmethod
    def estimate(self, rollout: Columns) -> Columns:
        """Columns for the loss to read, among them `advantages`, which is [rows]."""

    @abstractmethod
    def evaluate(self, batch: Batch) -> tuple[ActionDistribution, Tensor]:
        """The current policy on the batch, and the critics' loss."""

    def shuffled(self, starts: np.ndarray) -> np.ndarray:
        """An order in which to learn from the transitions or sequences that start at these rows."""
        return self.setup.rng.permutation(len(starts))

    def rows_to_keep(self) -> np.ndarray:
        """Finished rows that the next rollout needs."""
        return np.zeros(0, np.int64)

    def returns(self, rollout: Columns, values: np.ndarray, heirs: np.ndarray | None = None) -> np.ndarray:
        """[rows, signals]. Also logs how good the values were."""
        links, discounts, returns = rollout["next"], self.signals.discounts(rollout["ending"]), np.empty_like(values)
        cuts = (rollout["step"] + 1) % self.setup.settings.time_horizon == 0
        for signal, (name, prefix) in enumerate(zip(self.signals.names, self.signals.tags("Policy/{}"), strict=True)):
            own = rollout["rewards"][:, signal], values[:, signal], discounts[:, signal]
            # Only the environment's reward is a team's. Any other stays with the agent that earned it.
            inherited = heirs if name == "extrinsic" else None
            returns[:, signal] = lambda_returns(*own, links, cuts, self.hyperparameters.lambd, inherited)
            estimates, targets = values[links >= 0, signal], returns[links >= 0, signal]
            self.setup.report(f"{prefix} Value Estimate", [float(estimates.mean())])
            self.setup.report(f"{prefix} Explained Variance", [explained_variance(estimates, targets)])
        return returns

    def steps_until_update(self) -> int:
        return self.hyperparameters.buffer_size - self._collected

    def absorb(self, chunk: Chunk) -> None:
        self.signals.score(chunk, self.setup.device, self.setup.report)
        self.table.make_room(len(chunk))
        self.table.add(chunk)
        self._collected += len(chunk.transitions)

    def learn(self, step: int) -> None:
        own, rollout = self.hyperparameters, self.table.filled()
        transitions = np.flatnonzero(rollout["next"] >= 0)
        with torch.no_grad():
            rollout |= self.estimate(rollout)
        advantages = np.zeros((len(self.table), 1), np.float32)
        advantages[transitions, 0] = standardized(rollout["advantages"][transitions])
        rollout["advantages"] = advantages

        rate = self.learning_rate(step)
        epsilon = self.scheduled(own.epsilon, own.epsilon_schedule, FINAL_EPSILON, step)
        beta = self.scheduled(own.beta, own.beta_schedule, FINAL_BETA, step)
        memory = self.setup.settings.network_settings.memory
        units = cut_sequences(rollout["next"], memory.sequence_length) if memory else transitions
        for _ in range(own.num_epoch):
            log_ratios = [self._descend(batch, rate, epsilon, beta) for batch in self._minibatches(rollout, units)]
        self.measure({"Policy/Approx KL": losses.approximate_kl(torch.cat(log_ratios))})
        self.imitate(step)
        for tag, value in (("Policy/Learning Rate", rate), ("Policy/Epsilon", epsilon), ("Policy/Beta", beta)):
            self.setup.report(tag, [value])
        self.report_measured()

        # Only now, so that all of a rollout is acted and learned under the same statistics.
        self.actor.preprocessor.update([rollout[name] for name in observation_columns(rollout)], transitions)
        self.table.clear(self.rows_to_keep())
        self._collected = 0

    def _minibatches(self, rollout: Columns, units: np.ndarray) -> Iterator[Batch]:
        """Of rows or of whole sequences. The remainder is left out, so no batch is small and noisy."""
        size = min(self.hyperparameters.batch_size // units[:1].size, len(units))
        order = self.shuffled(units if units.ndim == 1 else units[:, 0])
        for start in range(0, len(units) - size + 1, size):
            yield Batch(rollout, units[order[start : start + size]], self.setup.device)

    def _descend(self, batch: Batch, rate: float, epsilon: float, beta: float) -> Tensor:
        """One gradient step. Returns the log-ratios that it started from."""
        distribution, critic_loss = self.evaluate(batch)
        log_ratios = distribution.log_prob(batch.get("draws"), batch.get("discrete")) - batch["log_probs"]
        clipped = log_ratios.sum(1, keepdim=True) if self.hyperparameters.ratio == "joint" else log_ratios
        policy_loss = losses.clipped_surrogate(clipped, batch["advantages"], epsilon, batch.weights)
        entropy = losses.mean(distribution.entropy(), batch.weights)
        self.adam.descend(torch.sub(policy_loss + critic_loss, entropy, alpha=beta), rate)
        self.measure({"Losses/Policy Loss": policy_loss, "Policy/Entropy": entropy, **self.signals.update(batch)})
        return log_ratios.detach() if batch.is_real is None else log_ratios.detach()[batch.is_real]
