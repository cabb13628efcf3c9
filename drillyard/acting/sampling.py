"""Draws actions from an actor's raw outputs.

This is numpy, because on a dozen agents a torch operation costs several times as much. The losses use the same
distributions in torch, and a test holds the two together.
"""

import numpy as np

from drillyard.experience.chunk import Columns
from drillyard.networks.distributions import CLIPPED_RANGE, HALF_LOG_TWO_PI, LOG_STD_RANGE
from drillyard.networks.heads import FORBIDDEN_LOGIT, Branches


def clipped_gaussian(mean: np.ndarray, log_std: np.ndarray, noise: np.ndarray) -> Columns:
    draws = mean + np.exp(log_std) * noise
    return {
        "draws": draws,
        "continuous": np.minimum(np.maximum(draws / CLIPPED_RANGE, -1), 1),
        "log_probs": (-HALF_LOG_TWO_PI - log_std) - 0.5 * noise * noise,
    }


def squashed_gaussian(mean: np.ndarray, log_std: np.ndarray, noise: np.ndarray) -> Columns:
    return {"continuous": np.tanh(mean + np.exp(log_std.clip(*LOG_STD_RANGE)) * noise)}


def noisy_tanh(mean: np.ndarray, noise: np.ndarray) -> Columns:
    return {"continuous": np.minimum(np.maximum(np.tanh(mean) + noise, -1), 1)}


class CategoricalSampler:
    def __init__(self, branches: Branches) -> None:
        self._columns = branches.columns.numpy(force=True).reshape(branches.is_padding.shape)
        self._padding = np.where(branches.is_padding.numpy(force=True), -np.inf, 0).astype(np.float32)
        self._branches, self._is_ragged = np.arange(len(self._columns)), self._padding.any()

    def draw(
        self, logits: np.ndarray, allowed: np.ndarray | None, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The choices and their log-probabilities, [batch, branches]. Without `rng`, the likeliest."""
        if allowed is not None:
            logits = np.where(allowed, logits, np.float32(FORBIDDEN_LOGIT))
        logits = (
            logits[:, self._columns] + self._padding if self._is_ragged else logits.reshape(-1, *self._columns.shape)
        )
        logits = logits - np.maximum.reduce(logits, 2, keepdims=True)
        # The largest of logits plus Gumbel noise is a sample of their softmax.
        choices = (logits if rng is None else logits + rng.gumbel(size=logits.shape)).argmax(2)
        chosen = logits[np.arange(len(logits))[:, None], self._branches, choices]
        return choices, chosen - np.log(np.add.reduce(np.exp(logits), 2))
