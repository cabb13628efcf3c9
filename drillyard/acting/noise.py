"""The random numbers behind a decision, and how an agent keeps them for several steps."""

from functools import cache

import numpy as np

from drillyard.specs import ActionSpec

_LENGTH_EXPONENT = 1.5  # A hold of k steps has a chance in proportion to k ** -this.


def draw_noise(rng: np.random.Generator, rows: int, actions: ActionSpec) -> np.ndarray:
    """[rows, encoded size]: standard normal for each continuous action, then standard Gumbel for each choice."""
    normal = rng.standard_normal((rows, actions.continuous_size), np.float32)
    if not actions.branches:
        return normal
    return np.concatenate([normal, rng.gumbel(size=(rows, sum(actions.branches)))], 1, dtype=np.float32)


def renew_noise(
    noise: np.ndarray, steps_left: np.ndarray, rng: np.random.Generator, actions: ActionSpec, longest: int
) -> None:
    """Counts down each agent's hold, in place, and draws new noise and a new length where one has run out.

    An unsure policy then repeats an action and gets somewhere, where fresh noise would make it tremble on the spot
    (Dabney et al. 2020, arXiv:2006.01782). A sure one acts as it would anyway, and masks still apply.
    """
    if len(due := np.flatnonzero(steps_left <= 0)):
        noise[due] = draw_noise(rng, len(due), actions)
        steps_left[due] = 1 + _cumulative_chances(longest).searchsorted(rng.random(len(due)))
    steps_left -= 1


@cache
def _cumulative_chances(longest: int) -> np.ndarray:
    sums = np.cumsum(np.arange(1, longest + 1) ** -_LENGTH_EXPONENT)
    chances: np.ndarray = sums / sums[-1]
    return chances
