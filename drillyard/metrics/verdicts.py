"""What a behavior's scores say of its run: a verdict, and whether more training is of use."""

from statistics import fmean
from typing import Literal, NamedTuple

from drillyard.config.behavior import BehaviorSettings
from drillyard.metrics.score_curve import FEWEST_EPISODES, Measure, Period
from drillyard.metrics.score_tracker import Gain, ScoreTracker
from drillyard.metrics.scores import CLEAR, LIKELY

# Since the start, the resume or the lesson. A policy can rest on a poor score for a long time before it moves on.
FEWEST_STEPS_TO_STOP = {"replay": 250_000, "on-policy": 750_000, "rivals": 3_000_000}
STEPS_TO_TELL, _EPISODES_TO_TELL = 5000, 60  # That it has not learned.
_MANY_EPISODES = 500  # A gain that is then no more than likely is most often chance.
_SUCCEEDING, _RARELY = 0.9, 0.1
_LARGE_FALL = 0.25  # Of the best score or its gain. After a smaller one it has still learned.
_NAMES = {"reward": "reward", "success": "success", "length": "episode length", "rating": "Elo"}


class Verdict(NamedTuple):
    code: Literal["too_early", "not_learning", "improving", "learned", "fell", "stuck"]
    sentence: str


class LessonStage(NamedTuple):
    is_later: bool = False  # It has passed a lesson.
    is_last: bool = True
    has_threshold: bool = False  # The present lesson ends on a score, and not with time.


def verdict_of(scores: ScoreTracker, lesson: LessonStage) -> Verdict:
    """Each sentence gives the very figures that were compared."""
    curve, settings = scores.curve, scores.settings
    if settings.score_by == "success" and scores.rewards and not scores.successes:
        return Verdict("not_learning", f"The game sends no statistic '{settings.success_statistic or 'Success'}'.")
    if (best := scores.best) and (now := scores.fall):
        measure = scores.measure_of(best.period, now)
        then, latest = curve.value(best.period, measure), curve.value(now, measure)
        if abs(then - latest) > _LARGE_FALL * scores.scale_of(best.period, now):
            figures = f"{_NAMES[measure]} {then:.4g} at step {best.step:,}, and {latest:.4g} now"
            return Verdict("fell", f"It has fallen, so its earlier model is delivered: {figures}.")
    if (gain := scores.gain) is None:
        return _without_gain(scores, lesson)
    figures = _figures(scores, *gain)
    if scores.is_blind and (scores.success_rate or 0) < _SUCCEEDING:
        return Verdict("not_learning", f"Not learning the task, only a blind search: {figures}.")
    if curve.is_rising_now:
        return Verdict("improving", f"Still improving: {figures}.")
    if lesson.is_later and scores.has_won_before and max(list(scores.rewards)[-gain.now.episodes :], default=1) <= 0:
        return Verdict("stuck", f"Stuck in this lesson, in which no episode is won: {figures}.")
    if lesson.has_threshold:
        is_stuck = curve.is_flat and curve.end - curve.origin >= STEPS_TO_TELL
        stuck = Verdict("stuck", f"Stuck short of this lesson's threshold: {figures}.")
        return stuck if is_stuck else Verdict("improving", f"Better, and working on its lesson: {figures}.")
    if _rarely_succeeds(scores, gain):
        return Verdict("not_learning", f"It succeeds in under one episode of ten: {figures}.")
    return Verdict("learned", f"Learned{', and now flat' * curve.is_flat}: {figures}.")


def steps_before_a_stop(settings: BehaviorSettings) -> int:
    if settings.self_play and settings.self_play.tricks:  # It goes on closing gaps that no snapshot of its own finds.
        return FEWEST_STEPS_TO_STOP["rivals"]
    return FEWEST_STEPS_TO_STOP["replay" if settings.replay else "on-policy"]


def is_on_plateau(scores: ScoreTracker, lesson: LessonStage) -> bool:
    """Whether it has learned all that it will."""
    if not (lesson.is_last and scores.curve.is_flat):
        return False
    return scores.has_learned and verdict_of(scores, lesson).code in ("learned", "fell")


def _without_gain(scores: ScoreTracker, lesson: LessonStage) -> Verdict:
    curve, latest = scores.curve, scores.curve.latest
    starts = [each for each in curve.starts if each.last < latest.first]
    if not starts or latest.episodes < FEWEST_EPISODES:
        return Verdict("too_early", f"Too early to tell: {curve.whole.episodes:,} episodes have been scored.")
    errors = LIKELY if curve.whole.episodes < _MANY_EPISODES else (LIKELY + CLEAR) / 2
    likely = curve.start_beaten_by(latest, errors)
    start, measure = likely or (starts[-1], curve.measure_of(latest, starts[-1]))
    figures = _figures(scores, start, latest, measure, "at the lesson's start" if lesson.is_later else "at the start")
    if curve.compare(start, latest, measure).exceeds(CLEAR):
        return Verdict("fell", f"Worse than it began: {figures}.")
    if (
        likely
        or not scores.knows_start
        or curve.end - curve.origin < STEPS_TO_TELL
        or curve.whole.episodes < _EPISODES_TO_TELL
    ):
        return Verdict("too_early", f"Too early to tell: {figures}.")
    if lesson.has_threshold or (lesson.is_later and (scores.earlier or scores.has_won_before)):
        return Verdict("stuck", f"Stuck in this lesson: {figures}.")
    gain, error = curve.compare(latest, start, measure)
    noise = f", which chance explains (± {float(f'{errors * error:.2g}'):g})" if gain > 0 else ""
    return Verdict("not_learning", f"No better than at the start: {figures}{noise}.")


def _rarely_succeeds(scores: ScoreTracker, gain: Gain) -> bool:
    """By the game's own word if it gives one, and else by the share of episodes that beat the start's mean."""
    if scores.curve.ratings:
        return False
    if gain.now.success.episodes:
        return gain.now.success.mean < _RARELY
    rewards = list(scores.rewards)[-gain.now.episodes :]
    return gain.measure == "reward" and fmean(reward > gain.start.reward.mean for reward in rewards) < _RARELY


def _figures(scores: ScoreTracker, start: Period, now: Period, measure: Measure, when: str = "at the start") -> str:
    then, latest = scores.curve.value(start, measure), scores.curve.value(now, measure)
    figures = f"{_NAMES[measure]} {then:.4g} {when}, and {latest:.4g} now"
    return figures + (f"; success {now.success.mean:.3g}" if now.success.episodes and measure != "success" else "")
