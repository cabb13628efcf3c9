"""Proximal policy optimization (Schulman et al. 2017, arXiv:1707.06347), with a value head for each reward signal."""

import numpy as np
import torch
from torch import Tensor

from drillyard.config.algorithms import PPOHyperparameters
from drillyard.experience.batch import Tensors, in_blocks
from drillyard.experience.chunk import Columns, keys
from drillyard.networks.body import Body
from drillyard.networks.distributions import ActionDistribution
from drillyard.networks.heads import ValueHeads
from drillyard.trainers import losses
from drillyard.trainers.on_policy import OnPolicyOptimizer
from drillyard.trainers.optimizer import Logged, Setup
from drillyard.trainers.returns import replay_memory

VALUE_WEIGHT = 0.5


class PPO(OnPolicyOptimizer):
    Hyperparameters = PPOHyperparameters
    stores = OnPolicyOptimizer.stores | keys("critic_memory")
    reads = OnPolicyOptimizer.reads | keys("critic_memory")
    hyperparameters: PPOHyperparameters

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        is_shared = self.hyperparameters.shared_critic
        self.critic = None if is_shared else Body(setup.spec.observations, setup.settings.network_settings)
        self.values = ValueHeads(self.actor.body.output_size, self.signals.names)

    def estimate(self, rollout: Columns) -> Columns:
        values = self._values(rollout)
        returns = self.returns(rollout, values)
        return {"advantages": (returns - values).mean(1), "returns": returns}

    def evaluate(self, tensors: Tensors) -> tuple[ActionDistribution, Tensor, Logged]:
        inputs = self.actor.preprocessor.forward(tensors.observations)
        features, _ = self.actor.body.forward(inputs, tensors.get("memory"))
        distribution = self.actor.distribution(features, tensors.get("masks"))
        if self.critic is not None:
            features, _ = self.critic.forward(inputs, tensors.get("critic_memory"))
        value_loss = losses.squared_error(self.values.forward(features), tensors["returns"], tensors.get("weights"))
        return distribution, VALUE_WEIGHT * value_loss, {"Losses/Value Loss": value_loss}

    def state_values(self, tensors: Tensors) -> tuple[Tensor, Tensor | None]:
        body, state = (self.actor.body, "memory") if self.critic is None else (self.critic, "critic_memory")
        features, after = body.forward(self.actor.preprocessor.forward(tensors.observations), tensors.get(state))
        return self.values.forward(features), after

    def _values(self, rollout: Columns) -> np.ndarray:
        """[rows, signals]"""
        body = self.actor.body if self.critic is None else self.critic
        blocks = in_blocks(rollout, np.arange(len(rollout["next"])), self.setup.device)
        features = (body.encode(self.actor.preprocessor(batch.observations)) for batch in blocks)
        if body.memory is not None:
            states = rollout["memory"].copy() if self.critic is None else rollout["critic_memory"]
            return (
                self.values(replay_memory(body.memory, torch.cat([*features]), rollout["next"], states)).cpu().numpy()
            )
        return torch.cat([self.values(block) for block in features]).cpu().numpy()
