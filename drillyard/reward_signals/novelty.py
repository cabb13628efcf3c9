"""Rewards for novelty.

- The intrinsic curiosity module (Pathak et al. 2017, arXiv:1705.05363), with ML-Agents' weights.
- Random network distillation (Burda et al. 2018, arXiv:1810.12894).
- The exploration bonus of Never Give Up (Badia et al. 2020, arXiv:2002.06038).
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from drillyard.config.signals import LearnedSignalSettings, NGUSettings, RNDSettings
from drillyard.experience.batch import Batch
from drillyard.networks.layers import linear
from drillyard.networks.normalizer import RunningMoments
from drillyard.optim.adam import Adam
from drillyard.reward_signals.signal import InverseModel, LearnedSignal, one_hidden_layer
from drillyard.specs import BehaviorSpec

FORWARD_WEIGHT, INVERSE_WEIGHT = 2.0, 8.0


class Curiosity(LearnedSignal):
    """r = min(|predictor(f(s), a) - f(s')|^2 / 2, 1 / strength), where f is the body.

    It is 0 until the first update, since an untrained model's errors mean nothing.
    """

    stops_at_termination = False

    def __init__(self, spec: BehaviorSpec, settings: LearnedSignalSettings) -> None:
        super().__init__(spec, settings)
        self._cap = 1 / abs(settings.strength) if settings.strength else math.inf
        self.body = self.build_body()
        self.inverse = InverseModel(self.body.output_size, spec.actions)
        self.predictor = one_hidden_layer(self.body.output_size + spec.actions.encoded_size, self.body.output_size)
        self.adam = Adam(self.named_parameters())

    def rewards(self, batch: Batch, noted: Tensor | None = None) -> Tensor:
        before, after = self._features(batch)
        return self._prediction_error(before, after, batch).clamp(max=self._cap) * (self.adam.steps > 0)

    def update(self, batch: Batch) -> dict[str, Tensor]:
        before, after = self._features(batch)
        forward = self._prediction_error(before, after, batch).mean()
        inverse = self.inverse.loss(before, after, batch)
        self.adam.step(FORWARD_WEIGHT * forward + INVERSE_WEIGHT * inverse, self.settings.learning_rate)
        return {"Losses/Curiosity Forward Loss": forward, "Losses/Curiosity Inverse Loss": inverse}

    def _features(self, batch: Batch) -> list[Tensor]:
        """f(s) and f(s')"""
        return [self.body.encode(self.preprocessor.forward(each.observations)) for each in (batch, batch.next)]

    def _prediction_error(self, before: Tensor, after: Tensor, batch: Batch) -> Tensor:
        predicted = self.predictor(torch.cat([before, self.actions(batch)], 1))
        return 0.5 * (predicted - after).square().sum(1)


class RND(LearnedSignal):
    """r = |predictor(s) - target(s)|^2 at the current observation s, where the target is a frozen random network.

    A frozen network cannot adapt to the scale of its inputs, so vectors and images are always normalized and clipped.
    """

    def __init__(self, spec: BehaviorSpec, settings: LearnedSignalSettings) -> None:
        super().__init__(spec, settings, always_normalize=True)
        self.stops_at_termination = isinstance(settings, RNDSettings) and settings.episodic
        self.target = self.build_body().requires_grad_(False)
        self.predictor = self.build_body()
        self.adam = Adam(self.predictor.named_parameters())

    def rewards(self, batch: Batch, noted: Tensor | None = None) -> Tensor:
        inputs = self.preprocessor.forward(batch.observations)
        return (self.predictor.encode(inputs) - self.target.encode(inputs)).square().sum(1)

    def update(self, batch: Batch) -> dict[str, Tensor]:
        loss = self.rewards(batch).mean()
        self.adam.step(loss, self.settings.learning_rate)
        return {"Losses/RND Loss": loss}


class NGU(LearnedSignal):
    """r = episodic novelty * clip(1 + (e - mean e) / std e, 1, max_multiplier), where e is RND's error at s'.

    The first factor depends on the episode so far, so it is worked out once and noted. The second is always current.
    """

    settings: NGUSettings
    stops_at_termination = False
    takes_notes = True

    def __init__(self, spec: BehaviorSpec, settings: NGUSettings) -> None:
        super().__init__(spec, settings)
        self.body = self.build_body()
        self.embedding = linear(self.body.output_size, settings.embedding_size)
        self.inverse = InverseModel(settings.embedding_size, spec.actions)
        self.adam = Adam(self.named_parameters())
        self.lifelong = RND(spec, settings)
        self.errors, self.distances = RunningMoments(()), RunningMoments(())
        self._memory = EpisodicMemory(settings)

    def embed(self, batch: Batch) -> Tensor:
        return self.embedding.forward(self.body.encode(self.preprocessor.forward(batch.observations)))

    def observe(self, batch: Batch) -> Tensor:
        super().observe(batch)
        self.lifelong.observe(batch.next)
        self.errors.moments.update(self.lifelong.rewards(batch.next).numpy(force=True))
        episodes, steps = (batch.columns[name][batch.rows] for name in ("episode", "step"))
        ids, first_rows, episode_of_row = np.unique(episodes, return_index=True, return_inverse=True)
        begun = first_rows[[not self._memory.knows(episode) for episode in ids.tolist()]]
        if len(begun):
            starts = self.embed(Batch(batch.columns, batch.rows[begun], batch.device))
            self._memory.insert(episodes[begun].tolist(), starts.numpy(force=True))
        # A step must see the one before it, so each round takes the next step of every episode.
        rounds = steps - steps[first_rows][episode_of_row]
        states = self.embed(batch.next).numpy(force=True)
        rewards = np.zeros(len(batch), np.float32)
        for rows in np.split(np.argsort(rounds, kind="stable"), np.bincount(rounds).cumsum()[:-1]):
            playing = episodes[rows].tolist()
            distances = self._memory.nearest(playing, states[rows])
            self.distances.moments.update(distances[np.isfinite(distances)])
            rewards[rows] = episodic_rewards(distances, float(self.distances.moments.mean), self.settings)
            self._memory.insert(playing, states[rows])
        return batch.tensor(rewards)

    def forget(self, episodes: Sequence[int]) -> None:
        self._memory.forget(episodes)

    def rewards(self, batch: Batch, noted: Tensor | None = None) -> Tensor:
        assert noted is not None
        moments = self.errors.moments
        novelty = 1 + (self.lifelong.rewards(batch.next) - float(moments.mean)) / float(moments.std)
        return noted * torch.clamp(novelty, 1, self.settings.max_multiplier)

    def update(self, batch: Batch) -> dict[str, Tensor]:
        loss = self.inverse.loss(self.embed(batch), self.embed(batch.next), batch)
        self.adam.step(loss, self.settings.learning_rate)
        (lifelong_loss,) = self.lifelong.update(batch.next).values()
        return {"Losses/NGU Inverse Loss": loss, "Losses/NGU RND Loss": lifelong_loss}


class EpisodicMemory:
    """The embeddings of each open episode, in one growing array, [slots, states, features]. Each slot is a ring."""

    def __init__(self, settings: NGUSettings) -> None:
        self._settings = settings
        self._states = np.zeros((0, 0, settings.embedding_size), np.float32)
        self._written = np.zeros(0, np.int64)
        self._slots: dict[int, int] = {}  # By episode.
        self._free: list[int] = []

    def knows(self, episode: int) -> bool:
        return episode in self._slots

    def forget(self, episodes: Sequence[int]) -> None:
        self._free += [self._slots.pop(episode) for episode in episodes if episode in self._slots]

    def insert(self, episodes: Sequence[int], states: np.ndarray) -> None:
        """One state for each of these episodes, which must differ."""
        slots = np.array([self._slot_of(episode) for episode in episodes], np.int64)
        places = self._written[slots] % self._settings.memory_capacity
        self._grow(len(self._states), int(places.max(initial=0)) + 1)
        self._states[slots, places] = states
        self._written[slots] += 1

    def nearest(self, episodes: Sequence[int], states: np.ndarray) -> np.ndarray:
        """[episodes, at most k]: squared distances to the nearest remembered states, infinite where there are fewer."""
        slots = np.array([self._slots[each] for each in episodes], np.int64)
        counts = np.minimum(self._written[slots], self._settings.memory_capacity)
        differences = self._states[slots, : counts.max()] - states[:, None]
        distances = np.einsum("ijk,ijk->ij", differences, differences)
        distances[np.arange(distances.shape[1]) >= counts[:, None]] = np.inf
        most = self._settings.neighbours
        return np.partition(distances, most, 1)[:, :most] if distances.shape[1] > most else distances

    def _slot_of(self, episode: int) -> int:
        if episode not in self._slots:
            slot = self._slots[episode] = self._free.pop() if self._free else len(self._slots)
            self._grow(slot + 1, self._states.shape[1])
            self._written[slot] = 0
        return self._slots[episode]

    def _grow(self, slots: int, places: int) -> None:
        """An axis that is too short at least doubles, up to the capacity."""
        old_slots, old_places, _ = self._states.shape
        more_slots = max(slots - old_slots, old_slots) if slots > old_slots else 0
        more_places = max(places - old_places, old_places) if places > old_places else 0
        more_places = min(more_places, self._settings.memory_capacity - old_places)
        if more_slots or more_places:
            self._states = np.pad(self._states, ((0, more_slots), (0, more_places), (0, 0)))
            self._written = np.pad(self._written, (0, more_slots))


def episodic_rewards(distances: np.ndarray, mean_distance: float, settings: NGUSettings) -> np.ndarray:
    """Algorithm 1 of the paper: 1 / s, or 0 where s is above the maximum.

    s = sqrt(sum of epsilon / (max(d / mean - xi, 0) + epsilon)) + c, over the neighbours' squared distances d.
    """
    beyond_cluster = np.maximum(distances.astype(np.float64) / max(mean_distance, 1e-12) - settings.cluster_distance, 0)
    kernel = settings.kernel_epsilon / (beyond_cluster + settings.kernel_epsilon)
    similarity = np.sqrt(kernel.sum(1)) + settings.pseudo_count
    return np.where(similarity > settings.max_similarity, 0, 1 / similarity)
