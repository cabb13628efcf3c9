"""An encoder for lists of entities that has no attention between them (Zaheer et al. 2017, arXiv:1703.06114)."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from drillyard.networks.attention import ENTITY_WIDTH
from drillyard.networks.layers import linear

ROW_WIDTH = ENTITY_WIDTH // 2
_FEWEST_SLOTS = 8


class PooledEntityEncoder(nn.Module):
    """Two layers for each entity, which also see the other sensors' features. Then their mean and their maximum."""

    def __init__(self, feature_counts: Mapping[int, int], own_size: int) -> None:
        super().__init__()
        self.own = linear(own_size, ROW_WIDTH, gain=0.1) if own_size else None
        self.embeddings = nn.ModuleDict({str(i): linear(size, ROW_WIDTH, gain=1) for i, size in feature_counts.items()})
        self.second = linear(ROW_WIDTH, ROW_WIDTH, gain=0.5)

    def forward(self, entities: Sequence[Tensor], own: Tensor | None) -> Tensor:
        """From [batch, entities, features] for each sensor, and [batch, own_size], to [batch, ENTITY_WIDTH]."""
        present = torch.cat([rows.abs().sum(2, True) > 0 for rows in entities], 1).float()
        hidden = torch.cat([layer(rows) for layer, rows in zip(self.embeddings.values(), entities, strict=True)], 1)
        hidden = hidden if self.own is None else hidden + self.own(own).unsqueeze(1)
        hidden = self.second(hidden.relu()).relu() * present
        return torch.cat([hidden.sum(1) / present.sum(1).clamp(min=1), hidden.amax(1)], 1)


def slots_in_use(lists: Sequence[Tensor]) -> int:
    """How many leading rows hold all entities of these batches. A power of two, so that shapes are few."""
    used = torch.cat(list(lists)).abs().sum(0).sum(1).nonzero()
    return max(1 << int(used.max()).bit_length() if len(used) else 0, _FEWEST_SLOTS)
