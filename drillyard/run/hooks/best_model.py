"""Scores a behavior as it trains: which model is the best so far, and whether to stop."""

import logging
import math
from collections import deque
from collections.abc import Mapping, Sequence
from statistics import fmean, variance
from typing import Any

from drillyard.config.behavior import BehaviorSettings

log = logging.getLogger(__name__)

_LOOKS_PER_SUMMARY = 5
# Scores have changed if their mean falls by this many standard errors, and by this share of itself.
_CLEAR_FALL, _LEAST_FALL = 4.0, 0.02
_FEWEST_EPISODES = 3
_EPISODES_PER_AGENT = 3  # The first episodes to end are the short ones.


class Judge:
    """By periodic evaluation if the settings ask for it, else by Elo in self-play, else by the latest episodes."""

    def __init__(self, behavior: str, settings: BehaviorSettings) -> None:
        self._behavior, self._stopping = behavior, settings.early_stopping
        self.measure = "evaluation" if settings.evaluation else "Elo" if settings.self_play else "training reward"
        self._interval = (
            settings.evaluation.interval if settings.evaluation else max(settings.summary_freq // _LOOKS_PER_SUMMARY, 1)
        )
        self._scores: deque[float] = deque(maxlen=settings.score_window)
        self._looked_at = self._improved_at = 0
        self.best: float | None = None
        self._to_beat: float | None = None  # The score at the last improvement, so that small gains can add up.
        self.wants_stop = False
        self.agents = 0
        # After a resume, until the record is known to hold: the scores before it, and those since.
        self._before: list[float] = []
        self._since: list[float] = []

    def add_episodes(self, scores: Sequence[float]) -> None:
        self._scores.extend(scores)
        self._since += scores if self._before else ()

    def finds_game_changed(self, step: int, is_final: bool) -> bool:
        """Whether the resumed policy no longer scores what it did. The record is then of another game, and is void."""
        wanted = _FEWEST_EPISODES if is_final else max(len(self._before), _EPISODES_PER_AGENT * self.agents)
        if not self._before or len(self._since) < wanted:
            return False
        before, since, self._before, self._since = self._before, self._since, [], []
        error = math.sqrt(variance(before) / len(before) + variance(since) / len(since))
        if fmean(before) - fmean(since) <= max(_CLEAR_FALL * error, _LEAST_FALL * abs(fmean(before))):
            return False
        self.start_over(step)
        self._scores.extend(since)
        self._looked_at = step - self._interval
        return True

    def training_score(self, is_final: bool) -> float | None:
        """A few lucky episodes must not set a record, so it waits for a full window, or for the run's end."""
        is_ready = len(self._scores) == self._scores.maxlen or (is_final and self._scores and self.best is None)
        return fmean(self._scores) if is_ready else None

    def is_due(self, step: int, is_final: bool) -> bool:
        return step > self._looked_at and (is_final or step // self._interval > self._looked_at // self._interval)

    def review(self, step: int, score: float | None, may_stop: bool) -> bool:
        """Whether the present model is the best yet. Of two that tie, the later has trained longer."""
        self._looked_at = step
        if score is None:
            return False
        stopping = self._stopping
        if self._to_beat is None or score > self._to_beat + stopping.min_improvement:
            self._to_beat, self._improved_at = score, step
        self.best = score if self.best is None else max(self.best, score)
        reason = None
        if stopping.target_score is not None and score >= stopping.target_score:
            reason = f"its {self.measure}, {score:.3f}, has reached the target"
        elif stopping.patience is not None and step - self._improved_at >= stopping.patience:
            reason = f"its {self.measure} has not improved since step {self._improved_at}"
        if reason and may_stop:
            self.wants_stop = True
            log.info(f"{self._behavior} stops at step {step}: {reason}.")
        return score == self.best

    def start_over(self, step: int) -> None:
        """Scores from another lesson say nothing about this one."""
        self._scores.clear()
        self.best, self._to_beat, self._improved_at = None, None, step
        self._before, self._since = [], []

    def respect(self, state: Mapping[str, Any]) -> None:
        """Takes on the record of another state, if that is higher."""
        if state["measure"] == self.measure and (self.best is None or state["best"] > self.best):
            self.best = state["best"]

    def state_dict(self) -> dict[str, Any]:
        return {
            "measure": self.measure,
            "best": self.best,
            "to_beat": self._to_beat,
            "improved_at": self._improved_at,
            "scores": list(self._scores),
            "before": self._before,
        }

    def continue_from(self, step: int, state: Mapping[str, Any]) -> None:
        self._looked_at = self._improved_at = step
        if state.get("measure") == self.measure:
            self.best, self._improved_at = state["best"], state["improved_at"]
            self._to_beat = state.get("to_beat", self.best)
            self._scores.extend(state["scores"])
            if self.measure != "Elo" and len(before := state.get("before") or state["scores"]) >= _FEWEST_EPISODES:
                self._before = list(before)
