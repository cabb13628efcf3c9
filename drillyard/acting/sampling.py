"""Draws choices from logits.

This is numpy, because on a dozen agents a torch operation costs several times as much. The losses use the same
distribution in torch, and a test holds the two together.
"""

import numpy as np

_FORBIDDEN = np.float32(-1e8)  # As in networks/heads.py. Finite, so that a branch with no choice allowed is uniform.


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
        shifted: np.ndarray = logits - np.maximum.reduce(logits, 2, keepdims=True)
        return shifted

    def draw(
        self, logits: np.ndarray, allowed: np.ndarray | None, noise: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The choices and their log-probabilities, [n, branches]. Without Gumbel noise, the likeliest."""
        logits = self.by_branch(logits, allowed)
        # The largest of logits plus Gumbel noise is a sample of their softmax.
        choices = (logits if noise is None else logits + noise[:, self._columns]).argmax(2)
        chosen = logits[np.arange(len(logits))[:, None], self._branches, choices]
        return choices, chosen - np.log(np.add.reduce(np.exp(logits), 2))
