"""Random network distillation (Burda et al. 2018, arXiv:1810.12894)."""

from torch import Tensor

from drillyard.config.signals import LearnedSignalSettings, RNDSettings
from drillyard.experience.batch import Batch
from drillyard.optim.adam import Adam
from drillyard.reward_signals.learned import LearnedSignal
from drillyard.specs import BehaviorSpec


class RND(LearnedSignal):
    """r = |predictor(s) - target(s)|^2 at the current observation s, where the target is a frozen random network.

    A frozen network cannot adapt to the scale of its inputs, so vectors and images are always normalized and clipped.
    """

    def __init__(self, spec: BehaviorSpec, settings: LearnedSignalSettings) -> None:
        super().__init__(spec, settings, always_normalize=True)
        self.stops_at_termination = isinstance(settings, RNDSettings) and settings.episodic
        self.target = self.build_body().requires_grad_(False)
        self.predictor = self.build_body()
        self.adam = Adam(self.predictor.named_parameters())

    def rewards(self, batch: Batch, noted: Tensor | None = None) -> Tensor:
        inputs = self.preprocessor.forward(batch.observations)
        return (self.predictor.encode(inputs) - self.target.encode(inputs)).square().sum(1)

    def update(self, batch: Batch) -> dict[str, Tensor]:
        loss = self.rewards(batch).mean()
        self.adam.step(loss, self.settings.learning_rate)
        return {"Losses/RND Loss": loss}
