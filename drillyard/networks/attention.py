"""Masked self-attention over a set of any size (Baker et al. 2019, arXiv:1909.07528), sized as in ML-Agents."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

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
    attention = (scores + (~present * ABSENT_SCORE)[:, None, None, :]).softmax(3)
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

    def project(self, members: Tensor) -> list[Tensor]:
        """Each member normalized, and its scaled query, key and value. It treats each member on its own."""
        members, scale = standardize(members), self.width**-0.5
        query = functional.linear(members, self.query.weight * scale, self.query.bias * scale)
        return [members, query, self.key(members), self.value(members)]

    def attend(self, projected: Sequence[Tensor], present: Tensor) -> Tensor:
        members, *parts = projected
        query, key, value = (part.unflatten(2, (HEADS, -1)) for part in parts)
        attended = standardize(self.out(_mix(query, key, value, present).flatten(2)) + members)
        weights = present.to(members.dtype)
        return (attended * (weights / (weights.sum(1, keepdim=True) + EMPTY_SET_GUARD)).unsqueeze(2)).sum(1)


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
        own = None if self.own is None else functional.silu(self.own(own))
        members = [_embed(layer, own, rows) for layer, rows in zip(self.embeddings.values(), entities, strict=True)]
        return self.attention(functional.silu(torch.cat(members, 1)), present)


def _embed(layer: Any, own: Tensor | None, rows: Tensor) -> Tensor:
    """layer([own, row]) for each row. The part of `own` is the same in all of them, and is computed once."""
    if own is None:
        return layer(rows)
    of_own, of_rows = layer.weight[:, :ENTITY_WIDTH], layer.weight[:, ENTITY_WIDTH:]
    return functional.linear(rows, of_rows) + functional.linear(own, of_own, layer.bias).unsqueeze(1)
