"""Twin delayed DDPG (Fujimoto et al. 2018, arXiv:1802.09477)."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from drillyard.acting.policy import Exploration
from drillyard.config.algorithms import TD3Hyperparameters
from drillyard.experience.batch import Tensors
from drillyard.experience.chunk import Chunk, keys
from drillyard.networks.actor import Actor
from drillyard.networks.critics import TwinCritic
from drillyard.trainers import losses
from drillyard.trainers.off_policy import OffPolicyOptimizer
from drillyard.trainers.optimizer import Logged, Setup
from drillyard.trainers.returns import store_memory


class TD3(OffPolicyOptimizer):
    """`forward` is the critics' loss. The actor has an Adam of its own, whose momentum would move it between turns."""

    Hyperparameters = TD3Hyperparameters
    reads = OffPolicyOptimizer.reads | keys("critic_memory")
    stores = OffPolicyOptimizer.stores | keys("critic_memory")
    hyperparameters: TD3Hyperparameters

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        own, network = self.hyperparameters, setup.settings.network_settings
        self.critic = TwinCritic(setup.spec, network, self.signals.names, own.critic_layer_norm or network.layer_norm)
        self.target = self.target_of(self.critic)
        assert self.actor.continuous is not None
        self.target_interval = own.policy_delay
        self.target_body = self.target_of(self.actor.body)
        self.target_head = self.target_of(self.actor.continuous)

    def trained_parameters(self) -> Iterable[tuple[str, Tensor]]:
        return self.critic.named_parameters("critic")

    def prepare(self) -> None:
        super().prepare()
        loss = ActorLoss(self.actor, self.critic, self.hyperparameters.action_penalty)
        self.actor_adam, self.actor_step = self.make_gradient_step(loss, self.actor.named_parameters("actor"))

    def stored(self, chunk: Chunk, slots: np.ndarray) -> None:
        store_memory(self.critic, self.actor, chunk, self.replay.table.columns.get("critic_memory"), slots)

    def derived_statistics(self, means: dict[str, float]) -> dict[str, float]:
        return losses.twin_statistics(means, self.value_tags)

    def exploration(self, step: int) -> Exploration:
        is_untrained = self.hyperparameters.buffer_init_steps and not (self.updates or self.is_pretrained)
        share = 1.0 if is_untrained else self.hyperparameters.random_actions
        return replace(super().exploration(step), random_share=share, noise=self.hyperparameters.exploration_noise)

    def forward(self, tensors: Tensors) -> tuple[Tensor, Logged]:
        state = self.critic.state(self.actor.preprocessor.forward(tensors.observations), tensors.get("critic_memory"))
        targets = self.targets(tensors, self._later_values(tensors.part("later")))
        q = self.critic.forward(state, tensors["continuous"])
        q_losses, errors = losses.twin_losses(q, self.actor, tensors, targets)
        return q_losses.sum(), {losses.TWIN_TAGS: q_losses, "errors": errors}

    def start_values(self, observations: list[Tensor]) -> Tensor:
        memory = self.actor.blank_memory(len(observations[0]))
        return self._values(observations, memory, memory)[0]

    def state_values(self, tensors: Tensors) -> tuple[Tensor, Tensor | None]:
        return self._values(tensors.observations, tensors.get("memory"), tensors.get("critic_memory"))

    def _values(
        self, observations: list[Tensor], memory: Tensor | None, critic_memory: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        action = self.actor.forward(observations, None, memory)[0].continuous.mean.tanh()
        state, after = self.critic.step(self.actor.preprocessor(observations), critic_memory)
        return self.critic.forward(state, action).mean((0, 3)), after

    def before_targets_move(self, tensors: Tensors, rate: float) -> None:
        self.log({self.value_tags: self.actor_step(tensors, rate)["values"]})

    @torch.no_grad()
    def _later_values(self, later: Tensors) -> Tensor:
        """The lower twin's value of the target actor's action, which noise smooths."""
        inputs = self.actor.preprocessor.forward(later.observations)
        clip = self.hyperparameters.target_noise_clip
        features, _ = self.target_body.forward(inputs, later.get("memory"))
        noise = (later["noise"] * self.hyperparameters.target_noise).clamp(-clip, clip)
        action = (self.target_head.forward(features).mean.tanh() + noise).clamp(-1, 1)
        values = self.target.forward(self.target.state(inputs, later.get("critic_memory")), action).squeeze(3)
        return torch.where(values[0].sum(1, True) <= values[1].sum(1, True), values[0], values[1])


class ActorLoss(nn.Module):
    """-Q1(s, tanh(mean)), summed over signals, + action_penalty x mean^2"""

    def __init__(self, actor: Actor, critic: TwinCritic, penalty: float) -> None:
        super().__init__()
        self.actor = actor
        self.critic = critic
        self._penalty = penalty

    def forward(self, tensors: Tensors) -> tuple[Tensor, Logged]:
        inputs, weights = self.actor.preprocessor.forward(tensors.observations), tensors.get("weights")
        mean = self.actor.distribution(self.actor.body.forward(inputs, tensors.get("memory"))[0], None).continuous.mean
        with torch.no_grad():
            state = self.critic.state(inputs, tensors.get("critic_memory"))
        values = losses.row_mean(self.critic.forward(state, mean.tanh(), frozen=True, twins=1)[0].squeeze(2), weights)
        return self._penalty * losses.mean(mean.square(), weights) - values.sum(), {"values": values}
