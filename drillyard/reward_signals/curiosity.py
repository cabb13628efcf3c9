"""The intrinsic curiosity module (Pathak et al. 2017, arXiv:1705.05363), with ML-Agents' weights."""

import math

import torch
from torch import Tensor

from drillyard.config.signals import LearnedSignalSettings
from drillyard.experience.batch import Batch
from drillyard.networks.heads import encode_actions
from drillyard.networks.normalizer import Preprocessor
from drillyard.optim.adam import Adam
from drillyard.reward_signals.parts import InverseModel, body_for, one_hidden_layer, update_normalizers
from drillyard.reward_signals.signal import RewardSignal
from drillyard.specs import BehaviorSpec

FORWARD_WEIGHT, INVERSE_WEIGHT = 2.0, 8.0


class Curiosity(RewardSignal):
    """The reward is half the squared error in predicting the next state's features, at most 1 / strength.

    It is 0 until the first update, since an untrained model's errors mean nothing.
    """

    stops_at_termination = False

    def __init__(self, spec: BehaviorSpec, settings: LearnedSignalSettings) -> None:
        super().__init__(spec, settings)
        self._rate, self._branches = settings.learning_rate, spec.actions.branches
        self._cap = 1 / abs(settings.strength) if settings.strength else math.inf
        self.preprocessor = Preprocessor(spec.observations, settings.network_settings)
        self.body = body_for(spec, settings.network_settings)
        self.inverse = InverseModel(self.body.output_size, spec.actions)
        self.predictor = one_hidden_layer(self.body.output_size + spec.actions.encoded_size, self.body.output_size)
        self.adam = Adam(self.named_parameters())

    def observe(self, batch: Batch) -> None:
        update_normalizers(self.preprocessor, batch)

    def rewards(self, batch: Batch, noted: Tensor | None = None) -> Tensor:
        return self._surprise(*self._features(batch), batch).clamp(max=self._cap) * (self.adam.steps > 0)

    def update(self, batch: Batch) -> dict[str, Tensor]:
        features = self._features(batch)
        forward, inverse = self._surprise(*features, batch).mean(), self.inverse.loss(*features, batch)
        self.adam.descend(FORWARD_WEIGHT * forward + INVERSE_WEIGHT * inverse, self._rate)
        return {"Losses/Curiosity Forward Loss": forward, "Losses/Curiosity Inverse Loss": inverse}

    def _features(self, batch: Batch) -> tuple[Tensor, Tensor]:
        before, after = (self.body.encode(self.preprocessor.forward(each.observations)) for each in (batch, batch.next))
        return before, after

    def _surprise(self, before: Tensor, after: Tensor, batch: Batch) -> Tensor:
        actions = encode_actions(batch.get("continuous"), batch.get("discrete"), self._branches)
        predicted: Tensor = self.predictor(torch.cat([before, actions], 1))
        return 0.5 * (predicted - after).square().sum(1)
