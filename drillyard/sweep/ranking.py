"""Compares trials: the numbers that sum up a curve, the ranking and its table, and which trials to prune.

Each point of a curve stands for the steps since the one before it.
"""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean, stdev
from typing import Any, NamedTuple

import numpy as np

from drillyard.report.groups import final_mean
from drillyard.report.topics import count, measure
from drillyard.sweep.plan import PruningSettings
from drillyard.sweep.trial import Curve, SeedRecord, Trial, Values

_STATUS_ORDER = ("finished", "unfinished", "pruned", "failed")
_LESSON_LEAD = 1e30  # What being further in the curriculum is worth. Finite, since quantiles interpolate.


class TrialScore(NamedTuple):
    """Higher is better. Scores of different lessons do not compare, so the lesson comes first."""

    lesson: float  # Counted back from the last, which is 0, since trials may have curricula of different lengths.
    score: float


def trial_score(trial: Trial, records: Collection[SeedRecord]) -> TrialScore:
    """The mean over the seeds."""
    return TrialScore(fmean(map(lesson, records)) - trial.lessons, fmean(score(in_last_lesson(run)) for run in records))


def lesson(record: SeedRecord) -> float:
    """The lessons passed. One that ended in the latest summary counts half, since that summary still has its scores."""
    return sum(1 if step < record.steps else 0.5 if step == record.steps else 0 for step in record.lesson_steps)


def lesson_start(record: SeedRecord) -> int:
    """The step at which the last lesson began that has a point of its own."""
    return max((step for step in record.lesson_steps if step < record.steps), default=0)


def in_last_lesson(record: SeedRecord) -> Curve:
    start = lesson_start(record)
    return [point for point in record.curve if point[0] > start]


def score(curve: Curve) -> float:
    """The mean over the last tenth of the steps, as in a report."""
    steps, values = np.transpose(curve)
    return final_mean(steps, values)


def efficiency(curve: Curve, horizon: int) -> float:
    """The mean over `horizon` steps. A run that stopped sooner keeps its score, so stopping early costs nothing."""
    steps, values = np.transpose(curve)
    return float((np.diff(steps, prepend=0) @ values + (horizon - steps[-1]) * score(curve)) / horizon)


def stability(curve: Curve, start: int = 0) -> float:
    """1 less the mean shortfall from the best value so far, as a share of the curve's range.

    It does not change when rewards are shifted or scaled, so it needs no score of a random policy to measure from.
    """
    steps, values = np.transpose(curve)
    shortfall = np.average(np.maximum.accumulate(values) - values, weights=np.diff(steps, prepend=start))
    return float(1 - shortfall / np.ptp(values)) if shortfall else 1.0


@dataclass(frozen=True)
class RankedTrial:
    """The measures are means over the seeds in `scores`, and None if there is none."""

    trial: str
    status: str
    values: Values
    error: str | None
    scores: dict[int, float] = field(default_factory=dict)
    score: float | None = None
    spread: float | None = None
    efficiency: float | None = None
    stability: float | None = None
    steps: float | None = None
    lesson: float | None = None
    last_lesson: int = 0
    lesson_start: float | None = None


def rank(trials: Collection[Trial]) -> list[RankedTrial]:
    """Ties are common where a task has a highest score. Then the trial that got there sooner wins."""
    horizon = max((run.steps for trial in trials for run in trial.seeds.values() if run.is_finished), default=0)

    def sort_key(row: RankedTrial) -> tuple[Any, ...]:
        outlasted = row.steps if row.status == "pruned" else 0  # Scores at different steps do not compare.
        lessons_left = row.last_lesson - (row.lesson or 0)
        numbers = [-(outlasted or 0), lessons_left, -(row.score or 0), row.lesson_start or 0, -(row.efficiency or 0)]
        return _STATUS_ORDER.index(row.status), row.score is None, *numbers, row.trial

    return sorted((_row(trial, trial.pruned_at or horizon) for trial in trials), key=sort_key)


def counted_records(trial: Trial) -> dict[int, SeedRecord]:
    if trial.pruned_at:
        return records_until(trial, trial.pruned_at)
    return {seed: run for seed, run in trial.seeds.items() if run.is_finished and trial.status != "failed"}


def _row(trial: Trial, horizon: int) -> RankedTrial:
    row = RankedTrial(trial.name, trial.status, trial.values, trial.error, last_lesson=trial.lessons)
    if not (records := counted_records(trial)):
        return row
    runs = records.values()
    scores = {seed: score(in_last_lesson(run)) for seed, run in records.items()}
    return replace(
        row,
        scores=scores,
        score=fmean(scores.values()),
        spread=stdev(scores.values()) if len(scores) > 1 else None,
        efficiency=fmean(efficiency(run.curve, horizon) for run in runs),
        stability=fmean(stability(in_last_lesson(run), lesson_start(run)) for run in runs),
        steps=trial.pruned_at or fmean(run.steps for run in runs),
        lesson=fmean(map(lesson, runs)),
        lesson_start=fmean(map(lesson_start, runs)),
    )


def table(rows: Sequence[RankedTrial]) -> list[list[str]]:
    """The headings, then a line for each trial."""
    paths = list(rows[0].values) if rows else []
    headings = ["Trial", "Status", "Lesson", "Score", "Spread", "Efficiency", "Stability", "Seeds", "Steps"]
    lines = [headings + [_short_name(path, paths) for path in paths]]
    for row in rows:
        measures = ["-" if number is None else measure(number) for number in (row.score, row.spread, row.efficiency)]
        steady = "-" if row.stability is None else f"{row.stability:.2f}"
        extent = [str(len(row.scores)), count(row.steps) if row.steps else "-"]
        passed = "-" if row.lesson is None else f"{row.lesson:.3g}/{row.last_lesson}"
        lines.append([row.trial, row.status, passed, *measures, steady, *extent, *map(_text, row.values.values())])
    return lines if any(row.last_lesson for row in rows) else [line[:2] + line[3:] for line in lines]


def describe_values(values: Values) -> str:
    return ", ".join(f"{_short_name(path, values)}: {_text(value)}" for path, value in values.items())


def _short_name(path: str, paths: Collection[str]) -> str:
    """The shortest end of the path that no other shares."""
    parts = path.split(".")
    ends = (".".join(parts[-length:]) for length in range(1, len(parts)))
    return next((end for end in ends if sum(f".{other}".endswith(f".{end}") for other in paths) == 1), path)


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.5g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def records_until(trial: Trial, step: int) -> dict[int, SeedRecord]:
    """The records of the seeds that reached this step. A run that finished sooner keeps its last score."""
    reached = {seed: run.until(step) for seed, run in trial.seeds.items() if run.is_finished or run.steps >= step}
    return {seed: run for seed, run in reached.items() if run.curve}


def score_at(trial: Trial, step: int) -> TrialScore | None:
    records = records_until(trial, step)
    return trial_score(trial, records.values()) if records else None


def is_poor(trial: Trial, step: int, trials: Iterable[Trial], settings: PruningSettings) -> bool:
    """Pruned trials count among the others, or the bar would rise until it stopped good ones. A tie goes on."""
    scores = [score_at(other, step) for other in trials if other is not trial and other.status != "failed"]
    own, others = score_at(trial, step), list(filter(None, scores))
    if own is None or len(others) < settings.min_trials:
        return False
    leads = [np.sign(other.lesson - own.lesson) * _LESSON_LEAD or other.score - own.score for other in others]
    return bool(np.quantile(leads, 1 - settings.keep) > 0)
