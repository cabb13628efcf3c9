"""A network that acts: it samples from the network's distributions, and keeps each agent's memory."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from drillyard.acting.onnx_backend import Network, as_floats
from drillyard.specs import Actions


class Player:
    def __init__(self, network: Network, deterministic: bool, seed: int | None) -> None:
        self.network, self.deterministic = network, deterministic
        self.memories: dict[Hashable, np.ndarray] = {}
        self._rng = np.random.default_rng(seed)

    def decide(
        self, observations: Sequence[np.ndarray], allowed: np.ndarray | None, agents: Sequence[Hashable]
    ) -> Actions:
        """Continuous actions in the environment's own range, and choices from 0."""
        network, count = self.network, len(agents)
        actions, blank = network.spec.actions, np.zeros(network.memory_size, np.float32)
        allowed = np.ones((count, sum(actions.branches)), bool) if allowed is None else allowed
        memory = np.array([self.memories.get(agent, blank) for agent in agents], np.float32)
        noise = self._rng.standard_normal((count, actions.continuous_size), np.float32) * (not self.deterministic)
        outputs = network.run(list(map(as_floats, observations)), allowed, memory, noise)
        if network.memory_size:
            self.memories.update(zip(agents, outputs.memory, strict=True))
        choices = np.zeros((count, len(actions.branches)), np.int64)
        for branch, is_open in enumerate(actions.by_branch(allowed)):
            # ML-Agents' models leave a forbidden choice a chance of 1e-7.
            chances = outputs.probabilities[branch] * (is_open | ~is_open.any(1, keepdims=True))
            if not self.deterministic:
                chances = chances / self._rng.exponential(size=chances.shape)
            choices[:, branch] = chances.argmax(1)
        return Actions(outputs.continuous, choices)

    def forget(self, agents: Iterable[Hashable]) -> None:
        for agent in list(agents):
            self.memories.pop(agent, None)
