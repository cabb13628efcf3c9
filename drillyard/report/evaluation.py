"""An evaluation in words and tables, for the console and as a page."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from drillyard.evaluation.intervals import describe_interval
from drillyard.evaluation.results import Evaluation, Split, Tape
from drillyard.evaluation.varying import describe
from drillyard.report.files import render, save_page

_MOST_ACTIONS_DRAWN = 8


class Section(NamedTuple):
    title: str
    rows: Sequence[Sequence[str]]  # Under a title, the first has the headings.
    notes: Sequence[str] = ()
    lines: str = ""  # For a config.


def sections(result: Evaluation) -> Iterator[Section]:
    yield Section("", list(_totals(result).items()))
    for behavior, own in result.steadiness.items():
        moves = enumerate(zip(own.jitter, own.largest_change, strict=True))
        rows = [[f"Continuous {index}", f"{mean:.3f}", f"{largest:.3f}", ""] for index, (mean, largest) in moves]
        rows += [[f"Branch {index}", "", "", f"{share:.3f}"] for index, share in enumerate(own.toggles)]
        if rows:
            headings = ["Action", "Mean change", "Largest change", "Toggles"]
            yield Section(f"How the actions of {behavior} change in a decision", [headings, *rows])
    if result.vary:
        yield _settings(result)
    if result.split_by:
        sides = ["Successes", "Failures"] if result.split_by == "success" else ["Above the mean", "Below it"]
        yield Section("How episodes end", _split_rows(["", *sides], result.endings))
        if result.statistics:
            yield Section("The game's statistics", _split_rows(["Statistic", *sides], result.statistics))
        yield _observations(result)


def write_page(result: Evaluation, path: Path, flags: Sequence[tuple[str, str]] = ()) -> None:
    """`flags` are rows that say what was asked for, since a page is read without its command."""
    parts = [Section("", flags)] * bool(flags) + list(sections(result))
    size = max((len(own.jitter) for own in result.steadiness.values()), default=0)
    worst = [(sum(tape.rewards), _charts(tape, size)) for tape in result.worst_episodes]
    save_page(path, render("evaluation.html", policy=result.policy, sections=parts, worst=worst), "--report")


def _totals(result: Evaluation) -> dict[str, str]:
    rows = {
        "Episodes": str(result.episodes),
        "Mean return": f"{result.mean:.3f} (95% interval {describe_interval(result.interval)})",
        "Deviation": f"{result.std:.3f}",
        "Episode length": f"{result.episode_length:.1f}",
    }
    if result.group_reward:
        rows["Group reward"] = f"{result.group_reward:.3f}, which the return includes"
    if result.success_rate is not None:
        rows["Success rate"] = f"{result.success_rate:.1%}"
    rows |= {outcome.capitalize(): f"{share:.1%}" for outcome, share in (result.outcomes or {}).items()}
    if len(result.teams) > 1:
        rows |= {team: f"{mean:.3f}" for team, mean in result.teams.items()}
    return rows


def _settings(result: Evaluation) -> Section:
    rows = [
        [*result.vary[0].parameters, "Success rate" if result.score_by == "success" else "Mean return", "Error", ""]
    ]
    for each in result.vary:
        values = [f"{value:g}" for value in each.parameters.values()]
        rows.append([*values, f"{each.mean:.3f}", f"{each.error:.3f}", "weak" * each.is_weak])
    weakest = min(result.vary, key=lambda setting: setting.mean)
    if result.sampler:
        note = f"It is weakest at {describe(weakest.parameters)}. To train it where it is weak, add to its config:"
    else:
        note = "No setting is clearly weaker than the best. A parameter that the game does not read looks the same."
    return Section("Over the parameters", rows, [note], (result.sampler or "").rstrip())


def _split_rows(headings: list[str], splits: Sequence[Split]) -> list[list[str]]:
    def text(value: float | None) -> str:
        return "none" if value is None else f"{value:.4g}"

    return [headings, *([each.name, text(each.successes), text(each.failures)] for each in splits)]


def _observations(result: Evaluation) -> Section:
    rows = [["Sensor", "Part", "Loss", "Error", ""]]
    for each in result.observations:
        part = f"{each.unit} {each.index}" + f" to {each.index + each.count - 1}" * (each.count > 1)
        rows.append(
            [each.sensor, part, f"{each.loss:.3f}", f"{each.error:.3f}", "" if each.is_clear else "within chance"]
        )
    return Section("What the score loses when an observation is shuffled", rows)


def _charts(tape: Tape, continuous_size: int) -> list[tuple[str, str, list[tuple[str, str]]]]:
    """Each chart's title, SVG, and the names and colors of its lines."""
    from drillyard.report.charts import COLORS, blank_chart, chart_style, to_svg  # Matplotlib takes a second to load.

    continuous, choices = np.split(np.array(tape.actions).T, [continuous_size])
    charts = []
    for title, lines, name in (
        ("Return so far", [np.cumsum(tape.rewards)], ""),
        ("Continuous actions", continuous[:_MOST_ACTIONS_DRAWN], "Action"),
        ("Choices", choices[:_MOST_ACTIONS_DRAWN], "Branch"),
    ):
        if len(lines):
            with chart_style():
                figure, axes = blank_chart(is_large=False)
                for line, color in zip(lines, COLORS, strict=False):
                    axes.plot(line, color=color, marker="o" * (len(line) == 1), drawstyle="steps-post")
                axes.set_xlabel("decision")
                legend = [(f"{name} {index}", COLORS[index]) for index in range(len(lines)) if name]
                charts.append((title, to_svg(figure), legend))
    return charts
