"""What the signals that train networks of their own have in common."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from drillyard.config.signals import LearnedSignalSettings
from drillyard.experience.batch import Batch, observation_columns
from drillyard.networks.body import Body
from drillyard.networks.heads import encode_actions
from drillyard.networks.layers import linear
from drillyard.networks.normalizer import Preprocessor
from drillyard.reward_signals.signal import RewardSignal
from drillyard.specs import ActionSpec, BehaviorSpec

MODEL_WIDTH = 256


class LearnedSignal(RewardSignal):
    def __init__(self, spec: BehaviorSpec, settings: LearnedSignalSettings, always_normalize: bool = False) -> None:
        super().__init__(spec, settings)
        self.spec, self.settings = spec, settings
        self.preprocessor = Preprocessor(spec.observations, settings.network_settings, always_normalize)

    def observe(self, batch: Batch) -> Tensor | None:
        self.preprocessor.update([batch.columns[name] for name in observation_columns(batch.columns)], batch.rows)
        return None

    def build_body(self, extra_inputs: int = 0) -> Body:
        """A signal scores each transition on its own, so it has no memory."""
        network = self.settings.network_settings.model_copy(update={"memory": None})
        return Body(self.spec.observations, network, extra_inputs)

    def actions(self, batch: Batch) -> Tensor:
        return encode_actions(batch.get("continuous"), batch.get("discrete"), self.spec.actions.branches)


def one_hidden_layer(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(linear(inputs, MODEL_WIDTH), nn.SiLU(), linear(MODEL_WIDTH, outputs, "xavier"))


class InverseModel(nn.Module):
    """Predicts the action from the features before and after it, so they learn to keep what the agent controls."""

    def __init__(self, features: int, actions: ActionSpec) -> None:
        super().__init__()
        self._sizes = (actions.continuous_size, *actions.branches)
        self.layers = one_hidden_layer(2 * features, actions.encoded_size)

    def loss(self, before: Tensor, after: Tensor, batch: Batch) -> Tensor:
        """The summed squared error of continuous actions plus the summed cross-entropy of the branches."""
        continuous, *branches = self.layers(torch.cat([before, after], 1)).split(self._sizes, 1)
        terms = [functional.cross_entropy(logits, batch["discrete"][:, b]) for b, logits in enumerate(branches)]
        if continuous.shape[1]:
            terms.append((continuous - batch["continuous"]).square().sum(1).mean())
        return torch.stack(terms).sum()
