"""The interface of a reward signal, the environment's own, and the base of those that train networks."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from drillyard.config.signals import LearnedSignalSettings
from drillyard.experience.batch import Batch, observation_columns
from drillyard.networks.body import Body
from drillyard.networks.heads import encode_actions
from drillyard.networks.layers import linear
from drillyard.networks.normalizer import Preprocessor
from drillyard.specs import ActionSpec, BehaviorSpec

MODEL_WIDTH = 256


class RewardSignal(nn.Module, ABC):
    """A source of reward with a value head of its own. Its `state_dict` is saved with the run.

    A subclass is built as `cls(spec, settings)`. `settings.options` holds the YAML's `options`.

    A batch has tensors with a row for each transition: `batch.observations` and `batch.next.observations`, each a
    list by sensor, and `batch[name]` for "continuous" (in -1..1), "discrete", "reward", "episode", "step" and "ending"
    (0 goes on, 1 terminated, 2 cut off by a time limit).
    """

    # False for rewards that an agent should not lose by ending its episode, such as those for novelty.
    stops_at_termination: bool = True
    # True if `observe` returns a number for each transition, which `rewards` is then given as `noted`.
    takes_notes: ClassVar[bool] = False
    generator: Generator | None = None  # The optimizer's own, on the CPU, for what `update` draws.

    def __init__(self, spec: BehaviorSpec, settings: Any) -> None:
        super().__init__()

    @abstractmethod
    def rewards(self, batch: Batch, noted: Tensor | None = None) -> Tensor:
        """[transitions], before `strength`. It may be asked about a transition many times, and changes nothing."""

    def observe(self, batch: Batch) -> Tensor | None:
        """Sees each new transition once, before it is scored, and those of an episode in order."""
        return None

    def forget(self, episodes: Sequence[int]) -> None:
        """These episodes have ended or were abandoned."""

    def update(self, batch: Batch) -> Mapping[str, Tensor]:
        """Learns from sampled transitions, and returns numbers to log by tag."""
        return {}


class Extrinsic(RewardSignal):
    def rewards(self, batch: Batch, noted: Tensor | None = None) -> Tensor:
        return batch["reward"] + batch["group_reward"]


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
