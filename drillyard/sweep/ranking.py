"""The trials in order of merit, and their table."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any

from drillyard.report.numbers import count, measure
from drillyard.sweep import metrics
from drillyard.sweep.pruning import records_until
from drillyard.sweep.trial import SeedRecord, Trial, Values

_STATUS_ORDER = ("finished", "unfinished", "pruned", "failed")


@dataclass(frozen=True)
class Row:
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


def rank(trials: Collection[Trial]) -> list[Row]:
    """Ties are common where a task has a highest score. Then the trial that got there sooner wins."""
    horizon = max((run.steps for trial in trials for run in trial.seeds.values() if run.is_finished), default=0)

    def merit(row: Row) -> tuple[Any, ...]:
        outlasted = row.steps if row.status == "pruned" else 0  # Scores at different steps do not compare.
        lessons_left = row.last_lesson - (row.lesson or 0)
        numbers = [-(outlasted or 0), lessons_left, -(row.score or 0), row.lesson_start or 0, -(row.efficiency or 0)]
        return _STATUS_ORDER.index(row.status), row.score is None, *numbers, row.trial

    return sorted((_row(trial, trial.pruned_at or horizon) for trial in trials), key=merit)


def counted_records(trial: Trial) -> dict[int, SeedRecord]:
    if trial.pruned_at:
        return records_until(trial, trial.pruned_at)
    return {seed: run for seed, run in trial.seeds.items() if run.is_finished and trial.status != "failed"}


def _row(trial: Trial, horizon: int) -> Row:
    if not (records := counted_records(trial)):
        return Row(trial.name, trial.status, trial.values, trial.error, last_lesson=trial.lessons)
    runs = records.values()
    scores = {seed: metrics.score(metrics.in_last_lesson(run)) for seed, run in records.items()}
    return Row(
        trial.name,
        trial.status,
        trial.values,
        trial.error,
        scores,
        score=fmean(scores.values()),
        spread=stdev(scores.values()) if len(scores) > 1 else None,
        efficiency=fmean(metrics.efficiency(run.curve, horizon) for run in runs),
        stability=fmean(metrics.stability(metrics.in_last_lesson(run), metrics.lesson_start(run)) for run in runs),
        steps=trial.pruned_at or fmean(run.steps for run in runs),
        lesson=fmean(map(metrics.lesson, runs)),
        last_lesson=trial.lessons,
        lesson_start=fmean(map(metrics.lesson_start, runs)),
    )


def table(rows: Sequence[Row]) -> list[list[str]]:
    """The headings, then a line for each trial."""
    paths = list(rows[0].values) if rows else []
    headings = ["Trial", "Status", "Lesson", "Score", "Spread", "Efficiency", "Stability", "Seeds", "Steps"]
    lines = [headings + [_short_name(path, paths) for path in paths]]
    for row in rows:
        measures = ["-" if number is None else measure(number) for number in (row.score, row.spread, row.efficiency)]
        stability = "-" if row.stability is None else f"{row.stability:.2f}"
        extent = [str(len(row.scores)), count(row.steps) if row.steps else "-"]
        lesson = "-" if row.lesson is None else f"{row.lesson:.3g}/{row.last_lesson}"
        lines.append([row.trial, row.status, lesson, *measures, stability, *extent, *map(_text, row.values.values())])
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
