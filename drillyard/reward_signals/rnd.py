"""Random network distillation (Burda et al. 2018, arXiv:1810.12894)."""

from torch import Tensor

from drillyard.config.signals import LearnedSignalSettings
from drillyard.experience.batch import Batch
from drillyard.networks.normalizer import Preprocessor
from drillyard.optim.adam import Adam
from drillyard.reward_signals.parts import body_for, update_normalizers
from drillyard.reward_signals.signal import RewardSignal
from drillyard.specs import BehaviorSpec


class RND(RewardSignal):
    """The reward is the summed squared error of a predictor of a frozen random network, on the current observation.

    A frozen network cannot adapt to the scale of its inputs, so vectors and images are always normalized and clipped.
    """

    stops_at_termination = False

    def __init__(self, spec: BehaviorSpec, settings: LearnedSignalSettings) -> None:
        super().__init__(spec, settings)
        self._rate = settings.learning_rate
        self.preprocessor = Preprocessor(spec.observations, settings.network_settings, always=True)
        self.target = body_for(spec, settings.network_settings).requires_grad_(False)
        self.predictor = body_for(spec, settings.network_settings)
        self.adam = Adam(self.predictor.named_parameters())

    def observe(self, batch: Batch) -> None:
        update_normalizers(self.preprocessor, batch)

    def rewards(self, batch: Batch, noted: Tensor | None = None) -> Tensor:
        inputs = self.preprocessor.forward(batch.observations)
        return (self.predictor.encode(inputs) - self.target.encode(inputs)).square().sum(1)

    def update(self, batch: Batch) -> dict[str, Tensor]:
        loss = self.rewards(batch).mean()
        self.adam.descend(loss, self._rate)
        return {"Losses/RND Loss": loss}
