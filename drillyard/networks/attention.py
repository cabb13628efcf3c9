"""Masked self-attention over a set of any size (Baker et al. 2019, arXiv:1909.07528), sized as in ML-Agents."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from drillyard.networks.layers import linear, standardize

HEADS = 4
ENTITY_WIDTH = 128
ABSENT_SCORE = -1e6
PADDING_ENERGY = 0.01  # Unity sends no count: a row whose squares sum to less than this is padding.
EMPTY_SET_GUARD = 1e-7


def embedding(inputs: int, width: int) -> nn.Linear:
    return linear(inputs, width, gain=math.sqrt(0.125 * inputs / width))


def _mix(query: Tensor, key: Tensor, value: Tensor, present: Tensor) -> Tensor:
    """softmax(query key^T) value. All but `present` are [batch, members, heads, features], as is the result."""
    scores = query.transpose(1, 2) @ key.permute(0, 2, 3, 1)
    attention = scores.masked_fill(~present[:, None, None, :], ABSENT_SCORE).softmax(3)
    return (attention @ value.transpose(1, 2)).transpose(1, 2)


class SelfAttention(nn.Module):
    """One residual block, then the mean over the members that are present."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.query, self.key, self.value, self.out = (embedding(width, width) for _ in range(4))

    def forward(self, members: Tensor, present: Tensor) -> Tensor:
        """From [batch, members, width] and bool [batch, members] to [batch, width]."""
        return self.attend(self.project(members), present)

    def project(self, members: Tensor) -> Tensor:
        """[..., 4 x width]: each member normalized, and its query, key and value. It treats each on its own."""
        members = standardize(members)
        return torch.cat([members, self.query(members), self.key(members), self.value(members)], -1)

    def attend(self, projected: Tensor, present: Tensor) -> Tensor:
        members, *parts = projected.chunk(4, 2)
        query, key, value = (part.unflatten(2, (HEADS, -1)) for part in parts)
        attended = standardize(self.out(_mix(query / math.sqrt(self.width), key, value, present).flatten(2)) + members)
        weights = present.to(members.dtype)
        return (attended * weights.unsqueeze(2)).sum(1) / (weights.sum(1, keepdim=True) + EMPTY_SET_GUARD)


class EntityEncoder(nn.Module):
    """Attends over the entities of all variable-length sensors, each joined to the other sensors' features."""

    def __init__(self, feature_counts: Mapping[int, int], own_size: int) -> None:
        super().__init__()
        self.own = embedding(own_size, ENTITY_WIDTH) if own_size else None
        shared = ENTITY_WIDTH if own_size else 0
        self.embeddings = nn.ModuleDict(
            {str(sensor): embedding(shared + features, ENTITY_WIDTH) for sensor, features in feature_counts.items()}
        )
        self.attention = SelfAttention(ENTITY_WIDTH)

    def forward(self, entities: Sequence[Tensor], own: Tensor | None) -> Tensor:
        """From [batch, entities, features] for each sensor, and [batch, own_size], to [batch, ENTITY_WIDTH]."""
        present = torch.cat([rows.square().sum(2) >= PADDING_ENERGY for rows in entities], 1)
        if self.own is not None:
            own = functional.silu(self.own(own)).unsqueeze(1)
            entities = [torch.cat([own.expand(-1, rows.shape[1], -1), rows], 2) for rows in entities]
        members = [layer(rows) for layer, rows in zip(self.embeddings.values(), entities, strict=True)]
        return self.attention(functional.silu(torch.cat(members, 1)), present)
