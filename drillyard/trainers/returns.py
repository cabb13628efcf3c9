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


def n_step_returns(rewards: np.ndarray, discounts: np.ndarray, is_real: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The discounted sum of each run of rewards, and the discount of the value after it.

    `rewards` and `discounts` are [runs, n, signals]. `is_real` is [runs, n], false from where an episode has ended
    or has not yet been played. A termination's discount is 0, so only a time limit or an open episode bootstraps.
    """
    reach = np.where(is_real[:, :, None], discounts, np.float32(1)).cumprod(1)
    later = rewards[:, 1:] * reach[:, :-1] * is_real[:, 1:, None]
    return rewards[:, 0] + later.sum(1), reach[:, -1]


def standardized(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() + 1e-10)


def explained_variance(values: np.ndarray, returns: np.ndarray) -> float:
    """1 when the values predict the returns exactly, 0 when they do no better than a constant."""
    variance = returns.var()
    return float(1 - (returns - values).var() / variance) if variance > 0 else 0.0
