"""The random numbers behind a decision, how an agent keeps them for several steps, and the choices that they give.

This is numpy, because on a dozen agents a torch operation costs several times as much. The losses use the same
distribution in torch, and a test holds the two together.
"""

from functools import cache

import numpy as np

from drillyard.specs import ActionSpec

_LENGTH_EXPONENT = 1.5  # A hold of k steps has a chance in proportion to k ** -this.
_FORBIDDEN = np.float32(-1e8)  # As in networks/heads.py. Finite, so that a branch with no choice allowed is uniform.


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
    return sums / sums[-1]


class CategoricalSampler:
    def __init__(self, branches: tuple[int, ...]) -> None:
        sizes, choices = np.array(branches)[:, None], np.arange(max(branches))
        self._columns = sizes.cumsum(0) - sizes + np.minimum(choices, sizes - 1)  # [branches, choices of the largest]
        self._padding = np.where(choices >= sizes, -np.inf, 0).astype(np.float32)
        self._branches, self._is_ragged = np.arange(len(branches)), len(set(branches)) > 1

    def by_branch(self, logits: np.ndarray, allowed: np.ndarray | None) -> np.ndarray:
        """From [n, choices of all branches] to [n, branches, choices], masked, and with the largest of each at 0."""
        if allowed is not None:
            logits = np.where(allowed, logits, _FORBIDDEN)
        logits = (
            logits[:, self._columns] + self._padding if self._is_ragged else logits.reshape(-1, *self._columns.shape)
        )
        return logits - np.maximum.reduce(logits, 2, keepdims=True)

    def draw(
        self, logits: np.ndarray, allowed: np.ndarray | None, noise: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The choices and their log-probabilities, [n, branches]. Without Gumbel noise, the likeliest."""
        logits = self.by_branch(logits, allowed)
        # The largest of logits plus Gumbel noise is a sample of their softmax.
        choices = (logits if noise is None else logits + noise[:, self._columns]).argmax(2)
        chosen = logits[np.arange(len(logits))[:, None], self._branches, choices]
        return choices, chosen - np.log(np.add.reduce(np.exp(logits), 2))
