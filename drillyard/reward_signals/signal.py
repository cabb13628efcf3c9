"""The interface of a reward signal, and the environment's own."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from torch import Tensor, nn

from drillyard.config.signals import SignalSettings
from drillyard.experience.batch import Batch
from drillyard.specs import BehaviorSpec


class RewardSignal(nn.Module, ABC):
    """Its `state_dict` is saved with the run."""

    # False for rewards that an agent should not lose by ending its episode, such as those for novelty.
    stops_at_termination: ClassVar[bool] = True

    def __init__(self, spec: BehaviorSpec, settings: SignalSettings) -> None:
        super().__init__()

    @abstractmethod
    def rewards(self, batch: Batch) -> Tensor:
        """[transitions], before `strength`."""

    def update(self, batch: Batch) -> Mapping[str, Tensor]:
        """Learns from transitions, and returns what to log."""
        return {}


class Extrinsic(RewardSignal):
    def rewards(self, batch: Batch) -> Tensor:
        return batch["reward"] + batch["group_reward"]
