"""What is worked out along linked rows in bulk, and not while the game waits: returns, advantages and memories."""

import numpy as np
import torch
from torch import Tensor

from drillyard.experience.batch import Batch, in_blocks
from drillyard.experience.chunk import Chunk, Columns, accumulate, follow, observation_column, reverse
from drillyard.networks.actor import Actor
from drillyard.networks.critics import TwinCritic
from drillyard.networks.memory import Memory

_STEPS_AT_ONCE, _ROWS_AT_ONCE = 16, 4096


def lambda_returns(
    rewards: np.ndarray,
    values: np.ndarray,
    discounts: np.ndarray,
    links: np.ndarray,
    cuts: np.ndarray,
    lambd: float,
    survivors: np.ndarray | None = None,
) -> np.ndarray:
    """Of one signal, so all arrays are [rows]. Less the values, they are GAE (Schulman et al. 2015, arXiv:1506.02438).

        return = reward + discount * ((1 - lambd) * value[next] + lambd * return[next])

    A row without a link returns its value, and a row in `cuts` has lambd = 0. `survivors` is -1, or for an agent's last
    action the row of a groupmate who plays on. It then takes that row's return as its own.
    """
    is_transition, decays = links >= 0, np.where(cuts, 0, lambd)
    terms = np.where(is_transition, rewards + discounts * (1 - decays) * values[links], values)
    weights = discounts * decays
    if survivors is not None:
        terms, weights, links = (
            np.where(survivors >= 0, *pair) for pair in ((0, terms), (1, weights), (survivors, links))
        )
    return accumulate(terms, weights, links)


def n_step_returns(rewards: np.ndarray, discounts: np.ndarray, is_real: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The discounted sum of each run of rewards, [runs, signals], and the discount after each step, [runs, n, signals].

    `rewards` and `discounts` are [runs, n, signals]. `is_real` is [runs, n], false from where an episode has ended
    or has not yet been played. A termination's discount is 0, so only a time limit or an open episode bootstraps.
    """
    reach = np.where(is_real[:, :, None], discounts, np.float32(1)).cumprod(1)
    later = rewards[:, 1:] * reach[:, :-1] * is_real[:, 1:, None]
    return rewards[:, 0] + later.sum(1), reach


def standardized(values: np.ndarray, least_std: float) -> np.ndarray:
    return (values - values.mean()) / (max(values.std(), least_std) + 1e-10)


def explained_variance(values: np.ndarray, returns: np.ndarray) -> float:
    """1 when the values predict the returns exactly, 0 when they do no better than a constant."""
    variance = returns.var()
    return float(1 - (returns - values).var() / variance) if variance > 0 else 0.0


def replay_memory(memory: Memory, inputs: Tensor, links: np.ndarray, states: np.ndarray) -> Tensor:
    """Runs `memory` along every chain of rows at once, and returns its output at each row.

    `states` holds the state before each row. It is read where a chain starts and filled in everywhere else.
    """
    outputs = inputs.new_empty(len(links), memory.output_size)
    rows = np.flatnonzero(reverse(links) < 0)
    while len(rows):
        state = torch.from_numpy(states[rows]).to(inputs.device)
        chains = follow(links, rows, min(_STEPS_AT_ONCE, max(_ROWS_AT_ONCE // len(rows), 1)) + 1)
        now, later = chains[:, :-1], chains[:, 1:]
        after = memory.states_along(inputs[now], state)  # Past a chain's end it reads any row, and is not used.
        outputs[now[now >= 0]] = after[torch.from_numpy(now >= 0)][:, : memory.output_size]
        states[later[later >= 0]] = after.numpy(force=True)[later >= 0]
        rows = later[later[:, -1] >= 0, -1]
    return outputs


@torch.no_grad()
def fill_traces(actor: Actor, columns: Columns) -> None:
    """Gives rows that were played without traces those that they would have had, and their normalizer its moments."""
    assert actor.traces is not None
    sensor, device = len(actor.sensors) - 1, actor.traces.decays.device
    links = np.where(
        columns["episode"][columns["next"]] == columns["episode"], columns["next"], -1
    )  # Not a survivor's.
    column = columns[observation_column(sensor)]
    rows = np.flatnonzero((reverse(links) < 0) & (links >= 0))
    while len(rows):
        observations = Batch(columns, rows, device).observations
        after = actor.traces.forward(actor.preprocessor.forward(observations), observations[sensor])
        column[links[rows]] = after.numpy(force=True)
        rows = links[rows][links[links[rows]] >= 0]
    actor.preprocessor.update_sensor(sensor, column)


@torch.no_grad()
def store_memory(critic: TwinCritic, actor: Actor, chunk: Chunk, column: np.ndarray | None, slots: np.ndarray) -> None:
    """Fills in a table's `critic_memory` column, if it has one, at the slots of a new chunk."""
    if critic.recall is not None and column is not None and len(chunk):
        blocks = in_blocks(chunk.columns, np.arange(len(chunk)), next(critic.parameters()).device)
        sensors = critic.sensors or actor.body.sensors
        features = torch.cat([sensors(actor.preprocessor(block.observations))[0] for block in blocks])
        states = column[slots]
        replay_memory(critic.recall.memory, critic.recall.trunk(features), chunk.columns["next"], states)
        column[slots] = states
