"""Where a run's time goes."""

import time
from collections import Counter, defaultdict
from statistics import median
from typing import Any

GAME, ACTING, LEARNING, OTHER = "game", "acting", "learning", "other"


class Stopwatch:
    """Each lap is charged to one activity, so the shares add up to the whole."""

    def __init__(self) -> None:
        self._started = self._lap_started = time.perf_counter()
        self.seconds: dict[str, float] = defaultdict(float)
        self._laps: Counter[str] = Counter()

    def elapsed(self) -> float:
        """Seconds, less the pauses."""
        return time.perf_counter() - self._started

    def skip(self) -> None:
        """The time since the last lap was a pause, and counts for nothing."""
        now = time.perf_counter()
        self._started += now - self._lap_started
        self._lap_started = now

    def lap(self, activity: str) -> None:
        now = time.perf_counter()
        self.seconds[activity] += now - self._lap_started
        self._laps[activity] += 1
        self._lap_started = now

    def to_tree(self) -> dict[str, Any]:
        """In the form of ML-Agents' timers.json."""
        children = {name: {"total": s, "count": self._laps[name], "self": s} for name, s in self.seconds.items()}
        total = self.elapsed()
        rest = total - sum(self.seconds.values())
        metadata = {"timer_format_version": "0.1.0"}
        return {"name": "root", "metadata": metadata, "total": total, "count": 1, "self": rest, "children": children}


class StepTimer:
    """The time that the game and acting take for each agent's step. It is a median, since the first steps are slow."""

    def __init__(self, stopwatch: Stopwatch) -> None:
        self.steps = 0
        self._stopwatch = stopwatch
        self._seconds = 0.0
        self._samples: list[float] = []

    @property
    def milliseconds(self) -> float:
        return 1000 * median(self._samples)

    def add(self, steps: int) -> None:
        """Those that have been made since the last call."""
        if steps:
            seconds = self._stopwatch.seconds[GAME] + self._stopwatch.seconds[ACTING]
            self._samples += [(seconds - self._seconds) / steps] * steps
            self.steps, self._seconds = self.steps + steps, seconds
