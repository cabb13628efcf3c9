"""The few numbers that sum up each group."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from drillyard.report.groups import Group, behaviors_of
from drillyard.report.topics import ELO, GROUP_REWARD, REWARD

_FINAL_SHARE = 0.1  # Of a run's steps. A last summary alone may hold only a few episodes.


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
    group: Group
    measures: dict[str, Spread]  # steps and seconds, and whichever of reward, group_reward and elo were logged.

    @property
    def run_names(self) -> list[str]:
        return [run.name for run in self.group.runs_of(self.behavior)]

    def to_dict(self) -> dict[str, Any]:
        measures = {name: asdict(spread) for name, spread in self.measures.items()}
        return {"behavior": self.behavior, "group": self.group.label, "runs": self.run_names, **measures}


def summarize(groups: Sequence[Group]) -> list[SummaryRow]:
    return [_row(behavior, group) for behavior in behaviors_of(groups) for group in groups if group.runs_of(behavior)]


def _row(behavior: str, group: Group) -> SummaryRow:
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
