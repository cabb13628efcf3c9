"""What each agent has seen in its current episode, and how new a state is beside that."""

from collections.abc import Sequence

import numpy as np

from drillyard.config.signals import NGUSettings


class EpisodicMemory:
    """One array for all agents, [agents, states, features], which grows as it must. Each agent's part is a ring."""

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
        slots = np.array(
            [self._slots[each] if each in self._slots else self._open(each) for each in episodes], np.int64
        )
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

    def _open(self, episode: int) -> int:
        slot = self._slots[episode] = self._free.pop() if self._free else len(self._slots)
        self._grow(slot + 1, self._states.shape[1])
        self._written[slot] = 0
        return slot

    def _grow(self, slots: int, places: int) -> None:
        old_slots, old_places, _ = self._states.shape
        more_slots = max(slots, 2 * old_slots) - old_slots if slots > old_slots else 0
        more_places = (
            min(max(places, 2 * old_places), self._settings.memory_capacity) - old_places if places > old_places else 0
        )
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
