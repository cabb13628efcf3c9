"""Losses as pure functions. `weights` is None, or [batch] with 0 for padding."""

import torch
from torch import Tensor


def mean(values: Tensor, weights: Tensor | None) -> Tensor:
    """Over the real rows of [batch, ...] and all their entries. A scalar stands for the same value in every row."""
    if weights is None or values.dim() == 0:
        return values.mean()
    return (values.reshape(len(weights), -1).mean(1) * weights).sum() / weights.sum().clamp(min=1)


def row_mean(values: Tensor, weights: Tensor | None) -> Tensor:
    """Over the real rows of [batch, k], for each of the k."""
    return values.mean(0) if weights is None else weights @ values / weights.sum().clamp(min=1)


def clipped_surrogate(log_ratios: Tensor, advantages: Tensor, bounds: Tensor, weights: Tensor | None) -> Tensor:
    """PPO's loss (Schulman et al. 2017, arXiv:1707.06347): -mean(min(r A, clip(r, 1 - epsilon, 1 + epsilon) A)).

    `log_ratios` is [batch, k], `advantages` [batch, 1] and `bounds` the two limits. The paper has k = 1. ML-Agents
    clips a ratio for each continuous action and branch against the same advantage.
    """
    ratios = log_ratios.exp()
    return -mean(torch.minimum(ratios * advantages, ratios.clamp(*bounds.unbind()) * advantages), weights)


def squared_error(estimates: Tensor, targets: Tensor, weights: Tensor | None) -> Tensor:
    assert estimates.shape == targets.shape
    if weights is None:
        return torch.nn.functional.mse_loss(estimates, targets)
    return mean((estimates - targets).square(), weights)


def approximate_kl(log_ratios: Tensor) -> Tensor:
    """KL(old, new) of the whole action from samples of the old policy, by the estimator r - 1 - ln r.

    The parts of an action are independent, so their divergences add, with far less noise than the joint ratio has.
    """
    return (log_ratios.expm1() - log_ratios).sum(1).mean()
