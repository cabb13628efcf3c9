"""Networks that several signals use."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from drillyard.config.network import NetworkSettings
from drillyard.experience.batch import Batch, observation_columns
from drillyard.networks.body import Body
from drillyard.networks.layers import linear
from drillyard.networks.normalizer import Preprocessor
from drillyard.specs import ActionSpec, BehaviorSpec

MODEL_WIDTH = 256


def body_for(spec: BehaviorSpec, settings: NetworkSettings, extra_inputs: int = 0) -> Body:
    """A signal scores each transition on its own, so it has no memory."""
    return Body(spec.observations, settings.model_copy(update={"memory": None}), extra_inputs)


def update_normalizers(preprocessor: Preprocessor, batch: Batch) -> None:
    preprocessor.update([batch.columns[name] for name in observation_columns(batch.columns)], batch.rows)


def one_hidden_layer(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(linear(inputs, MODEL_WIDTH), nn.SiLU(), linear(MODEL_WIDTH, outputs, "xavier"))


class InverseModel(nn.Module):
    """Names the action between two states. Features that serve it keep what the agent controls and little else."""

    def __init__(self, features: int, actions: ActionSpec) -> None:
        super().__init__()
        self._sizes: Sequence[int] = (actions.continuous_size, *actions.branches)
        self.layers = one_hidden_layer(2 * features, actions.encoded_size)

    def loss(self, before: Tensor, after: Tensor, batch: Batch) -> Tensor:
        """The summed squared error of continuous actions plus the summed cross-entropy of the branches."""
        continuous, *branches = self.layers(torch.cat([before, after], 1)).split(self._sizes, 1)
        terms = [functional.cross_entropy(logits, batch["discrete"][:, b]) for b, logits in enumerate(branches)]
        if continuous.shape[1]:
            terms.append((continuous - batch["continuous"]).square().sum(1).mean())
        return torch.stack(terms).sum()
