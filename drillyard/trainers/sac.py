"""Soft actor-critic, with an entropy coefficient for the continuous actions and one for each discrete branch."""

import copy
import math

import numpy as np
import torch
from torch import Tensor, nn

from drillyard.config.behavior import BehaviorSettings
from drillyard.config.hyperparameters import SACHyperparameters
from drillyard.experience.batch import Batch, in_blocks
from drillyard.experience.chunk import Chunk, Layout
from drillyard.networks.adam import Adam
from drillyard.networks.body import concatenate
from drillyard.networks.distributions import SquashedGaussian
from drillyard.networks.twin_critic import TwinCritic
from drillyard.specs import BehaviorSpec
from drillyard.trainers import losses, sac_losses
from drillyard.trainers.off_policy import OffPolicyOptimizer
from drillyard.trainers.optimizer import Setup
from drillyard.trainers.recurrence import replay_memory
from drillyard.trainers.samples import Sample


class SAC(OffPolicyOptimizer):
    shares: Tensor
    branch_sizes: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        own, network, actions = setup.settings.hyperparameters, setup.settings.network_settings, setup.spec.actions
        assert isinstance(own, SACHyperparameters)
        self._own = own
        self.critic = TwinCritic(setup.spec, network, self.signals.names, own.critic_layer_norm or network.layer_norm)
        self.target = copy.deepcopy(self.critic).requires_grad_(False)
        self._followed: tuple[list[Tensor], list[Tensor]] = (
            list(self.target.parameters()),
            list(self.critic.parameters()),
        )
        shares = sac_losses.entropy_shares(actions.continuous_size > 0, len(actions.branches))
        self.register_buffer("shares", shares, persistent=False)
        self.register_buffer("branch_sizes", torch.tensor(actions.branches), persistent=False)
        self.log_coefficients = nn.Parameter(torch.full_like(shares, math.log(own.init_entcoef)))
        self.adam = Adam(self.own_parameters(), own.max_grad_norm)

    @classmethod
    def layout(cls, spec: BehaviorSpec, settings: BehaviorSettings) -> Layout:
        layout = super().layout(spec, settings)
        return layout | ({"critic_memory": layout["memory"]} if "memory" in layout else {})

    @torch.no_grad()
    def stored(self, chunk: Chunk, slots: np.ndarray) -> None:
        if (recall := self.critic.recall) is not None and len(chunk):
            blocks = in_blocks(chunk.columns, np.arange(len(chunk)), self.setup.device)
            features = torch.cat([self.critic.sensors(self.actor.preprocessor(b.observations))[0] for b in blocks])
            column = self.replay.table.columns["critic_memory"]
            states = column[slots]
            replay_memory(recall.memory, recall.trunk(features), chunk.columns["next"], states)
            column[slots] = states

    def descend(self, sample: Sample, importance: Tensor | None, rate: float) -> Tensor:
        """The three losses touch separate weights, so one backward pass and one Adam serve them all."""
        batch, weights = sample.batch, sample.weights
        entropy_weights = self.log_coefficients.detach().exp() * self.shares
        targets = self.targets(sample, entropy_weights)

        inputs = self.actor.preprocessor.forward(batch.observations)
        state = self.critic.state(inputs, batch.at_starts("critic_memory"))
        errors = self.taken_values(state, batch) - targets
        squares = errors.square().mean(2) if importance is None else errors.square().mean(2) * importance
        twin_losses = 0.5 * losses.row_mean(squares.T, weights)

        twin_values, entropies = self.policy_values(self.critic, state.detach(), inputs, batch)
        values = losses.row_mean(sac_losses.soft_values(twin_values, entropies, entropy_weights), weights)
        mean_entropies = losses.row_mean(entropies.detach(), weights)
        surplus = mean_entropies - self.target_entropies(batch, weights)

        loss = twin_losses.sum() - values.mean() + sac_losses.coefficient_loss(self.log_coefficients, surplus)
        self.adam.descend(loss, rate)
        with torch.no_grad():
            torch._foreach_lerp_(*self._followed, self._own.tau)
        self.measure({"twin losses": twin_losses, "values": values, "entropies": mean_entropies})
        return errors.detach().abs().mean((0, 2))

    @torch.no_grad()
    def targets(self, sample: Sample, entropy_weights: Tensor) -> Tensor:
        """[batch, signals]. There is no value network: the target critics are asked about the actor's next action."""
        inputs = self.actor.preprocessor.forward(sample.later.observations)
        state = self.target.state(inputs, sample.later.at_starts("critic_memory"))
        values = sac_losses.soft_values(*self.policy_values(self.target, state, inputs, sample.later), entropy_weights)
        return torch.addcmul(sample.returns, sample.discounts, sample.at_bootstraps(values))

    def taken_values(self, state: Tensor, batch: Batch) -> Tensor:
        """[twins, batch, signals]"""
        q, head = self.critic.forward(state, batch.get("continuous")), self.actor.discrete
        return q.squeeze(3) if head is None else sac_losses.chosen_values(head.branches(q, 0), batch["discrete"])

    def policy_values(
        self, critic: TwinCritic, state: Tensor, inputs: list[Tensor], batch: Batch
    ) -> tuple[Tensor, Tensor]:
        """What the actor would do is worth [twins, batch, signals], and has the entropies [batch, parts].

        Continuous actions are sampled once. Over discrete ones the expectation is exact.
        """
        features, _ = self.actor.body.forward(inputs, batch.at_starts("memory"))
        continuous, discrete = self.actor.distribution(features, batch.get("masks"))
        action, entropies = None, []
        if isinstance(continuous, SquashedGaussian):
            action, log_prob = continuous.sample(torch.randn_like(continuous.mean))
            entropies.append(-log_prob.unsqueeze(1))
        q = critic.forward(state, action, frozen=True)
        if discrete is None or self.actor.discrete is None:
            return q.squeeze(3), entropies[0]
        values = sac_losses.expected_values(self.actor.discrete.branches(q, 0), discrete.log_probs.exp())
        return values, concatenate([*entropies, discrete.entropy()])

    def target_entropies(self, batch: Batch, weights: Tensor | None) -> Tensor:
        size, targets = self.setup.spec.actions.continuous_size, []
        if size:
            targets.append(self.shares.new_full((1,), -size * self._own.continuous_target_entropy_scale))
        if self.actor.discrete is not None:
            allowed, scale = (
                self.actor.discrete.branches(batch["masks"], False),
                self._own.discrete_target_entropy_scale,
            )
            targets.append(
                losses.row_mean(sac_losses.discrete_target_entropies(allowed, self.branch_sizes, scale), weights)
            )
        return torch.cat(targets)

    def describe(self, measured: dict[str, np.ndarray]) -> dict[str, float]:
        if "values" not in measured:
            return super().describe(measured)
        (first, second), values, entropies = (measured.pop(name) for name in ("twin losses", "values", "entropies"))
        tags = {"Losses/Q1 Loss": first, "Losses/Q2 Loss": second, "Losses/Value Loss": (first + second) / 2}
        tags |= {
            "Losses/Policy Loss": -values.mean(),
            **dict(zip(self.signals.tags("Policy/{} Value"), values, strict=True)),
        }
        coefficients, size = self.log_coefficients.detach().exp().tolist(), self.setup.spec.actions.continuous_size
        if size:
            tags["Policy/Continuous Entropy Coeff"], tags["Policy/Continuous Entropy"] = (
                coefficients.pop(0),
                entropies[0],
            )
        branch_entropies = entropies[1:] if size else entropies
        for branch, (coefficient, entropy) in enumerate(zip(coefficients, branch_entropies, strict=True)):
            tags[f"Policy/Branch {branch} Entropy Coeff"], tags[f"Policy/Branch {branch} Entropy"] = (
                coefficient,
                entropy,
            )
        if coefficients:
            tags["Policy/Discrete Entropy Coeff"] = np.mean(coefficients)
        tags["Policy/Entropy"] = branch_entropies.sum() + (entropies[0] / size if size else 0)
        return super().describe(measured | tags)
