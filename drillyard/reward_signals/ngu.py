"""The exploration bonus of Never Give Up (Badia et al. 2020, arXiv:2002.06038)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from drillyard.config.signals import NGUSettings
from drillyard.experience.batch import Batch
from drillyard.networks.layers import linear
from drillyard.networks.normalizer import Preprocessor, RunningMoments
from drillyard.optim.adam import Adam
from drillyard.reward_signals.episodic_memory import EpisodicMemory, episodic_rewards
from drillyard.reward_signals.parts import InverseModel, body_for, update_normalizers
from drillyard.reward_signals.rnd import RND
from drillyard.reward_signals.signal import RewardSignal
from drillyard.specs import BehaviorSpec


class NGU(RewardSignal):
    """How new the next state is within its episode, times how new it is in the whole run, from 1 to L.

    The first factor depends on the episode so far, so it is worked out once and noted. The second is always current.
    """

    stops_at_termination = False
    takes_notes = True

    def __init__(self, spec: BehaviorSpec, settings: NGUSettings) -> None:
        super().__init__(spec, settings)
        self._settings = settings
        self.preprocessor = Preprocessor(spec.observations, settings.network_settings)
        self.body = body_for(spec, settings.network_settings)
        self.embedding = linear(self.body.output_size, settings.embedding_size)
        self.inverse = InverseModel(settings.embedding_size, spec.actions)
        self.adam = Adam(self.named_parameters())
        self.lifelong = RND(spec, settings)
        self.errors, self.distances = RunningMoments(()), RunningMoments(())
        self._memory = EpisodicMemory(settings)

    def embed(self, batch: Batch) -> Tensor:
        return self.embedding.forward(self.body.encode(self.preprocessor.forward(batch.observations)))

    def observe(self, batch: Batch) -> Tensor:
        update_normalizers(self.preprocessor, batch)
        self.lifelong.observe(batch.next)
        self.errors.moments.update(self.lifelong.rewards(batch.next).numpy(force=True))
        episodes, steps = (batch.columns[name][batch.rows] for name in ("episode", "step"))
        names, first_rows, episode_of_row = np.unique(episodes, return_index=True, return_inverse=True)
        if len(begun := first_rows[[not self._memory.knows(name) for name in names.tolist()]]):
            starts = self.embed(Batch(batch.columns, batch.rows[begun], batch.device))
            self._memory.insert(episodes[begun].tolist(), starts.numpy(force=True))
        # A step must see the one before it, so each round takes the next step of every episode.
        rounds, states = steps - steps[first_rows][episode_of_row], self.embed(batch.next).numpy(force=True)
        rewards = np.zeros(len(batch), np.float32)
        for rows in np.split(np.argsort(rounds, kind="stable"), np.bincount(rounds).cumsum()[:-1]):
            distances = self._memory.nearest(playing := episodes[rows].tolist(), states[rows])
            self.distances.moments.update(distances[np.isfinite(distances)])
            rewards[rows] = episodic_rewards(distances, float(self.distances.moments.mean), self._settings)
            self._memory.insert(playing, states[rows])
        return batch.tensor(rewards)

    def forget(self, episodes: Sequence[int]) -> None:
        self._memory.forget(episodes)

    def rewards(self, batch: Batch, noted: Tensor | None = None) -> Tensor:
        assert noted is not None
        moments = self.errors.moments
        novelty = 1 + (self.lifelong.rewards(batch.next) - float(moments.mean)) / float(moments.std)
        return noted * torch.clamp(novelty, 1, self._settings.max_multiplier)

    def update(self, batch: Batch) -> dict[str, Tensor]:
        loss = self.inverse.loss(self.embed(batch), self.embed(batch.next), batch)
        self.adam.descend(loss, self._settings.learning_rate)
        (lifelong_loss,) = self.lifelong.update(batch.next).values()
        return {"Losses/NGU Inverse Loss": loss, "Losses/NGU RND Loss": lifelong_loss}
