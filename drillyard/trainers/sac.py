"""Soft actor-critic, with an entropy coefficient for the continuous actions and one for each discrete branch."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from drillyard.acting.policy import Exploration
from drillyard.auto.imitation import cloning_weight
from drillyard.config.algorithms import SACHyperparameters
from drillyard.config.behavior import BehaviorSettings
from drillyard.experience.batch import Batch, Tensors
from drillyard.experience.chunk import Chunk, keys
from drillyard.networks.body import Sensed, concatenate
from drillyard.networks.critics import StatePredictor, TwinCritic
from drillyard.networks.distributions import Categorical
from drillyard.trainers import losses
from drillyard.trainers.cloning import cloning_errors
from drillyard.trainers.off_policy import OffPolicyOptimizer
from drillyard.trainers.optimizer import Logged, Setup
from drillyard.trainers.replay_batch import ReplayBatch
from drillyard.trainers.returns import store_memory

_LEAST_SHARE = 1e-3  # Of `init_entcoef`. A coefficient grows slowly, so it must not start too low.
_LEAST_COEFFICIENT = 1e-6  # One whose target is out of reach would fall to 0, and values are divided by it.


class SAC(OffPolicyOptimizer):
    Hyperparameters = SACHyperparameters
    reads = OffPolicyOptimizer.reads | keys("critic_memory")
    stores = OffPolicyOptimizer.stores | keys("critic_memory")
    hyperparameters: SACHyperparameters
    shares: Tensor
    is_soft: Tensor
    branch_sizes: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        own = self.hyperparameters
        network = setup.settings.network_settings
        actions = setup.spec.actions
        layer_norm, shared = own.critic_layer_norm or network.layer_norm, own.shared_encoders
        self.critic = TwinCritic(
            setup.spec, network, self.signals.names, layer_norm, self.actor.body.sensors if shared else None
        )
        self.target = self.target_of(self.critic)
        self.predictor = StatePredictor(network.widths[-1], self.critic.state_size) if own.state_prediction else None
        parts = ["Continuous"] * bool(actions.continuous_size) + [f"Branch {b}" for b in range(len(actions.branches))]
        self._entropy_tags = tuple(f"Policy/{part} Entropy" for part in parts)
        shares = losses.entropy_shares(actions.continuous_size > 0, len(actions.branches))
        self.register_buffer("shares", shares, persistent=False)
        is_soft = [own.soft_targets in ("all", part.lower()) for part in parts]
        self.register_buffer("is_soft", torch.tensor(is_soft, dtype=torch.float32), persistent=False)
        self._has_soft_targets = any(is_soft)
        self.register_buffer("branch_sizes", torch.tensor(actions.branches), persistent=False)
        self.log_coefficients = nn.Parameter(torch.full_like(shares, math.log(own.init_entcoef)))
        self._cloning_weight = 0.0

    def prepare(self) -> None:
        super().prepare()
        self._scale_actor_rate()

    def retune(self, settings: BehaviorSettings) -> None:
        twin_value = self.hyperparameters.twin_value
        super().retune(settings)
        if self.hyperparameters.twin_value != twin_value:
            self.gradient_step.forget_recordings()
        self._scale_actor_rate()

    def _scale_actor_rate(self) -> None:
        own = self.hyperparameters
        names = [name for name in self.adam.names if name.startswith("actor.")]
        if own.shared_encoders:  # The critics train those.
            names = [name for name in names if not name.startswith("actor.body.sensors.")]
        self.adam.scale_rates(dict.fromkeys(names, own.actor_rate_scale))

    def learn(self, step: int) -> None:
        self._cloning_weight = cloning_weight(self.setup.settings.imitate, step)
        super().learn(step)

    def exploration(self, step: int) -> Exploration:
        return replace(super().exploration(step), random_share=self.hyperparameters.random_actions)

    def before_targets_move(self, tensors: Tensors, rate: float) -> None:
        own = self.hyperparameters
        least = min(_LEAST_COEFFICIENT, own.init_entcoef)
        self.log_coefficients.data.clamp_(math.log(least), math.log(own.max_entcoef or math.inf))

    def stored(self, chunk: Chunk, slots: np.ndarray) -> None:
        store_memory(self.critic, self.actor, chunk, self.replay.table.columns.get("critic_memory"), slots)

    def tensors(self, batch: ReplayBatch) -> Tensors:
        """With n steps, also the states that each return passes through, for their entropy."""
        tensors = super().tensors(batch)
        if (delay := self.hyperparameters.policy_delay) > 1 and int(self.updates) % delay:
            tensors["critics_only"] = self.updates  # A recording goes by the names of its tensors.
        if self.setup.settings.demo_path:
            is_recorded = (batch.now["episode"] < 0) * batch.tensors.get("weights", 1.0)
            tensors["cloned"] = self._cloning_weight * is_recorded / is_recorded.sum().clamp(min=1)
        if batch.passed.size and self._has_soft_targets:
            tensors["passed_discounts"] = batch.now.tensor(batch.passed_discounts)
            if "bootstraps" in tensors:
                tensors["passed_rows"] = batch.now.tensor(batch.passed)
            else:
                tensors.nest("passed", self.states(Batch(batch.now.columns, batch.passed.ravel(), self.setup.device)))
        return tensors

    def forward(self, tensors: Tensors) -> tuple[Tensor, Logged]:
        """The three losses train separate weights, so one backward pass and one Adam serve them all."""
        weights = tensors.get("weights")
        entropy_weights = self.log_coefficients.detach().exp() * self.shares
        sensed, state, _ = self._sense(self.critic, tensors)
        loss, logged = self._critic_loss(state, tensors, entropy_weights)
        if "critics_only" in tensors:
            return loss, logged

        action, discrete, entropies = self._act(sensed, tensors)
        q = self._q(self.critic, state.detach(), action)
        soft_values = losses.soft_values(self._policy_values(q, discrete), entropies, entropy_weights)
        values = losses.row_mean(soft_values, weights)
        mean_entropies = losses.row_mean(entropies.detach(), weights)
        surplus = mean_entropies - self.target_entropies(tensors.get("masks"), weights)

        loss = loss - values.mean() + losses.coefficient_loss(self.log_coefficients, surplus)
        if "cloned" in tensors:
            loss = loss + tensors["cloned"] @ cloning_errors(action, discrete, tensors)
        if discrete is not None:
            loss = loss + losses.mean(self._divergence(q.detach(), discrete, tensors.get("masks")), weights)
        return loss, logged | {self.value_tags: values, self._entropy_tags: mean_entropies}

    def _critic_loss(self, state: Tensor, tensors: Tensors, entropy_weights: Tensor) -> tuple[Tensor, Logged]:
        with torch.no_grad():
            later_sensed, later_state, _ = self._sense(self.target, tensors.part("later"))
            targets = self._targets(later_sensed, later_state, tensors, entropy_weights)
        hidden = self.critic.hidden(state, tensors.get("continuous"))
        q_losses, errors = losses.twin_losses(self.critic.values(hidden), self.actor, tensors, targets)
        logged: Logged = {losses.TWIN_TAGS: q_losses, "errors": errors}
        if self.predictor is None:
            return q_losses.sum(), logged
        misses = self.predictor.errors(hidden, self.at_bootstraps(tensors, later_state))
        logged["Losses/State Prediction Loss"] = miss = losses.mean(misses, tensors.get("weights"))
        return q_losses.sum() + self.hyperparameters.state_prediction * miss, logged

    def fit_to_actor(self, batch: ReplayBatch) -> None:
        """Sets each coefficient so that its entropy pulls on the actor's head as hard as the critics pull against it.

        That is where the actor would have come to rest. A larger one would turn a trained policy back into noise.
        """
        tensors = self.states(batch.now)
        sensed, state, _ = self._sense(self.critic, tensors)
        action, discrete, entropies = self._act(sensed, tensors)
        values = self._policy_values(self._q(self.critic, state.detach(), action), discrete).amin(0)
        heads = [layer.weight for layer in self.actor.output_layers.values()]

        def gradient(rows: Tensor) -> Tensor:
            parts = torch.autograd.grad(
                losses.mean(rows, batch.tensors.get("weights")), heads, retain_graph=True, materialize_grads=True
            )
            return torch.cat([part.flatten() for part in parts])

        of_entropies = torch.stack([gradient(part) for part in (entropies * self.shares).T])
        balanced = -(of_entropies @ gradient(values)) / of_entropies.square().sum(1).clamp(min=1e-20)
        self.log_coefficients.data.copy_(
            balanced.clamp(_LEAST_SHARE * self.hyperparameters.init_entcoef, self.hyperparameters.init_entcoef).log()
        )

    def state_values(self, tensors: Tensors) -> tuple[Tensor, Tensor | None]:
        """The twins' mean, at the likeliest continuous action and over all choices."""
        _, state, after = self._sense(self.critic, tensors)
        continuous, discrete = self.actor.forward(tensors.observations, tensors.get("masks"), tensors.get("memory"))[0]
        q = self.critic.forward(state, None if continuous is None else continuous.mean.tanh())
        return self._policy_values(q, discrete).mean(0), after

    def target_entropies(self, allowed: Tensor | None, weights: Tensor | None) -> Tensor:
        size = self.setup.spec.actions.continuous_size
        own = self.hyperparameters
        targets = []
        if size:
            targets.append(self.shares.new_full((1,), -size * own.continuous_target_entropy_scale))
        if self.actor.discrete is not None:
            by_branch = self.actor.discrete.branches(allowed, False)
            each = losses.discrete_target_entropies(by_branch, self.branch_sizes, own.discrete_target_entropy_scale)
            targets.append(losses.row_mean(each, weights))
        return torch.cat(targets)

    def _targets(self, sensed: Sensed, state: Tensor, tensors: Tensors, entropy_weights: Tensor) -> Tensor:
        """[batch, signals]: the rewards, the entropy bonuses of the states between, and the soft value after them.

        There is no value network: the target critics are asked about the actor's action in the later `state`.
        """
        action, discrete, entropies = self._act(sensed, tensors.part("later"))
        twin_values = self._policy_values(self._q(self.target, state, action), discrete)
        entropy_weights = entropy_weights * self.is_soft
        targets = self.targets(tensors, losses.soft_values(twin_values, entropies, entropy_weights))
        if (discounts := tensors.get("passed_discounts")) is None:
            return targets
        if passed := tensors.part("passed"):
            sensed = self.actor.body.sensors.forward(self.actor.preprocessor.forward(passed.observations))
            entropies = self._act(sensed, passed)[2]
        else:  # A sequence's are among its later states.
            entropies = entropies[tensors["passed_rows"]]
        return targets + ((entropies @ entropy_weights).view(len(targets), -1, 1) * discounts).sum(1)

    def _sense(self, critic: TwinCritic, tensors: Tensors) -> tuple[Sensed, Tensor, Tensor | None]:
        """What the actor's sensors give, the critic's state, and its memory afterwards.

        Shared encoders learn from the critics' loss alone, and have no target (Yarats et al. 2021, arXiv:2107.09645).
        """
        inputs, memory = self.actor.preprocessor.forward(tensors.observations), tensors.get("critic_memory")
        features, goal = sensed = self.actor.body.sensors.forward(inputs)
        if critic.sensors is not None:
            return sensed, *critic.step(inputs, memory)
        return (features.detach(), None if goal is None else goal.detach()), *critic.after_sensors(features, memory)

    def _act(self, sensed: Sensed, tensors: Tensors) -> tuple[Tensor | None, Categorical | None, Tensor]:
        """One sample of the continuous actions, the distribution of the discrete ones, and entropies [batch, parts]."""
        features, _ = self.actor.body.after_sensors(sensed, tensors.get("memory"))
        continuous, discrete = self.actor.distribution(features, tensors.get("masks"))
        action, entropies = None, []
        if continuous is not None:
            action, log_prob = continuous.sample(tensors["noise"])
            entropies.append(-log_prob.unsqueeze(1))
        if discrete is not None:
            entropies.append(discrete.entropy())
        return action, discrete, concatenate(entropies)

    def _q(self, critic: TwinCritic, state: Tensor, action: Tensor | None) -> Tensor:
        """[twins, batch, signals, choices of all branches]. Their mean stands as a single twin."""
        q = critic.forward(state, action, frozen=True)
        return q.mean(0, keepdim=True) if self.hyperparameters.twin_value == "mean" else q

    def _policy_values(self, q: Tensor, discrete: Categorical | None) -> Tensor:
        """[twins, batch, signals]. Over discrete actions the expectation is exact."""
        if discrete is None or self.actor.discrete is None:
            return q.squeeze(3)
        return losses.expected_values(self.actor.discrete.branches(q, 0), discrete.log_probs.exp())

    def _divergence(self, q: Tensor, discrete: Categorical, allowed: Tensor | None) -> Tensor:
        assert self.actor.discrete is not None
        by_branch = self.actor.discrete.by_branch(q.mean((0, 2)), allowed)
        coefficients = self.log_coefficients.detach()[-by_branch.shape[1] :].exp()
        return losses.divergence_from_best(by_branch, discrete.log_probs, coefficients)

    def derived_statistics(self, means: dict[str, float]) -> dict[str, float]:
        if self._entropy_tags[0] not in means:
            return losses.twin_statistics(means, self.value_tags)
        size = self.setup.spec.actions.continuous_size
        entropies = [means[tag] for tag in self._entropy_tags]
        coefficients = self.log_coefficients.detach().exp().tolist()
        derived = {f"{tag} Coeff": each for tag, each in zip(self._entropy_tags, coefficients, strict=True)}
        if size:
            entropies[0] /= size
            del coefficients[0]
        if coefficients:
            derived["Policy/Discrete Entropy Coeff"] = float(np.mean(coefficients))
        return derived | {"Policy/Entropy": sum(entropies)} | losses.twin_statistics(means, self.value_tags)
