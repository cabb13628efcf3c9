"""What SAC and TD3 do alike with their twin critic: its loss, its stored memory and its statistics."""

from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from drillyard.experience.batch import Tensors, in_blocks
from drillyard.experience.chunk import Chunk
from drillyard.networks.actor import Actor
from drillyard.networks.critics import TwinCritic
from drillyard.trainers import losses
from drillyard.trainers.returns import replay_memory

TAGS = ("Losses/Q1 Loss", "Losses/Q2 Loss")


def critic_losses(
    critic: TwinCritic, actor: Actor, state: Tensor, tensors: Tensors, targets: Tensor
) -> tuple[Tensor, Tensor]:
    """mean(importance x (Q - target)^2) / 2 for each twin, [twins], and the absolute error of each row, [rows]."""
    q = critic.forward(state, tensors.get("continuous"))
    if actor.discrete is None:
        errors = q.squeeze(3) - targets
    else:
        errors = losses.chosen_values(actor.discrete.branches(q, 0), tensors["discrete"]) - targets
    squares = errors.square().mean(2)
    squares = squares * tensors["importance"] if "importance" in tensors else squares
    return 0.5 * losses.row_mean(squares.T, tensors.get("weights")), errors.detach().abs().mean((0, 2))


@torch.no_grad()
def store_memory(critic: TwinCritic, actor: Actor, chunk: Chunk, column: np.ndarray | None, slots: np.ndarray) -> None:
    """Fills in a table's `critic_memory` column, if it has one, at the slots of a new chunk."""
    if critic.recall is not None and column is not None and len(chunk):
        blocks = in_blocks(chunk.columns, np.arange(len(chunk)), next(critic.parameters()).device)
        features = torch.cat([critic.sensors(actor.preprocessor(block.observations))[0] for block in blocks])
        states = column[slots]
        replay_memory(critic.recall.memory, critic.recall.trunk(features), chunk.columns["next"], states)
        column[slots] = states


def derived_statistics(means: dict[str, float], value_tags: tuple[str, ...]) -> dict[str, float]:
    derived = {}
    if TAGS[0] in means:
        derived["Losses/Value Loss"] = fmean(means[tag] for tag in TAGS)
    if value_tags[0] in means:
        derived["Losses/Policy Loss"] = -fmean(means[tag] for tag in value_tags)
    return derived
