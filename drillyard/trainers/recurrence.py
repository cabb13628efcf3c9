"""A critic's memory, which is worked out in bulk after the fact and not while the game waits."""

import numpy as np
import torch
from torch import Tensor

from drillyard.experience.links import reverse
from drillyard.networks.memory import Memory


def replay_memory(memory: Memory, inputs: Tensor, links: np.ndarray, states: np.ndarray) -> Tensor:
    """Runs `memory` along every chain of rows at once, and returns its output at each row.

    `states` holds the state before each row. It is read where a chain starts and filled in everywhere else.
    """
    outputs = inputs.new_empty(len(links), memory.output_size)
    rows = np.flatnonzero(reverse(links) < 0)
    state = torch.from_numpy(states[rows]).to(inputs.device)
    while len(rows):
        outputs[rows], state = memory(inputs[rows], state)
        goes_on = links[rows] >= 0
        rows, state = links[rows[goes_on]], state[goes_on]
        states[rows] = state.numpy(force=True)
    return outputs
