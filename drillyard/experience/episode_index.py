"""Finds a later record of an episode in one look-up, where following links would take one for each step."""

from array import array
from collections import defaultdict

import numpy as np

from drillyard.experience.table import Table


class EpisodeIndex:
    """Each episode's slots, in order. A ring drops its oldest rows first, so all that follow a live row are live."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._paths: dict[int, array[int]] = defaultdict(lambda: array("q"))
        self._added = 0

    def add(self, slots: np.ndarray, carried: int) -> None:
        """Takes what `Table.add` returned. A carried row is its episode's latest again, perhaps in a new slot."""
        episodes = self._table.columns["episode"][slots].tolist()
        for episode in episodes[:carried]:
            del self._paths[episode][-1:]
        for episode, slot in zip(episodes, slots.tolist(), strict=True):
            self._paths[episode].append(slot)
        self._added += len(slots)
        if self._added >= self._table.capacity:
            self._drop_overwritten()

    def later(self, rows: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """For each transition, a record from its next one, at share 0, to its episode's latest, at share 1."""
        columns = self._table.columns
        paths = [self._paths[episode] for episode in columns["episode"][rows].tolist()]
        latest = np.fromiter((path[-1] for path in paths), np.int64, len(paths))
        left = columns["step"][latest] - columns["step"][rows] - 1
        from_the_end = (np.rint(shares * left).astype(np.int64) - left - 1).tolist()
        return np.fromiter((path[place] for path, place in zip(paths, from_the_end, strict=True)), np.int64, len(paths))

    def _drop_overwritten(self) -> None:
        self._added, owners = 0, self._table.columns["episode"]
        for episode, path in list(self._paths.items()):
            del path[: -self._table.capacity]
            if owners[path[-1]] != episode:
                del self._paths[episode]
