"""Gathers the runs that repeat one experiment."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from drillyard.report.events import Series
from drillyard.report.runs import Run
from drillyard.report.settings import are_repeats


@dataclass(frozen=True)
class Group:
    index: int  # Chooses its look, which is the same all over the page.
    label: str
    runs: list[Run]

    def runs_of(self, behavior: str) -> list[Run]:
        return [run for run in self.runs if behavior in run.histories]

    def series(self, behavior: str, tag: str) -> list[Series]:
        logged = [run.histories[behavior].series for run in self.runs_of(behavior)]
        return [series[tag] for series in logged if tag in series]


def group_runs(runs: Sequence[Run], join_repeats: bool = True) -> list[Group]:
    groups: list[list[Run]] = []
    for run in runs:
        fitting = (group for group in groups if all(are_repeats(member, run) for member in group))
        if join_repeats and (repeated := next(fitting, None)):
            repeated.append(run)
        else:
            groups.append([run])
    names = [run.name for run in runs]
    return [Group(index, _label([run.name for run in group], names), group) for index, group in enumerate(groups)]


def behaviors_of(groups: Sequence[Group]) -> list[str]:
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
