"""Deep Q-learning (Mnih et al. 2015), with double targets (van Hasselt et al. 2015, arXiv:1509.06461)."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from drillyard.acting.policy import Exploration
from drillyard.config.algorithms import DQNHyperparameters
from drillyard.experience.batch import Tensors
from drillyard.networks.body import Body
from drillyard.networks.layers import linear
from drillyard.trainers import losses
from drillyard.trainers.off_policy import OffPolicyOptimizer
from drillyard.trainers.optimizer import Logged, Setup


class DQN(OffPolicyOptimizer):
    """The actor's outputs are the Q-values, summed over reward signals, so it is exported like any other.

    An action's value is the mean of its choices' values, so the best action is the best choice of each branch. Each
    signal but the first has a head for its own share of the sum, and the first one's share is what remains.
    """

    Hyperparameters = DQNHyperparameters
    hyperparameters: DQNHyperparameters

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.target_interval = self.hyperparameters.target_update_interval
        assert self.actor.discrete is not None
        total = self.actor.discrete.logits
        self.shares = nn.ModuleDict(
            {name: linear(total.in_features, total.out_features, gain=0.1) for name in self.signals.names[1:]}
        )
        self.target_body, self.target_total = self.target_of(self.actor.body), self.target_of(total)
        self.target_shares = self.target_of(self.shares)

    def exploration(self, step: int) -> Exploration:
        own = self.hyperparameters
        progress = min(step / (own.exploration_fraction * self.setup.settings.step_limit), 1.0)
        amount = own.exploration_start + progress * (own.exploration_end - own.exploration_start)
        if own.exploration == "boltzmann":
            self.setup.report("Policy/Temperature", [amount])
            return replace(super().exploration(step), temperature=amount)
        self.setup.report("Policy/Epsilon", [amount])
        return replace(super().exploration(step), random_share=amount)

    def forward(self, tensors: Tensors) -> tuple[Tensor, Logged]:
        inputs, weights = self.actor.preprocessor.forward(tensors.observations), tensors.get("weights")
        values = self._chosen(self._learning(inputs, tensors.get("memory")), tensors["discrete"])
        targets = self.targets(tensors, self._later_values(tensors.part("later")))
        if self.hyperparameters.loss == "huber":
            costs = functional.huber_loss(values, targets, reduction="none").sum(1)
        else:
            costs = 0.5 * (values - targets).square().sum(1)
        loss = losses.mean(costs * tensors["importance"] if "importance" in tensors else costs, weights)
        errors = (values.detach() - targets).abs().mean(1)
        return loss, {
            "Losses/Value Loss": loss,
            self.value_tags: losses.row_mean(values.detach(), weights),
            "errors": errors,
        }

    def start_values(self, observations: list[Tensor]) -> Tensor:
        q = self._learning(self.actor.preprocessor(observations), self.actor.blank_memory(len(observations[0])))
        return self._chosen(q, self._best(q, None))

    def state_values(self, tensors: Tensors) -> tuple[Tensor, Tensor | None]:
        q = self._learning(self.actor.preprocessor(tensors.observations), tensors.get("memory"))
        return self._chosen(q, self._best(q, tensors.get("masks"))), None

    @torch.no_grad()
    def _later_values(self, later: Tensors) -> Tensor:
        inputs, memory = self.actor.preprocessor.forward(later.observations), later.get("memory")
        q = _by_signal(self.target_body, self.target_total, self.target_shares, inputs, memory)
        return self._chosen(
            q, self._best(self._learning(inputs, memory) if self.hyperparameters.double else q, later["masks"])
        )

    def _learning(self, inputs: list[Tensor], memory: Tensor | None) -> Tensor:
        assert self.actor.discrete is not None
        return _by_signal(self.actor.body, self.actor.discrete.logits, self.shares, inputs, memory)

    def _best(self, q: Tensor, allowed: Tensor | None) -> Tensor:
        """[batch, branches]"""
        assert self.actor.discrete is not None
        return self.actor.discrete.by_branch(q.sum(1), allowed).argmax(2)

    def _chosen(self, q: Tensor, choices: Tensor) -> Tensor:
        """[batch, signals]"""
        assert self.actor.discrete is not None
        index = choices[:, None, :, None].expand(-1, q.shape[1], -1, -1)
        return self.actor.discrete.branches.forward(q, 0).gather(3, index).mean((2, 3))


def _by_signal(
    body: Body, total: nn.Linear, shares: nn.ModuleDict, inputs: list[Tensor], memory: Tensor | None
) -> Tensor:
    """[batch, signals, choices of all branches]"""
    features, _ = body.forward(inputs, memory)
    first, others = total.forward(features), [head.forward(features) for head in shares.values()]
    return torch.stack([first - sum(other.detach() for other in others), *others], 1) if others else first.unsqueeze(1)
