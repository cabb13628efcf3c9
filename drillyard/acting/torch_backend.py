"""An actor as a Network."""

from collections.abc import Sequence

import numpy as np
import torch

from drillyard.acting.onnx_backend import Network, Outputs
from drillyard.networks.actor import Actor
from drillyard.networks.normalizer import Normalizer


class TorchNetwork(Network):
    def __init__(self, actor: Actor, behavior: str) -> None:
        self._actor, self.behavior = actor, behavior
        self.spec, self.memory_size = actor.spec, actor.body.memory_size

    def moments(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        normalizers = self._actor.preprocessor.normalizers.items()
        return {int(i): (n.moments.mean, n.moments.std) for i, n in normalizers if isinstance(n, Normalizer)}

    @torch.no_grad()
    def run(
        self, observations: Sequence[np.ndarray], allowed: np.ndarray, memory: np.ndarray, noise: np.ndarray
    ) -> Outputs:
        device, actions = next(self._actor.parameters()).device, self.spec.actions
        *inputs, mask, state, noises = (
            torch.tensor(each, device=device) for each in (*observations, allowed, memory, noise)
        )
        (continuous, discrete), after = self._actor.forward(inputs, mask, state if self.memory_size else None)
        table = None if discrete is None else discrete.log_probs.exp().numpy(force=True)
        if table is not None and self._actor.kind == "greedy":
            table = np.eye(table.shape[2], dtype=np.float32)[table.argmax(2)]
        return Outputs(
            noise if continuous is None else actions.to_own_range(continuous.action_at(noises).numpy(force=True)),
            [] if table is None else [table[:, branch, :size] for branch, size in enumerate(actions.branches)],
            memory if after is None else after.numpy(force=True),
        )
