"""What SAC and TD3 share: two critics, their targets, and their loss."""

import numpy as np
import torch
from torch import Tensor

from drillyard.config.behavior import BehaviorSettings
from drillyard.config.hyperparameters import TwinCriticHyperparameters
from drillyard.experience.batch import Tensors, in_blocks
from drillyard.experience.chunk import Chunk, Layout
from drillyard.networks.twin_critic import TwinCritic
from drillyard.specs import BehaviorSpec
from drillyard.trainers import losses, sac_losses
from drillyard.trainers.off_policy import OffPolicyOptimizer
from drillyard.trainers.optimizer import Setup
from drillyard.trainers.recurrence import replay_memory


class TwinCriticOptimizer(OffPolicyOptimizer):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        own, network = setup.settings.hyperparameters, setup.settings.network_settings
        assert isinstance(own, TwinCriticHyperparameters)
        self.critic = TwinCritic(setup.spec, network, self.signals.names, own.critic_layer_norm or network.layer_norm)
        self.target = self.target_of(self.critic)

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

    def critic_losses(self, state: Tensor, tensors: Tensors, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Each twin's half squared error, and each row's absolute one."""
        errors = self._taken_values(state, tensors) - targets
        squares = errors.square().mean(2)
        squares = squares * tensors["importance"] if "importance" in tensors else squares
        return 0.5 * losses.row_mean(squares.T, tensors.get("weights")), errors.detach().abs().mean((0, 2))

    def describe(self, measured: dict[str, np.ndarray]) -> dict[str, float]:
        if (twins := measured.pop("twin losses", None)) is not None:
            measured |= {"Losses/Q1 Loss": twins[0], "Losses/Q2 Loss": twins[1], "Losses/Value Loss": twins.mean()}
        if "values" in measured:
            measured["Losses/Policy Loss"] = -measured["values"].mean()
        return super().describe(measured)

    def _taken_values(self, state: Tensor, tensors: Tensors) -> Tensor:
        """[twins, batch, signals]"""
        q, head = self.critic.forward(state, tensors.get("continuous")), self.actor.discrete
        return q.squeeze(3) if head is None else sac_losses.chosen_values(head.branches(q, 0), tensors["discrete"])
