"""SAC's formulas (Haarnoja et al. 2018, arXiv:1812.05905) for continuous, discrete and hybrid actions.

Entropies and their coefficients have one entry for the continuous actions, if any, and then one for each branch. The
value of a choice in several branches is the mean of the branches' values, so their entropy bonuses are averaged too.
"""

import torch
from torch import Tensor


def entropy_shares(has_continuous: bool, branches: int) -> Tensor:
    """What each part's entropy counts for in the soft value."""
    return torch.tensor([1.0] * has_continuous + [1 / max(branches, 1)] * branches)


def expected_values(q: Tensor, probabilities: Tensor) -> Tensor:
    """From [twins, batch, signals, branches, choices] and [batch, branches, choices] to [twins, batch, signals]."""
    return (q * probabilities.unsqueeze(1)).sum(4).mean(3)


def chosen_values(q: Tensor, choices: Tensor) -> Tensor:
    """From [twins, batch, signals, branches, choices] and [batch, branches] to [twins, batch, signals]."""
    return q.gather(4, choices[None, :, None, :, None].expand(*q.shape[:4], 1)).squeeze(4).mean(3)


def soft_values(twin_values: Tensor, entropies: Tensor, weights: Tensor) -> Tensor:
    """[batch, signals]: the lower twin's value plus the entropy bonus. `weights` is coefficients times shares.

    The actor's loss is minus this, and the critics' target bootstraps from it.
    """
    return twin_values.amin(0) + (entropies @ weights).unsqueeze(1)


def divergence_from_best(q: Tensor, log_probs: Tensor, coefficients: Tensor) -> Tensor:
    """[batch]: the mean over branches of coefficient x KL(softmax(q / coefficient), policy).

    `q` and `log_probs` are [batch, branches, choices], and `q` is far below the rest for a choice that is not allowed.
    The soft value is highest at that same softmax, but its gradient shrinks with a choice's probability. Without this
    term a policy that has once become sure can stay so for good, however large the coefficient grows.
    """
    best = (q / coefficients.unsqueeze(1)).log_softmax(2)
    chances = best.exp()
    return ((chances * (best.clamp(min=-100) - log_probs)).sum(2) * coefficients).mean(1)


def discrete_target_entropies(allowed: Tensor, sizes: Tensor, scale: float) -> Tensor:
    """[batch, branches]: scale x ln(choices allowed), which a policy can reach however few those are.

    `allowed` is [batch, branches, choices]. A branch with no choice allowed is uniform over all of its `sizes`.
    """
    counts = allowed.sum(2)
    return scale * torch.where(counts > 0, counts, sizes).log()


def coefficient_loss(log_coefficients: Tensor, entropy_surplus: Tensor) -> Tensor:
    """Lowers a coefficient while its entropy is above target, and raises it while it is below."""
    return log_coefficients @ entropy_surplus.detach()
