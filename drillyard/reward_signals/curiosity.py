"""The intrinsic curiosity module (Pathak et al. 2017, arXiv:1705.05363), with ML-Agents' weights."""

import math

import torch
from torch import Tensor

from drillyard.config.signals import LearnedSignalSettings
from drillyard.experience.batch import Batch
from drillyard.optim.adam import Adam
from drillyard.reward_signals.learned import InverseModel, LearnedSignal, one_hidden_layer
from drillyard.specs import BehaviorSpec

FORWARD_WEIGHT, INVERSE_WEIGHT = 2.0, 8.0


class Curiosity(LearnedSignal):
    """r = min(|predictor(f(s), a) - f(s')|^2 / 2, 1 / strength), where f is the body.

    It is 0 until the first update, since an untrained model's errors mean nothing.
    """

    stops_at_termination = False

    def __init__(self, spec: BehaviorSpec, settings: LearnedSignalSettings) -> None:
        super().__init__(spec, settings)
        self._cap = 1 / abs(settings.strength) if settings.strength else math.inf
        self.body = self.build_body()
        self.inverse = InverseModel(self.body.output_size, spec.actions)
        self.predictor = one_hidden_layer(self.body.output_size + spec.actions.encoded_size, self.body.output_size)
        self.adam = Adam(self.named_parameters())

    def rewards(self, batch: Batch, noted: Tensor | None = None) -> Tensor:
        before, after = self._features(batch)
        return self._prediction_error(before, after, batch).clamp(max=self._cap) * (self.adam.steps > 0)

    def update(self, batch: Batch) -> dict[str, Tensor]:
        before, after = self._features(batch)
        forward = self._prediction_error(before, after, batch).mean()
        inverse = self.inverse.loss(before, after, batch)
        self.adam.step(FORWARD_WEIGHT * forward + INVERSE_WEIGHT * inverse, self.settings.learning_rate)
        return {"Losses/Curiosity Forward Loss": forward, "Losses/Curiosity Inverse Loss": inverse}

    def _features(self, batch: Batch) -> list[Tensor]:
        """f(s) and f(s')"""
        return [self.body.encode(self.preprocessor.forward(each.observations)) for each in (batch, batch.next)]

    def _prediction_error(self, before: Tensor, after: Tensor, batch: Batch) -> Tensor:
        predicted = self.predictor(torch.cat([before, self.actions(batch)], 1))
        return 0.5 * (predicted - after).square().sum(1)
