"""Soft actor-critic, with an entropy coefficient for the continuous actions and one for each discrete branch."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from drillyard.config.hyperparameters import SACHyperparameters
from drillyard.experience.batch import Batch, Tensors
from drillyard.networks.body import concatenate
from drillyard.networks.distributions import Categorical
from drillyard.networks.twin_critic import TwinCritic
from drillyard.trainers import losses, sac_losses
from drillyard.trainers.optimizer import Setup
from drillyard.trainers.replay_batch import Sample
from drillyard.trainers.twins import TwinCriticOptimizer

_LEAST_SHARE = 1e-3  # Of `init_entcoef`. A coefficient grows slowly, so it must not start too low.


class SAC(TwinCriticOptimizer):
    Hyperparameters = SACHyperparameters
    shares: Tensor
    branch_sizes: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        own, actions = setup.settings.hyperparameters, setup.spec.actions
        assert isinstance(own, SACHyperparameters)
        self._own = own
        shares = sac_losses.entropy_shares(actions.continuous_size > 0, len(actions.branches))
        self.register_buffer("shares", shares, persistent=False)
        self.register_buffer("branch_sizes", torch.tensor(actions.branches), persistent=False)
        self.log_coefficients = nn.Parameter(torch.full_like(shares, math.log(own.init_entcoef)))

    def tensors(self, sample: Sample) -> Tensors:
        tensors = super().tensors(sample)
        if self._own.n_steps > 1:
            assert sample.passed is not None and sample.passed_discounts is not None
            tensors["passed_discounts"] = sample.passed_discounts
            if sample.bootstraps is None:
                tensors.nest(
                    "passed", self.states(Batch(sample.batch.columns, sample.passed.ravel(), self.setup.device))
                )
            else:
                tensors["passed_rows"] = sample.batch.tensor(sample.passed)
        return tensors

    def forward(self, tensors: Tensors) -> tuple[Tensor, dict[str, Tensor]]:
        """The three losses touch separate weights, so one backward pass and one Adam serve them all."""
        weights, entropy_weights = tensors.get("weights"), self.log_coefficients.detach().exp() * self.shares
        inputs = self.actor.preprocessor.forward(tensors.observations)
        state = self.critic.state(inputs, tensors.get("critic_memory"))
        twin_losses, errors = self.critic_losses(state, tensors, self._targets(tensors, entropy_weights))

        action, discrete, entropies = self._act(inputs, tensors)
        twin_values = self._policy_values(self.critic, state.detach(), action, discrete)
        values = losses.row_mean(sac_losses.soft_values(twin_values, entropies, entropy_weights), weights)
        mean_entropies = losses.row_mean(entropies.detach(), weights)
        surplus = mean_entropies - self.target_entropies(tensors.get("masks"), weights)

        loss = twin_losses.sum() - values.mean() + sac_losses.coefficient_loss(self.log_coefficients, surplus)
        return loss, {"twin losses": twin_losses, "values": values, "entropies": mean_entropies, "errors": errors}

    def fit_to_actor(self, sample: Sample) -> None:
        """Sets each coefficient so that its entropy pulls on the actor's head as hard as the critics pull against it.

        That is where the actor would have come to rest. A larger one would turn a trained policy back into noise.
        """
        tensors = self.states(sample.batch)
        inputs = self.actor.preprocessor(tensors.observations)
        action, discrete, entropies = self._act(inputs, tensors)
        state = self.critic.state(inputs, tensors.get("critic_memory")).detach()
        values = self._policy_values(self.critic, state, action, discrete).amin(0)
        heads = [layer.weight for layer in self.actor.output_layers.values()]

        def gradient(rows: Tensor) -> Tensor:
            parts = torch.autograd.grad(
                losses.mean(rows, sample.weights), heads, retain_graph=True, materialize_grads=True
            )
            return torch.cat([part.flatten() for part in parts])

        of_entropies = torch.stack([gradient(part) for part in (entropies * self.shares).T])
        balanced = -(of_entropies @ gradient(values)) / of_entropies.square().sum(1).clamp(min=1e-20)
        self.log_coefficients.data.copy_(
            balanced.clamp(_LEAST_SHARE * self._own.init_entcoef, self._own.init_entcoef).log()
        )

    def target_entropies(self, allowed: Tensor | None, weights: Tensor | None) -> Tensor:
        size, own, targets = self.setup.spec.actions.continuous_size, self._own, []
        if size:
            targets.append(self.shares.new_full((1,), -size * own.continuous_target_entropy_scale))
        if self.actor.discrete is not None:
            by_branch = self.actor.discrete.branches(allowed, False)
            each = sac_losses.discrete_target_entropies(by_branch, self.branch_sizes, own.discrete_target_entropy_scale)
            targets.append(losses.row_mean(each, weights))
        return torch.cat(targets)

    @torch.no_grad()
    def _targets(self, tensors: Tensors, entropy_weights: Tensor) -> Tensor:
        """[batch, signals]: the rewards, the entropy bonuses of the states between, and the soft value after them.

        There is no value network: the target critics are asked about the actor's next action.
        """
        later = tensors.part("later")
        inputs = self.actor.preprocessor.forward(later.observations)
        state = self.target.state(inputs, later.get("critic_memory"))
        action, discrete, entropies = self._act(inputs, later)
        twin_values = self._policy_values(self.target, state, action, discrete)
        targets = self.targets(tensors, sac_losses.soft_values(twin_values, entropies, entropy_weights))
        if (discounts := tensors.get("passed_discounts")) is None:
            return targets
        if passed := tensors.part("passed"):
            entropies = self._act(self.actor.preprocessor.forward(passed.observations), passed)[2]
        else:  # A sequence's are among its later states.
            entropies = entropies[tensors["passed_rows"]]
        return targets + ((entropies @ entropy_weights).view(len(targets), -1, 1) * discounts).sum(1)

    def _act(self, inputs: list[Tensor], tensors: Tensors) -> tuple[Tensor | None, Categorical | None, Tensor]:
        """One sample of the continuous actions, the distribution of the discrete ones, and entropies [batch, parts]."""
        features, _ = self.actor.body.forward(inputs, tensors.get("memory"))
        continuous, discrete = self.actor.distribution(features, tensors.get("masks"))
        action, entropies = None, []
        if continuous is not None:
            action, log_prob = continuous.sample(tensors["noise"])
            entropies.append(-log_prob.unsqueeze(1))
        if discrete is not None:
            entropies.append(discrete.entropy())
        return action, discrete, concatenate(entropies)

    def _policy_values(
        self, critic: TwinCritic, state: Tensor, action: Tensor | None, discrete: Categorical | None
    ) -> Tensor:
        """[twins, batch, signals]. Over discrete actions the expectation is exact."""
        q = critic.forward(state, action, frozen=True)
        if discrete is None or self.actor.discrete is None:
            return q.squeeze(3)
        return sac_losses.expected_values(self.actor.discrete.branches(q, 0), discrete.log_probs.exp())

    def describe(self, measured: dict[str, np.ndarray]) -> dict[str, float]:
        if "entropies" not in measured:
            return super().describe(measured)
        entropies, tags = measured.pop("entropies"), dict[str, Any]()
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
