"""GAIL (Ho and Ermon 2016, arXiv:1606.03476), with a gradient penalty and VAIL (Peng et al. 2018, arXiv:1810.00821)."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from drillyard.config.signals import GAILSettings
from drillyard.demos.demo_sources import load_demonstrations
from drillyard.experience.batch import Batch
from drillyard.networks.inputs import as_sent
from drillyard.networks.layers import linear
from drillyard.optim.adam import Adam
from drillyard.reward_signals.signal import LearnedSignal
from drillyard.specs import GOES_ON, BehaviorSpec

LATENT_SIZE, INFORMATION_LIMIT, BETA_RATE = 128, 0.5, 0.0005
_MAX_REWARD = -math.log(1e-7)  # Where ML-Agents' reward levels off.


def gradient_penalty(
    discriminator: Callable[[list[Tensor]], Tensor],
    first: Sequence[Tensor],
    second: Sequence[Tensor],
    generator: torch.Generator | None = None,
) -> Tensor:
    """mean((|gradient| - 1)^2) at random element-wise mixes, with the norm taken over all the inputs together."""
    shares = [torch.rand(each.shape, generator=generator).to(each) for each in first]
    mixes = [torch.lerp(*ends).requires_grad_() for ends in zip(first, second, shares, strict=True)]
    gradients = torch.autograd.grad(discriminator(mixes).sum(), mixes, create_graph=True, materialize_grads=True)
    squares = torch.stack([gradient.square().flatten(1).sum(1) for gradient in gradients]).sum(0)
    return ((squares + 1e-7).sqrt() - 1).square().mean()  # The root of exactly 0 has no derivative.


def bottleneck_kl(means: Tensor, sigma: Tensor) -> Tensor:
    """Of N(mean, sigma) from N(0, 1), summed over the latent, and doubled as in ML-Agents, whose limit assumes that."""
    return (sigma.square() + means.square() - (sigma.square() + 1e-7).log() - 1).sum(1).mean()


class GAIL(LearnedSignal):
    """D is a discriminator's probability that a transition is the expert's.

    By `reward_form`, r = -ln(1 - D) (positive), ln D (negative), or the sum of the two (neutral).
    """

    settings: GAILSettings
    beta: Tensor

    def __init__(self, spec: BehaviorSpec, settings: GAILSettings) -> None:
        super().__init__(spec, settings)
        self._expert = load_demonstrations(settings.demo_path, lossless=True).fitted_to(as_sent(spec), "the behavior")
        self._expert_rows = self._expert.transitions
        super().observe(Batch(self._expert.columns, self._expert_rows, torch.device("cpu")))
        self.body = self.build_body(spec.actions.encoded_size + 1 if settings.use_actions else 0)
        self.latent = linear(self.body.output_size, LATENT_SIZE, gain=0.1) if settings.use_vail else None
        if settings.use_vail:
            self.sigma = nn.Parameter(torch.ones(LATENT_SIZE))
            self.register_buffer("beta", torch.zeros(()))
        self.head = linear(LATENT_SIZE if settings.use_vail else self.body.output_size, 1, "xavier", gain=0.2)
        self.adam = Adam(self.named_parameters())

    def observe(self, batch: Batch) -> None:
        """Only the expert's data feed the normalizers, so that the reward does not drift with the policy."""

    def rewards(self, batch: Batch, noted: Tensor | None = None) -> Tensor:
        logits = self._logits(self._features(self._inputs(batch)), noisy=False).clamp(-_MAX_REWARD, _MAX_REWARD)
        if self.settings.reward_form == "neutral":
            return logits
        return functional.softplus(logits) if self.settings.reward_form == "positive" else functional.logsigmoid(logits)

    def update(self, batch: Batch) -> dict[str, Tensor]:
        drawn = self._expert_rows[
            torch.randint(len(self._expert_rows), (len(batch),), generator=self.generator).numpy()
        ]
        expert = self._inputs(Batch(self._expert.columns, drawn, batch.device))
        agent = self._inputs(batch)
        features = self._features([torch.cat(pair) for pair in zip(expert, agent, strict=True)])
        expert_logits, agent_logits = self._logits(features, noisy=True).chunk(2)
        loss = (functional.softplus(-expert_logits) + functional.softplus(agent_logits)).mean()
        logged = {
            "Losses/GAIL Loss": loss,
            "Policy/GAIL Expert Estimate": expert_logits.sigmoid().mean(),
            "Policy/GAIL Policy Estimate": agent_logits.sigmoid().mean(),
        }
        if weight := self.settings.gradient_penalty:
            penalty = gradient_penalty(self._probability, expert, agent, self.generator)
            logged["Policy/GAIL Grad Mag Loss"] = weight * penalty
            loss = loss + weight * penalty
        if self.latent is not None:
            kl = bottleneck_kl(features, self.sigma)
            loss = loss + self.beta.clone() * (kl - INFORMATION_LIMIT)
            self.beta.add_(BETA_RATE * (kl.detach() - INFORMATION_LIMIT).nan_to_num(0, 0, 0)).clamp_(min=0)
            logged |= {"Losses/GAIL KL Loss": kl, "Policy/GAIL Beta": self.beta.clone()}
        self.adam.step(loss, self.settings.learning_rate)
        return logged

    def _inputs(self, batch: Batch) -> list[Tensor]:
        """With `use_actions` the last has the action, on the environment's scale for both sides, and the done flag."""
        inputs = self.preprocessor.forward(batch.observations[: len(self.spec.observations)])  # The game's own.
        if self.settings.use_actions:
            inputs.append(torch.cat([self.actions(batch), (batch["ending"] != GOES_ON).unsqueeze(1)], 1))
        return inputs

    def _features(self, inputs: list[Tensor]) -> Tensor:
        features = self.body.encode(inputs, inputs[-1] if self.settings.use_actions else None)
        return features if self.latent is None else self.latent.forward(features)

    def _probability(self, inputs: list[Tensor]) -> Tensor:
        return self._logits(self._features(inputs), noisy=True).sigmoid()

    def _logits(self, features: Tensor, noisy: bool) -> Tensor:
        if noisy and self.latent is not None:
            features = features + self.sigma * torch.randn(features.shape, generator=self.generator).to(features)
        return self.head.forward(features).squeeze(1)
