"""Algorithms as users write them. The first is the example of docs/algorithms.md, and is read from there."""

import re
from pathlib import Path

import numpy as np
import torch

import drillyard

_PAGE = Path(__file__).parents[2] / "docs" / "algorithms.md"
exec(re.search(r"```python\n(.*?)```", _PAGE.read_text(encoding="utf-8"), re.DOTALL)[1])


class Reinforce(drillyard.OnPolicyOptimizer):
    def estimate(self, rollout):
        no_values = np.zeros((len(rollout["next"]), len(self.signals.names)), np.float32)
        return {"advantages": self.returns(rollout, no_values).sum(1)}

    def evaluate(self, tensors):
        distribution, _ = self.actor(tensors.observations, tensors.get("masks"), tensors.get("memory"))
        return distribution, torch.zeros(()), {}


class Unfinished(drillyard.OffPolicyOptimizer):
    pass
