"""Acting: from numpy observations to numpy actions."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from drillyard.experience.chunk import Columns
from drillyard.networks.actor import Actor


class Policy:
    def __init__(self, actor: Actor, rng: np.random.Generator, deterministic: bool = False) -> None:
        self.actor, self.rng = actor, rng
        self.version = 0  # The updates that its weights have seen.
        self._deterministic = deterministic
        self._device = next(actor.parameters()).device

    @torch.inference_mode()
    def act(self, observations: Sequence[np.ndarray], masks: np.ndarray | None, memory: np.ndarray | None) -> Columns:
        """The columns of experience that a decision fills in, and `memory_after`."""
        distribution, memory_after = self.actor.forward(
            [self._tensor(values) for values in observations],
            None if masks is None else self._tensor(masks),
            None if memory is None else self._tensor(memory),
        )
        decided: dict[str, Tensor] = {}
        if (continuous := distribution.continuous) is not None:
            decided["draws"] = continuous.mean
            if not self._deterministic:
                noise = self.rng.standard_normal(continuous.mean.shape, np.float32)
                decided["draws"] = continuous.draw(self._tensor(noise))
            decided["continuous"] = continuous.action(decided["draws"])
        if (discrete := distribution.discrete) is not None:
            shape = discrete.log_probs.shape
            noise = np.zeros(shape, np.float32) if self._deterministic else self.rng.gumbel(size=shape).astype("f")
            decided["discrete"] = discrete.draw(self._tensor(noise))
        decided["log_probs"] = distribution.log_prob(decided.get("draws"), decided.get("discrete"))
        if memory_after is not None:
            decided["memory_after"] = memory_after
        return {name: values.numpy(force=True) for name, values in decided.items()}

    def _tensor(self, values: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(values)
        return tensor if self._device.type == "cpu" else tensor.to(self._device)
