"""Groups the runs that repeat one experiment, and sums each group up in a few numbers."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import takewhile
from typing import Any

import numpy as np

from drillyard.report.events import Series
from drillyard.report.runs import RunLogs
from drillyard.report.settings import are_repeats
from drillyard.report.topics import ELO, GROUP_REWARD, REWARD

_FINAL_SHARE = 0.1  # Of a run's steps. A last summary alone may hold only a few episodes.


@dataclass(frozen=True)
class RunGroup:
    index: int  # Chooses its line style, which is the same all over the page.
    label: str
    runs: list[RunLogs]

    def runs_of(self, behavior: str) -> list[RunLogs]:
        return [run for run in self.runs if behavior in run.histories]

    def series(self, behavior: str, tag: str) -> list[Series]:
        logged = [run.histories[behavior].series for run in self.runs_of(behavior)]
        return [series[tag] for series in logged if tag in series]


def group_runs(runs: Sequence[RunLogs], join_repeats: bool = True) -> list[RunGroup]:
    groups: list[list[RunLogs]] = []
    for run in runs:
        fitting = (group for group in groups if all(are_repeats(member, run) for member in group))
        if join_repeats and (repeated := next(fitting, None)):
            repeated.append(run)
        else:
            groups.append([run])
    names = [run.name for run in runs]
    return [RunGroup(index, _label([run.name for run in group], names), group) for index, group in enumerate(groups)]


def behaviors_of(groups: Sequence[RunGroup]) -> list[str]:
    return list(dict.fromkeys(behavior for group in groups for run in group.runs for behavior in run.histories))


def _label(names: Sequence[str], all_names: Sequence[str]) -> str:
    """A pattern such as ball-*, if there is one that fits these runs and no others."""
    if len(names) == 1:
        return names[0]
    start = _common_start(names).rstrip("0123456789")
    end = _common_start([name[len(start) :][::-1] for name in names])[::-1].lstrip("0123456789")
    if (start or end) and sum(name.startswith(start) and name.endswith(end) for name in all_names) == len(names):
        return f"{start}*{end}"
    return f"{names[0]} and {len(names) - 1} more"


def _common_start(names: Sequence[str]) -> str:
    columns = takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    return "".join(letters[0] for letters in columns)


@dataclass(frozen=True)
class Spread:
    """One number from each run of a group."""

    mean: float
    lowest: float
    highest: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        return cls(float(np.mean(values)), float(min(values)), float(max(values)))


@dataclass(frozen=True)
class SummaryRow:
    behavior: str
    group: RunGroup
    measures: dict[str, Spread]  # steps and seconds, and whichever of reward, group_reward and elo were logged.

    @property
    def run_names(self) -> list[str]:
        return [run.name for run in self.group.runs_of(self.behavior)]

    def to_dict(self) -> dict[str, Any]:
        measures = {name: asdict(spread) for name, spread in self.measures.items()}
        return {"behavior": self.behavior, "group": self.group.label, "runs": self.run_names, **measures}


def summarize(groups: Sequence[RunGroup]) -> list[SummaryRow]:
    return [_row(behavior, group) for behavior in behaviors_of(groups) for group in groups if group.runs_of(behavior)]


def _row(behavior: str, group: RunGroup) -> SummaryRow:
    histories = [run.histories[behavior] for run in group.runs_of(behavior)]
    values: dict[str, list[float]] = {
        "reward": [final_mean(series.steps, series.values) for series in group.series(behavior, REWARD)],
        "group_reward": [final_mean(series.steps, series.values) for series in group.series(behavior, GROUP_REWARD)],
        "elo": [series.values[-1] for series in group.series(behavior, ELO)],  # A rating is already a running mean.
        "steps": [history.steps for history in histories],
        "seconds": [history.seconds for history in histories],
    }
    return SummaryRow(behavior, group, {name: Spread.of(by_run) for name, by_run in values.items() if by_run})


def final_mean(steps: np.ndarray, values: np.ndarray) -> float:
    is_final = steps > steps[-1] * (1 - _FINAL_SHARE)
    is_final[-1] = True
    return float(values[is_final].mean())
