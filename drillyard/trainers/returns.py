"""Returns and advantages over linked rows. Arrays are [rows, signals]."""

import numpy as np

from drillyard.experience.links import accumulate


def generalized_advantages(
    rewards: np.ndarray, values: np.ndarray, discounts: np.ndarray, links: np.ndarray, cuts: np.ndarray, lambd: float
) -> np.ndarray:
    """GAE (Schulman et al. 2015, arXiv:1506.02438).

        delta = reward + discount * value[next] - value
        advantage = delta + discount * lambd * advantage[next]

    A row without a link only lends its value, so a trace that reaches one bootstraps there. So does a trace at a row
    where `cuts` is true. Adding the values gives the lambda-returns.
    """
    is_transition = links >= 0
    deltas = np.where(is_transition[:, None], rewards + discounts * values[links].astype(np.float64) - values, 0)
    return accumulate(deltas, discounts * lambd, np.where(cuts, -1, links))


def standardized(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() + 1e-10)


def explained_variance(values: np.ndarray, returns: np.ndarray) -> float:
    """1 when the values predict the returns exactly, 0 when they do no better than a constant."""
    variance = returns.var()
    return float(1 - (returns - values).var() / variance) if variance > 0 else 0.0
