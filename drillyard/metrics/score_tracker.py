"""One behavior's record of scores. The best model, the verdict and the stop all read it, and nothing else."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from itertools import groupby
from statistics import fmean
from typing import Any, NamedTuple

from drillyard.acting.collector import Progress
from drillyard.acting.episodes import Episode
from drillyard.config.behavior import BehaviorSettings
from drillyard.metrics.ratings import Ratings
from drillyard.metrics.score_curve import FEWEST_EPISODES, Measure, Period, ScoreCurve
from drillyard.metrics.scores import CLEAR, LIKELY, Comparison, Scores

RECENT_EPISODES = 100
_LOOKS_PER_SUMMARY = 5
_LOOK_GROWTH, _FIRST_LOOK_STEPS = 1.25, 2000  # Early on, a policy changes too fast to wait for the interval.
_TAILS = (10, 40, 160, 640)  # Latest episodes. A short stretch shows a collapse soon, and a long one a small fall.
_LEAST_FALL = 0.05  # Of the best score, or of its gain if that is less.
_KEPT_SHARE = 0.6  # Of the gain in an earlier lesson or run, for that to count here.
_LEAST_CHANGE = 0.02  # Of the score, for a resumed game to count as another.


class Candidate(NamedTuple):
    """A model that may be the best, with the episodes that speak for it."""

    step: int
    period: Period
    model: Any = None  # Until it has been saved.


class Gain(NamedTuple):
    start: Period
    now: Period
    measure: Measure


class ScoreTracker:
    def __init__(self, settings: BehaviorSettings, step: int = 0) -> None:
        self.settings = settings
        self.rewards: deque[float] = deque(maxlen=max(RECENT_EPISODES, settings.score_window))
        self.successes: deque[float] = deque(maxlen=self.rewards.maxlen)
        self.earlier: Gain | None = None  # In an earlier lesson, or in the run that this one starts from.
        self.knows_start = True  # False while it is unknown how the weights that began this task scored untrained.
        self.has_won_before = False  # An episode of an earlier lesson totalled more than 0.
        self.is_blind = False  # The checks of the scene have found that it can only search.
        self._beginnings: dict[Any, deque[tuple[int, int]]] = defaultdict(deque)  # A team's times, with their steps.
        self._begin(step)

    def _begin(self, step: int) -> None:
        self_play = self.settings.self_play if self.settings.is_scored_by_elo else None
        ratings = Ratings(self_play.initial_elo) if self_play else None
        self.curve = ScoreCurve(step, self.settings.score_by, ratings)
        self.best: Candidate | None = None
        self.stop_reason: str | None = None  # By the settings' `early_stopping`.
        self._candidate: Candidate | None = None
        self._evaluated = Period()
        self._looked_at = self._improved_at = step
        self._to_beat: float | None = None  # The score at the last improvement, so that small gains can add up.
        self._resumed_at: int | None = None  # Until the game is known to be the one that was saved.

    def _inherit(self, step: int) -> None:
        """Ratings of two tasks have no common scale, so self-play inherits nothing."""
        self.earlier = None if self.curve.ratings else self.gain or self.earlier
        self.knows_start = self.earlier is not None
        self._begin(step)

    @property
    def measure(self) -> str:
        """What the best model is chosen by, in words."""
        if self.settings.evaluation:
            return "evaluation success" if self.settings.score_by == "success" else "evaluation"
        return "Elo" if self.curve.ratings else f"training {self.settings.score_by}"

    @property
    def mean_reward(self) -> float | None:
        return _mean_of_last(self.rewards, RECENT_EPISODES)

    @property
    def success_rate(self) -> float | None:
        return _mean_of_last(self.successes, RECENT_EPISODES)

    def add(self, progress: Progress, step: int) -> list[tuple[int, list[Episode]]]:
        """Returns the episodes that count for the present task, by the step at which they began."""
        beginnings, counted = self._beginnings[progress.worker, progress.team], []
        if progress.has_begun or not beginnings:
            beginnings.append((progress.time, step))
        for time, together in groupby(progress.scored, lambda episode: episode.began):
            while len(beginnings) > 1 and beginnings[1][0] <= time:
                beginnings.popleft()
            episodes = list(together)
            self.rewards.extend(each.total for each in episodes)
            self.successes.extend(each.success for each in episodes if not math.isnan(each.success))
            if (began := beginnings[0][1]) >= self.curve.origin:
                self.curve.add(Period.of(episodes, began))
                counted.append((began, episodes))
        if progress.successes:
            self.successes.extend(progress.successes)
            at = self.curve.end if self.curve.whole.reward.episodes else step
            self.curve.add(Period(at, at, success=Scores.of(progress.successes), pairs=len(progress.successes)))
        return counted

    def begin_task(self, step: int) -> None:
        """For another lesson or game, about which the scores so far say nothing. What it has gained is remembered."""
        self.has_won_before |= max(self.rewards, default=0) > 0
        self._inherit(step)

    def begin_run(self) -> None:
        """For a run that starts from the one whose state has been loaded."""
        self._inherit(0)
        self.has_won_before = False
        self.rewards.clear()
        self.successes.clear()

    def revise(self, settings: BehaviorSettings, step: int) -> None:
        before, self.settings = self.settings, settings
        if before.is_scored_by_elo != settings.is_scored_by_elo:
            self._begin(step)

    def is_due(self, step: int) -> bool:
        interval, since = max(self.settings.summary_freq // _LOOKS_PER_SUMMARY, 1), self._looked_at
        return step >= max(_LOOK_GROWTH * since, _FIRST_LOOK_STEPS) or step // interval > since // interval

    def look(self, step: int, copy_model: Callable[[], Any]) -> None:
        """Takes the present model as a candidate, and judges the last one by the episodes just before and after it."""
        if self.settings.evaluation:
            self._looked_at = step
            return
        window, candidate = self.settings.score_window, self._candidate
        if candidate and (after := self.curve.after(candidate.step)).episodes >= max(window // 5, 1):
            before = self.curve.last(window, candidate.period.first, candidate.step)
            self._consider(candidate._replace(period=before.join(after)), before, after)
            self._candidate = None
        if self._candidate is None:
            self._candidate = Candidate(step, Period(self._looked_at, step), copy_model())
        self._looked_at = step
        if self.curve.whole.episodes >= window:
            recent = self.successes if self.settings.score_by == "success" else self.rewards
            self._follow(step, self.curve.ratings.at(step) if self.curve.ratings else _mean_of_last(recent, window))

    def finish(self, step: int, copy_model: Callable[[], Any]) -> None:
        """Judges the last model by the latest episodes, unless the scores trail the run too far."""
        window = self.curve.last(self.settings.score_window)
        is_judged = self.best is None or 2 * window.last - window.first >= step
        if window.episodes and is_judged and not self.settings.evaluation:
            self._consider(Candidate(step, window, copy_model()), window, self.curve.last(1))

    def add_evaluation(self, step: int, period: Period, model: Any) -> None:
        self._evaluated = period = period._replace(first=step, last=step)
        self._consider(Candidate(step, period, model), period, period)
        self._follow(step, self.score_of(period))

    def score_of(self, period: Period) -> float:
        return self.curve.value(period, "rating" if self.measure == "Elo" else self.settings.score_by)

    def take_new_best(self) -> Candidate | None:
        """The best model, if it has not been handed out before."""
        if (best := self.best) is None or best.model is None:
            return None
        self.best = best._replace(model=None)
        return best

    @property
    def gain(self) -> Gain | None:
        """What shows that it plays better now than it did untrained, if anything does."""
        curve, latest = self.curve, self.curve.latest
        if (earlier := self.earlier) and curve.ratings:
            return earlier
        if earlier and latest.episodes >= FEWEST_EPISODES:
            least = _KEPT_SHARE * earlier.now.compare(earlier.start, earlier.measure).gain
            if latest.compare(earlier.start, earlier.measure).exceeds(LIKELY, least):
                return earlier._replace(now=latest)
        beaten = curve.start_beaten_by(latest)
        return Gain(beaten[0], latest, beaten[1]) if beaten else None

    @property
    def has_learned(self) -> bool:
        """Whether the model that is delivered is better than an untrained one."""
        return bool(self.gain or (self.best and self.fall and self.curve.start_beaten_by(self.best.period)))

    @property
    def fall(self) -> Period | None:
        """The latest episodes, if the best model is better than they are beyond doubt. It is then the one delivered."""
        if (best := self.best) is None or self.settings.imitate:  # Playing as the person did may well score less.
            return None
        tails = [self._evaluated] if self.settings.evaluation else list(map(self.curve.last, _TAILS))
        for index, tail in enumerate(tails):
            lead, measure = self._compare(best.period, tail), self.measure_of(best.period, tail)
            if tail.first > best.step and lead.exceeds(CLEAR, _LEAST_FALL * self.scale_of(best.period, tail)):
                recoveries = (self._compare(later, tail, measure) for later in tails[:index])
                return None if any(each.exceeds(LIKELY, lead.gain / 2) for each in recoveries) else tail
        return None

    def scale_of(self, best: Period, now: Period) -> float:
        """What a fall is measured against: the best score, or its gain over the start if that is less."""
        measure = self.measure_of(best, now)
        level = self.curve.value(best, measure)
        return min([abs(level), *(abs(level - self.curve.value(each, measure)) for each in self.curve.starts[:1])])

    def finds_game_changed(self, step: int, updated_at: int) -> bool:
        """Whether the resumed policy no longer scores what it did. A new task then begins, with no best model.

        Only the first episodes and those before the first update can tell, since a later fall may be the policy's own.
        """
        if self._resumed_at is None or self.curve.end <= self._resumed_at:
            return False
        before, since = self.curve.last(RECENT_EPISODES, until=self._resumed_at), self.curve.after(self._resumed_at)
        if updated_at > self._resumed_at + 1 and since.episodes >= FEWEST_EPISODES:
            self._resumed_at = None
        if not before.compare(since, self.settings.score_by).exceeds(CLEAR, _LEAST_CHANGE * abs(self.score_of(before))):
            return False
        self.begin_task(step)
        return True

    def state_dict(self) -> dict[str, Any]:
        curve, best, earlier = self.curve, self.best, self.earlier
        return {
            "measure": self.measure,
            "recent": [list(self.rewards), list(self.successes)],
            "origin": curve.origin,
            "periods": [each.to_list() for each in curve.periods],
            "starts": [each.to_list() for each in curve.starts],
            "ratings": curve.ratings.state_dict() if curve.ratings else None,
            "knows_start": self.knows_start,
            "has_won_before": self.has_won_before,
            "earlier": earlier and [earlier.start.to_list(), earlier.now.to_list(), earlier.measure],
            "best": best and [best.step, best.period.to_list()],
            "evaluated": self._evaluated.to_list(),
            "improved": [self._to_beat, self._improved_at],
        }

    def load_state_dict(self, state: Mapping[str, Any] | None, step: int) -> None:
        """For a run that goes on from `step`. None is for weights that came with no record."""
        self.knows_start = bool(state and state["knows_start"])
        self._begin(step)
        if not state or bool(state["ratings"]) != bool(self.curve.ratings):
            return
        self.has_won_before = state["has_won_before"]
        self.rewards.extend(state["recent"][0])
        self.successes.extend(state["recent"][1])
        curve = self.curve = ScoreCurve(state["origin"], self.settings.score_by, self.curve.ratings)
        for each in state["periods"]:
            curve.add(Period.from_list(each))
        curve.starts = list(map(Period.from_list, state["starts"])) or curve.starts
        if curve.ratings:
            curve.ratings.load_state_dict(state["ratings"])
        elif curve.periods:
            self._resumed_at = step - 1
        if earlier := state["earlier"]:
            self.earlier = Gain(Period.from_list(earlier[0]), Period.from_list(earlier[1]), earlier[2])
        if state["measure"] == self.measure:
            self._evaluated, (self._to_beat, self._improved_at) = (
                Period.from_list(state["evaluated"]),
                state["improved"],
            )

    def restore_best(self, state: Mapping[str, Any] | None, step: int) -> None:
        """The best model on disk may be younger than the checkpoint of `step`, and must not give way to a worse one."""
        if state and state["best"] and (state["measure"], state["origin"]) == (self.measure, self.curve.origin):
            self.best = Candidate(min(state["best"][0], step), Period.from_list(state["best"][1]))

    def set_start(self, at_random: Period, trained: Period) -> None:
        """From trials in this task. Random play stands in for the untrained policy."""
        measure = self.settings.score_by if self.settings.score_by == "success" else trained.telling_measure(at_random)
        self.knows_start = True
        self.earlier = Gain(at_random, trained, measure) if trained.compare(at_random, measure).exceeds(CLEAR) else None

    def measure_of(self, new: Period, old: Period) -> Measure:
        return self.settings.score_by if self.settings.evaluation else self.curve.measure_of(new, old)

    def _compare(self, new: Period, old: Period, measure: Measure | None = None) -> Comparison:
        measure = measure or self.measure_of(new, old)
        return new.compare(old, measure) if self.settings.evaluation else self.curve.compare(new, old, measure)

    def _consider(self, candidate: Candidate, before: Period, after: Period) -> None:
        """Weights that have just collapsed get no credit for earlier episodes. Of two that tie, the later wins."""
        is_better = self.best is None or self._compare(candidate.period, self.best.period).gain >= 0
        if is_better and (self.best is None or not self._compare(before, after).exceeds(LIKELY)):
            self.best = candidate

    def _follow(self, step: int, score: float | None) -> None:
        stopping, self.stop_reason = self.settings.early_stopping, None
        if score is None:
            return
        if self._to_beat is None or score > self._to_beat + stopping.min_improvement:
            self._to_beat, self._improved_at = score, step
        if stopping.target_score is not None and score >= stopping.target_score:
            self.stop_reason = f"its {self.measure}, {score:.3f}, has reached the target"
        elif stopping.patience is not None and step - self._improved_at >= stopping.patience:
            self.stop_reason = f"its {self.measure} has not improved since step {self._improved_at}"


def _mean_of_last(values: Iterable[float], count: int) -> float | None:
    return fmean(last) if (last := list(values)[-count:]) else None
