"""Behavioral cloning: teaches an actor to do what the demonstrations do."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from drillyard.config.behavior import BehaviorSettings
from drillyard.demos.demo_sources import load_demonstrations
from drillyard.experience.batch import Batch, Tensors
from drillyard.experience.chunk import Columns, cut_sequences
from drillyard.networks.actor import Actor
from drillyard.networks.distributions import CLIPPED_RANGE, ActionDistribution, Categorical, ClippedGaussian
from drillyard.optim.adam import Adam
from drillyard.trainers import losses
from drillyard.trainers.demo_experience import as_experience

DEFAULT_EPOCHS = 3


def imitate(actor: Actor, batch: Batch) -> ActionDistribution:
    """Recordings hold no memory, so each sequence starts from a blank one."""
    return actor.forward(batch.observations, None, actor.blank_memory(len(batch.starts)))[0]


def cloning_errors(action: Tensor | None, discrete: Categorical | None, recorded: Batch | Tensors) -> Tensor:
    """[rows]: the mean squared error of a sampled action, plus the branches' mean cross-entropy."""
    terms = [] if action is None else [(action - recorded["continuous"]).square().mean(1)]
    terms += [] if discrete is None else [-discrete.log_prob(recorded["discrete"]).mean(1)]
    return sum(terms[1:], terms[0])


def cloning_loss(distribution: ActionDistribution, batch: Batch, generator: torch.Generator | None = None) -> Tensor:
    (continuous, discrete), action = distribution, None
    if continuous is not None:
        noise = torch.randn(continuous.mean.shape, generator=generator).to(continuous.mean)
        is_clipped = isinstance(continuous, ClippedGaussian)
        # Not clipped, or a mean that has strayed past the limit would get no gradient.
        action = continuous.draw(noise) / CLIPPED_RANGE if is_clipped else continuous.action_at(noise)
    return losses.mean(cloning_errors(action, discrete, batch), batch.weights)


def units_of(columns: Columns, settings: BehaviorSettings) -> np.ndarray:
    """What batches are made of: transitions, or sequences of them for an actor with memory."""
    memory, links = settings.network_settings.memory, columns["next"]
    return cut_sequences(links, memory.sequence_length) if memory else np.flatnonzero(links >= 0)


def shuffled_batches(units: np.ndarray, batch_size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    size = min(max(batch_size // units[:1].size, 1), len(units))
    order = rng.permutation(len(units))
    return (units[order[start : start + size]] for start in range(0, len(units) - size + 1, size))


class Cloning(nn.Module):
    """Runs after each of an algorithm's updates, with an Adam of its own on the actor."""

    def __init__(
        self, actor: Actor, settings: BehaviorSettings, rng: np.random.Generator, generator: torch.Generator
    ) -> None:
        super().__init__()
        assert settings.behavioral_cloning is not None
        self._own, self._rng, self._generator = settings.behavioral_cloning, rng, generator
        self._rate = settings.hyperparameters.learning_rate * self._own.strength
        self._batch_size = self._own.batch_size or settings.hyperparameters.batch_size
        self._demonstrations = load_demonstrations(self._own.demo_path).fitted_to(actor.spec, "the behavior")
        self._units = units_of(self._demonstrations.columns, settings)
        self._columns: Columns = {}  # Made at the first update, once the normalizers have seen the game.
        self.adam = Adam(actor.named_parameters(), settings.hyperparameters.max_grad_norm)

    def learn(self, actor: Actor, step: int, device: torch.device) -> dict[str, Tensor]:
        own, history = self._own, []
        self._columns = self._columns or as_experience(actor, self._demonstrations)
        rate = self._rate * (1 - step / own.steps if own.steps else 1)
        most_batches = max(own.samples_per_update // self._batch_size, 1) if own.samples_per_update else None
        for _ in range((own.num_epoch or DEFAULT_EPOCHS) if rate > 0 else 0):
            for rows in islice(shuffled_batches(self._units, self._batch_size, self._rng), most_batches):
                batch = Batch(self._columns, rows, device)
                history.append((loss := cloning_loss(imitate(actor, batch), batch, self._generator)).detach())
                self.adam.step(loss, rate)
        return {"Losses/Pretraining Loss": torch.stack(history).mean()} if history else {}
