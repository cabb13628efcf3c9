"""The interface of a reward signal, and the environment's own."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from torch import Generator, Tensor, nn

from drillyard.experience.batch import Batch
from drillyard.specs import BehaviorSpec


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
