"""MA-POCA's critic (Cohen et al. 2021, arXiv:2111.05992), for a group of any size."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from drillyard.config.network import NetworkSettings
from drillyard.networks.attention import HEADS, SelfAttention, embedding
from drillyard.networks.body import Sensors
from drillyard.networks.heads import ValueHeads, encode_actions
from drillyard.networks.layers import MLP
from drillyard.networks.memory import Memory
from drillyard.specs import BehaviorSpec


class GroupCritic(nn.Module):
    """Each agent has two tokens: its observation alone, and its observation with its action.

    A group's value attends over the first kind. An agent's baseline attends over its own first kind and its groupmates'
    second, so it knows all but what that agent did. Tokens are computed once, however many sets they are in.
    """

    most_agents: Tensor

    def __init__(self, spec: BehaviorSpec, settings: NetworkSettings, signals: Iterable[str]) -> None:
        super().__init__()
        width = -(-settings.widths[0] // HEADS) * HEADS
        self._branches = spec.actions.branches
        self.sensors = Sensors(spec.observations, settings)
        self.observed = embedding(self.sensors.output_size, width)
        self.acted = embedding(self.sensors.output_size + spec.actions.encoded_size, width)
        self.attention = SelfAttention(width)
        self.pooled = MLP(width, settings.widths, settings)
        self.memory = Memory(self.pooled.output_size, settings.memory) if settings.memory else None
        self.heads = ValueHeads((self.memory or self.pooled).output_size + 1, signals)
        self.register_buffer("most_agents", torch.ones(()))

    def pool(
        self, observations: Sequence[Tensor], continuous: Tensor | None, discrete: Tensor | None, sets: Tensor
    ) -> Tensor:
        """[sets, features], before the memory.

        Of n agents, token i is agent i's observation and token n + i has its action too. Each row of `sets` lists
        tokens, and -1 for nobody.
        """
        features, _ = self.sensors.forward(observations)
        actions = encode_actions(continuous, discrete, self._branches)
        tokens = torch.cat([self.observed(features), self.acted(torch.cat([features, actions], 1))])
        projected = self.attention.project(functional.silu(tokens))
        members = sets.clamp(min=0).flatten()
        by_set = [part.index_select(0, members).unflatten(0, sets.shape) for part in projected]
        return self.pooled.forward(self.attention.attend(by_set, sets >= 0))

    def estimate(self, features: Tensor, agent_counts: Tensor) -> Tensor:
        """[rows, signals]. A mean over members hides their number, so 2 count / most_agents - 1 is an input too."""
        return self.heads.forward(torch.cat([features, (2 * agent_counts / self.most_agents - 1).unsqueeze(1)], 1))
