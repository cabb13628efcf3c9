"""Losses as pure functions. `weights` is None, or [batch] with 0 for padding.

SAC's formulas (Haarnoja et al. 2018, arXiv:1812.05905) serve continuous, discrete and hybrid actions. Entropies and
their coefficients have one entry for the continuous actions, if any, and then one for each branch. The value of a
choice in several branches is the mean of the branches' values, so their entropy bonuses are averaged too.
"""

from statistics import fmean

import torch
from torch import Tensor

from drillyard.experience.batch import Tensors
from drillyard.networks.actor import Actor

TWIN_TAGS = ("Losses/Q1 Loss", "Losses/Q2 Loss")
_LEAST_PULL = 1e-3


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


def entropy_shares(has_continuous: bool, branches: int) -> Tensor:
    """What each part's entropy counts for in the soft value."""
    return torch.tensor([1.0] * has_continuous + [1 / max(branches, 1)] * branches)


def expected_values(q: Tensor, probabilities: Tensor) -> Tensor:
    """From [twins, batch, signals, branches, choices] and [batch, branches, choices] to [twins, batch, signals]."""
    return (q * probabilities.unsqueeze(1)).sum(4).mean(3)


def chosen_values(q: Tensor, choices: Tensor) -> Tensor:
    """From [twins, batch, signals, branches, choices] and [batch, branches] to [twins, batch, signals]."""
    return q.gather(4, choices[None, :, None, :, None].expand(*q.shape[:4], 1)).squeeze(4).mean(3)


def soft_values(twin_values: Tensor, entropies: Tensor, entropy_weights: Tensor) -> Tensor:
    """[batch, signals]: the lower twin's value plus the entropy bonus. `entropy_weights` is coefficients times shares.

    The actor's loss is minus this, and the critics' target bootstraps from it.
    """
    return twin_values.amin(0) + (entropies @ entropy_weights).unsqueeze(1)


def divergence_from_best(q: Tensor, log_probs: Tensor, coefficients: Tensor) -> Tensor:
    """[batch]: the mean over branches of coefficient x KL(softmax(q / coefficient), policy).

    `q` and `log_probs` are [batch, branches, choices], and `q` is far below the rest for a choice that is not allowed.
    The soft value is highest at that same softmax, but its gradient shrinks with a choice's probability. Without this
    term a policy that has once become sure can stay so for good, however large the coefficient grows.
    Its weight has a floor, since states in which the choice does not matter can drive the coefficient toward 0.
    """
    best = (q / coefficients.unsqueeze(1)).log_softmax(2)
    chances = best.exp()
    return ((chances * (best.clamp(min=-100) - log_probs)).sum(2) * coefficients.clamp(min=_LEAST_PULL)).mean(1)


def discrete_target_entropies(allowed: Tensor, sizes: Tensor, scale: float) -> Tensor:
    """[batch, branches]: scale x ln(choices allowed), which a policy can reach however few those are.

    `allowed` is [batch, branches, choices]. A branch with no choice allowed is uniform over all of its `sizes`.
    """
    counts = allowed.sum(2)
    return scale * torch.where(counts > 0, counts, sizes).log()


def coefficient_loss(log_coefficients: Tensor, entropy_surplus: Tensor) -> Tensor:
    """Lowers a coefficient while its entropy is above target, and raises it while it is below."""
    return log_coefficients @ entropy_surplus.detach()


def twin_losses(q: Tensor, actor: Actor, tensors: Tensors, targets: Tensor) -> tuple[Tensor, Tensor]:
    """mean(importance x (Q - target)^2) / 2 for each twin, [twins], and the absolute error of each row, [rows]."""
    if actor.discrete is None:
        errors = q.squeeze(3) - targets
    else:
        errors = chosen_values(actor.discrete.branches(q, 0), tensors["discrete"]) - targets
    squares = errors.square().mean(2)
    squares = squares * tensors["importance"] if "importance" in tensors else squares
    return 0.5 * row_mean(squares.T, tensors.get("weights")), errors.detach().abs().mean((0, 2))


def twin_statistics(means: dict[str, float], value_tags: tuple[str, ...]) -> dict[str, float]:
    derived = {}
    if TWIN_TAGS[0] in means:
        derived["Losses/Value Loss"] = fmean(means[tag] for tag in TWIN_TAGS)
    if value_tags[0] in means:
        derived["Losses/Policy Loss"] = -fmean(means[tag] for tag in value_tags)
    return derived
