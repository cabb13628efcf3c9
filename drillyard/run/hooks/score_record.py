"""One behavior's best score so far, and whether it still holds after a resume."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from statistics import fmean, variance
from typing import Any

from drillyard.config.behavior import BehaviorSettings
from drillyard.metrics.score_curve import Scores

_LOOKS_PER_SUMMARY = 5
_EPISODES_PER_AGENT = 3  # The first episodes to end are the short ones.
_FEWEST_EPISODES = 3  # With fewer, their spread is unknown.
# The scores have fallen if their mean has by this many standard errors, and by this share of itself. A false alarm
# costs little, since the old model is kept.
_CLEAR_FALL, _LEAST_FALL = 2.0, 0.02
_LATEST_EPISODES = 20  # A window may span so many steps that its mean hides a collapse.
_MUCH_WORSE = 0.1  # Of the way from the lowest score to the best.
_MUCH_LOWER_ELO = 100  # It would lose nearly two games in three.
_LOOK_GROWTH, _FIRST_LOOK_STEPS = 1.25, 2000  # Early on, a policy changes too fast to wait for the interval.
_WINDOWS_TO_RECOVER = 5  # By then a resumed policy should once have scored what it did, if the game is the same.


class ScoreRecord:
    """By periodic evaluation if the settings ask for it, else by Elo in self-play, else by the latest episodes."""

    def __init__(self, settings: BehaviorSettings, step: int, agents: int) -> None:
        evaluation, self._stopping = settings.evaluation, settings.early_stopping
        self._by_training = not (evaluation or settings.is_scored_by_elo)
        self.measure = "evaluation" if evaluation else "Elo" if settings.is_scored_by_elo else "training reward"
        if settings.score_by == "success":
            self.measure = f"{'evaluation' if evaluation else 'training'} success"
        self.best: float | None = None
        self._interval = evaluation.interval if evaluation else max(settings.summary_freq // _LOOKS_PER_SUMMARY, 1)
        self._scores: deque[float] = deque(maxlen=settings.score_window)
        self._looked_at = self._improved_at = step
        self._to_beat: float | None = None  # The score at the last improvement, so that small gains can add up.
        self._agents = agents
        self._peak = -math.inf  # What the latest episodes were sure to average when the best was set.
        self._lowest = math.inf
        self._last_score: float | None = None
        # After a resume, until the record is known to hold: the scores before it, and those since.
        self._before: list[float] = []
        self._since: list[float] = []
        self._checked = 0

    def add_episodes(self, scores: Sequence[float]) -> None:
        self._scores.extend(scores)
        self._since += scores if self._before else ()

    def training_score(self, is_final: bool) -> float | None:
        """A few lucky episodes must not set a record, so it waits for a full window, or for the run's end."""
        is_ready = len(self._scores) == self._scores.maxlen or (is_final and self._scores and self.best is None)
        return fmean(self._scores) if is_ready else None

    def is_due(self, step: int, is_final: bool) -> bool:
        is_early = self._by_training and step >= max(_LOOK_GROWTH * self._looked_at, _FIRST_LOOK_STEPS)
        is_regular = step // self._interval > self._looked_at // self._interval
        return step > self._looked_at and (is_final or is_early or is_regular)

    @property
    def has_fallen(self) -> bool:
        """Whether the present policy is much worse than the best one."""
        if self.best is None:
            return False
        if self.measure == "Elo":
            return self._last_score is not None and self._last_score < self.best - _MUCH_LOWER_ELO
        if not self._by_training:
            return self._last_score is not None and self._is_far_below(Scores(1, self._last_score), self.best)
        return self._is_far_below(Scores.of(self._scores), self.best) or self._is_far_below(
            self._latest, max(self.best, self._peak)
        )

    @property
    def _latest(self) -> Scores:
        return Scores.of(list(self._scores)[-_LATEST_EPISODES:])

    def _is_far_below(self, scores: Scores, level: float) -> bool:
        span = max(level - self._lowest, _MUCH_WORSE * abs(level))
        return level - scores.mean > max(_CLEAR_FALL * scores.error, _MUCH_WORSE * span)

    def review(self, step: int, score: float | None) -> tuple[bool, str | None]:
        """Whether the present model is the best yet, and any reason to stop. Of two that tie, the later wins."""
        self._looked_at, stopping = step, self._stopping
        self._last_score = score
        if (seen := self._latest.mean if self._by_training and self._scores else score) is not None:
            self._lowest = min(self._lowest, seen)
        if score is None or (self._by_training and self._is_far_below(self._latest, score)):
            return False, None  # Or weights that have just collapsed would get the credit for earlier ones.
        if self._to_beat is None or score > self._to_beat + stopping.min_improvement:
            self._to_beat, self._improved_at = score, step
        self.best = score if self.best is None else max(self.best, score)
        if score == self.best and self._by_training:
            self._peak = self._latest.mean - self._latest.error
        reason = None
        if stopping.target_score is not None and score >= stopping.target_score:
            reason = f"its {self.measure}, {score:.3f}, has reached the target"
        elif stopping.patience is not None and step - self._improved_at >= stopping.patience:
            reason = f"its {self.measure} has not improved since step {self._improved_at}"
        return score == self.best, reason

    def finds_game_changed(self, step: int, is_final: bool) -> bool:
        """Whether the resumed policy no longer scores what it did. The record is then of another game, and is void.

        It looks at each further window of episodes, until one has scored as well as before.
        """
        before = self._before
        since = self._since
        window = max(len(self._before), _EPISODES_PER_AGENT * self._agents)
        if not before or len(since) < self._checked + (1 if is_final else window):
            return False
        latest, self._checked = since[-window:], len(since)
        if fmean(latest) >= fmean(before) - _LEAST_FALL * abs(fmean(before)):
            self._before, self._since = [], []
            return False
        is_measurable = min(len(before), len(since)) >= _FEWEST_EPISODES
        error = math.sqrt(variance(before) / len(before) + variance(since) / len(since)) if is_measurable else 0
        if fmean(before) - fmean(since) <= _CLEAR_FALL * error and len(since) < _WINDOWS_TO_RECOVER * window:
            return False
        self.start_over(step)
        self._scores.extend(since)
        self._looked_at = step - self._interval
        return True

    def start_over(self, step: int) -> None:
        """Scores from another lesson, or another game, say nothing about this one."""
        self._scores.clear()
        self.best = None
        self._to_beat = self._last_score = None
        self._peak, self._lowest = -math.inf, math.inf
        self._improved_at = step
        self._before, self._since = [], []

    def state_dict(self) -> dict[str, Any]:
        return {
            "measure": self.measure,
            "best": self.best,
            "to_beat": self._to_beat,
            "improved_at": self._improved_at,
            "scores": list(self._scores),
            "before": self._before,
            "range": [self._lowest, self._peak],
        }

    def load_state_dict(self, state: Mapping[str, Any], of_best_model: Mapping[str, Any]) -> None:
        if state.get("measure") == self.measure:
            self.best, self._improved_at = state["best"], state["improved_at"]
            self._to_beat = state.get("to_beat", self.best)
            self._lowest, self._peak = state.get("range", (math.inf, -math.inf))
            self._scores.extend(state["scores"])
            self._before = [] if self.measure == "Elo" else list(state.get("before") or state["scores"])
        if of_best_model.get("measure") == self.measure and (self.best is None or of_best_model["best"] > self.best):
            self.best = of_best_model["best"]
