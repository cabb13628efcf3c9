"""Hindsight experience replay (Andrychowicz et al. 2017, arXiv:1707.01495).

The buffer is never changed. Each sample's records are copied to a small table of their own and relabelled there, so
n-step returns, sequences and every reward signal read them as they read any others.
"""

import numpy as np

from drillyard.config.hindsight import GoalMix
from drillyard.demos.demo_sources import load_demonstrations
from drillyard.experience.chunk import Chunk, Columns
from drillyard.experience.episode_index import EpisodeIndex
from drillyard.experience.links import follow
from drillyard.experience.replay import Replay
from drillyard.trainers.goals import Goals

REAL, FUTURE, DESIRED, ACHIEVED, PURSUED = range(5)  # In the order of GoalMix.weights.
_WARM_UP = GoalMix(future=1)


class GoalSources:
    """Draws goals for the steps of one buffer, from that buffer."""

    def __init__(self, goals: Goals, replay: Replay, rng: np.random.Generator) -> None:
        self._goals, self.replay, self._rng = goals, replay, rng
        self.episodes = EpisodeIndex(replay.table)

    def draw(self, rows: np.ndarray, mix: GoalMix) -> np.ndarray:
        names, columns, bounds = self._goals, self.replay.table.columns, np.cumsum(mix.weights)
        sources = np.searchsorted(bounds, self._rng.random(len(rows)) * bounds[-1], side="right")
        goals = columns[names.pursued][rows]
        future = np.flatnonzero(sources == FUTURE)
        goals[future] = columns[names.achieved][self.episodes.later(rows[future], self._rng.random(len(future)))]
        for source, name in ((DESIRED, names.desired), (ACHIEVED, names.achieved), (PURSUED, names.pursued)):
            if len(chosen := np.flatnonzero(sources == source)):
                anywhere = self.replay.draw_transitions(len(chosen))
                goals[chosen] = columns[name][columns["next"][anywhere] if source == ACHIEVED else anywhere]
        return goals


class Hindsight:
    def __init__(self, goals: Goals, replay: Replay, span: int, rng: np.random.Generator) -> None:
        """`span` is how many records a sample reads from its start on."""
        self.goals, self._span, self._rng = goals, span, rng
        self._own = GoalSources(goals, replay, rng)
        self._shown = self._load(shown.demo_path) if (shown := goals.settings.demonstrations) else None

    def stored(self, slots: np.ndarray, carried: int) -> None:
        self._own.episodes.add(slots, carried)

    def demonstrated(self, starts: int) -> int:
        """How many of a batch's starts come from demonstrations."""
        shown = self.goals.settings.demonstrations
        return min(max(round(shown.share * starts), 1), starts - 1) if shown else 0

    def relabel(self, starts: np.ndarray, demonstrated: int, step: int) -> tuple[Columns, np.ndarray]:
        """New columns, and the rows in them at which these samples start, followed by the demonstrated ones."""
        settings = self.goals.settings
        parts = [self._copy(self._own, starts, _WARM_UP if step < settings.warm_up_steps else settings.mode)]
        if self._shown and settings.demonstrations and demonstrated:
            drawn, _ = self._shown.replay.draw(demonstrated, 0)
            parts.append(self._copy(self._shown, drawn, settings.demonstrations.mode))
        columns = parts[0] if len(parts) == 1 else {n: np.concatenate([p[n] for p in parts]) for n in parts[0]}
        rows = np.arange(len(columns["next"]))
        columns["next"] = np.where(columns["next"], rows + 1, -1)
        self.goals.rescore(columns, columns.pop("original goal"))
        return columns, rows[:: self._span]

    def _copy(self, sources: GoalSources, starts: np.ndarray, mix: GoalMix) -> Columns:
        """`span` rows for each start, all with one goal. `next` only says whether the following row is the next."""
        stored = sources.replay.table.columns
        windows = follow(stored["next"], starts, self._span + 1)
        windows[:, -1] = -1
        rows = np.where(windows >= 0, windows, starts[:, None])[:, :-1].ravel()
        columns = {name: column.take(rows, 0) for name, column in stored.items()}
        columns["next"] = (windows[:, 1:] >= 0).ravel()
        columns["original goal"] = columns[self.goals.desired]
        columns[self.goals.pursued] = sources.draw(starts, mix).repeat(self._span, 0)
        return columns

    def _load(self, demo_path: str) -> GoalSources:
        columns = load_demonstrations(demo_path).fitted_to(self.goals.spec, "the behavior").columns
        own, count = self._own.replay, len(columns["next"])
        replay = Replay(own.table.layout, count, own.stride, self._rng, own.burn_in)
        missing = {"masks": np.ones((1, 1), bool), self.goals.desired: columns[self.goals.pursued]}
        missing["is_win"] = columns["reward"] > 0
        sources = GoalSources(self.goals, replay, self._rng)
        sources.episodes.add(replay.add(Chunk(0, missing | columns, 0, np.zeros(0, np.int64))), 0)
        return sources
