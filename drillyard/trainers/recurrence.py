"""Memories that are worked out in bulk after the fact, and not while the game waits."""

import numpy as np
import torch
from torch import Tensor

from drillyard.experience.batch import Batch
from drillyard.experience.chunk import Columns
from drillyard.experience.keys import observation_column
from drillyard.experience.links import reverse
from drillyard.networks.actor import Actor
from drillyard.networks.layers import Memory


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


@torch.no_grad()
def fill_traces(actor: Actor, columns: Columns) -> None:
    """Gives rows that were played without traces those that they would have had, and their normalizer its moments."""
    assert actor.traces is not None
    sensor, links, device = len(actor.sensors) - 1, columns["next"], actor.traces.decays.device
    column = columns[observation_column(sensor)]
    rows = np.flatnonzero((reverse(links) < 0) & (links >= 0))
    while len(rows):
        observations = Batch(columns, rows, device).observations
        after = actor.traces.forward(actor.preprocessor.forward(observations), observations[sensor])
        column[links[rows]] = after.numpy(force=True)
        rows = links[rows][links[links[rows]] >= 0]
    actor.preprocessor.update_sensor(sensor, column)
