"""Action distributions as plain tensor arithmetic. Noise is an argument, so every method is a pure function."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
CLIPPED_RANGE = 3.0
LOG_STD_RANGE = (-20.0, 2.0)


class ClippedGaussian(NamedTuple):
    """The action is clip(x, -3, 3) / 3 for x = mean + std * noise. Probabilities are those of x, before the clip."""

    mean: Tensor  # [batch, actions]
    log_std: Tensor  # [actions]

    def draw(self, noise: Tensor) -> Tensor:
        return torch.addcmul(self.mean, noise, self.log_std.exp())

    def action_at(self, noise: Tensor) -> Tensor:
        return self.draw(noise).clamp(-CLIPPED_RANGE, CLIPPED_RANGE) / CLIPPED_RANGE

    def log_prob(self, pre_clip: Tensor) -> Tensor:
        """[batch, actions]: -((x - mean) / std)^2 / 2 - ln std - ln(2 pi) / 2"""
        z = (pre_clip - self.mean) * (-self.log_std).exp()
        return torch.addcmul(-HALF_LOG_TWO_PI - self.log_std, z, z, value=-0.5)

    def entropy(self) -> Tensor:
        """The mean over actions, so that ML-Agents' `beta` keeps its meaning. The same for every row."""
        return self.log_std.mean() + (0.5 + HALF_LOG_TWO_PI)


class SquashedGaussian(NamedTuple):
    """The action is tanh(mean + std * noise) (Haarnoja et al. 2018, arXiv:1801.01290, appendix C)."""

    mean: Tensor  # [batch, actions]
    log_std: Tensor  # [batch, actions]

    def action_at(self, noise: Tensor) -> Tensor:
        return self.sample(noise)[0]

    def sample(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The action, [batch, actions], and its log-density, [batch]. Gradients flow through both."""
        x = torch.addcmul(self.mean, noise, self.log_std.exp())
        # ln(1 - tanh(x)^2) = 2 (ln 2 - x - softplus(-2x)), which stays exact where tanh has rounded to 1.
        gaussian = torch.addcmul(self.log_std, noise, noise, value=0.5)
        varying = torch.sub(gaussian, x + functional.softplus(-2 * x), alpha=2).sum(1)
        return x.tanh(), -x.shape[1] * (HALF_LOG_TWO_PI + 2 * math.log(2)) - varying


class Deterministic(NamedTuple):
    """The action is tanh(mean)."""

    mean: Tensor  # [batch, actions]

    def action_at(self, noise: Tensor) -> Tensor:
        return self.mean.tanh()


class Categorical(NamedTuple):
    """All branches at once, each padded to the largest with choices of probability zero."""

    log_probs: Tensor  # [batch, branches, choices]

    def log_prob(self, choices: Tensor) -> Tensor:
        """[batch, branches]"""
        return self.log_probs.gather(2, choices.unsqueeze(2)).squeeze(2)

    def entropy(self) -> Tensor:
        """[batch, branches]"""
        return -(self.log_probs.exp() * self.log_probs).sum(2)


class ActionDistribution(NamedTuple):
    continuous: Any  # One of the three above, or None. The methods here are for a ClippedGaussian.
    discrete: Categorical | None

    def log_prob(self, pre_clip: Tensor | None, choices: Tensor | None) -> Tensor:
        """[batch, continuous actions + branches]"""
        given = zip(self, (pre_clip, choices), strict=True)
        parts = [part.log_prob(values) for part, values in given if part is not None and values is not None]
        return parts[0] if len(parts) == 1 else torch.cat(parts, 1)

    def entropy(self) -> Tensor:
        """The continuous entropy plus that of every branch: [batch], or a scalar if it is the same for all rows."""
        if self.discrete is None:
            return self.continuous.entropy()
        discrete = self.discrete.entropy().sum(1)
        return discrete if self.continuous is None else discrete + self.continuous.entropy()
