"""Groups the runs that repeat one experiment, sums each group up, and finds the settings that tell groups apart."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from os.path import commonprefix
from typing import Any

import numpy as np

from drillyard.report.events import Series
from drillyard.report.runs import RunLogs
from drillyard.report.topics import ELO, GROUP_REWARD, REWARD

_FINAL_SHARE = 0.1  # Of a run's steps. A last summary alone may hold only a few episodes.
Key = tuple[str, ...]

_SEED: Key = ("env_settings", "seed")
_RUN_ID: Key = ("checkpoint_settings", "run_id")
_ENV_ARGS: Key = ("env_settings", "env_args")
# These say where and how a run was started and saved, and not what it learns from.
_INCIDENTAL = re.compile(
    r"config_version|debug|stats_writers|torch_settings\..*|checkpoint_settings\.(?!initialize_from).*"
    r"|env_settings\.(seed|base_port|editor_port|listen_address|timeout_wait|max_lifetime_restarts|restarts_rate_.*)"
    r"|(behaviors\..*|default_settings)\.(summary_freq|checkpoint_interval|keep_checkpoints|even_checkpoints)"
    r"|(behaviors\..*|default_settings)\.(score_window|evaluation(\..*)?)"
)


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


def _label(names: list[str], all_names: Sequence[str]) -> str:
    """A pattern such as ball-*, if there is one that fits these runs and no others."""
    if len(names) == 1:
        return names[0]
    start = commonprefix(names).rstrip("0123456789")  # noqa: RUF071 - These are no paths.
    tails = [name[len(start) :][::-1] for name in names]
    end = commonprefix(tails)[::-1].lstrip("0123456789")  # noqa: RUF071
    if (start or end) and sum(name.startswith(start) and name.endswith(end) for name in all_names) == len(names):
        return f"{start}*{end}"
    return f"{names[0]} and {len(names) - 1} more"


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


@dataclass(frozen=True)
class Difference:
    setting: str
    values: list[list[str]]  # For each group, the distinct values in its runs: none if it lacks the setting.
    is_minor: bool  # Only some algorithms or trainers have this setting, and they agree on it.


def are_repeats(first: RunLogs, second: RunLogs) -> bool:
    """Whether two runs are one experiment, run twice."""
    if first.configuration is None or second.configuration is None:
        return False
    is_same_game = first.specs == second.specs or not (first.specs and second.specs)  # A new run has no model yet.
    commits = [{entry.game_commit for entry in run.entries} for run in (first, second)]
    is_same_game &= commits[0] == commits[1] and not (_is_take(first.configuration) or _is_take(second.configuration))
    is_same_game &= first.game_versions == second.game_versions
    is_same_trainer = first.versions == second.versions
    return is_same_game and is_same_trainer and not differing_settings(first.configuration, second.configuration)


def _is_take(configuration: Mapping[str, Any]) -> bool:
    """With keep_open a new run starts whenever the scene is edited, so such runs are never repeats."""
    return bool(_flatten(configuration).get(("checkpoint_settings", "keep_open")))


def differing_settings(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """The dotted paths at which two resolved configs differ in what a run learns."""
    ours, theirs = _flatten(first), _flatten(second)
    return [
        ".".join(key)
        for key in ours | theirs
        if _matters(key)
        and not (_same_arguments(ours, theirs) if key == _ENV_ARGS else ours.get(key) == theirs.get(key))
    ]


def differences(groups: Sequence[Sequence[RunLogs]], behavior: str) -> list[Difference]:
    """In the behavior's own settings and those of the whole run. Every run must have a configuration."""
    by_group = [[_settings_for(behavior, run) for run in runs] for runs in groups]
    all_runs = [settings for group in by_group for settings in group]
    found = []
    for key in dict.fromkeys(key for settings in all_runs for key in settings):
        values = [settings.get(key) for settings in all_runs]
        if all(value == values[0] for value in values):
            continue
        present = [settings[key] for settings in all_runs if key in settings]
        # A block that some runs lack as a whole, such as curiosity or memory, is never minor.
        has_block = all(any(other[: len(key) - 1] == key[:-1] for other in settings) for settings in all_runs)
        is_minor = has_block and all(value == present[0] for value in present)
        shown = [list(dict.fromkeys(_text(own[key]) for own in group if key in own)) for group in by_group]
        found.append(Difference(".".join(key), shown, is_minor))
    return found


def _settings_for(behavior: str, run: RunLogs) -> dict[Key, Any]:
    whole = _flatten(run.configuration or {})
    own = {key[2:]: value for key, value in whole.items() if key[:2] == ("behaviors", behavior) and _matters(key)}
    defaults = {key[1:]: value for key, value in whole.items() if key[0] == "default_settings" and _matters(key)}
    shared = {key: value for key, value in whole.items() if key[0] not in ("behaviors", "default_settings")}
    name = "Drillyard" if ("config_version",) in whole else "mlagents-learn"
    trainer: dict[Key, Any] = {("trained with",): " ".join([name, *run.versions])}
    if spec := run.specs.get(behavior):
        trainer["sensors",] = ", ".join(sensor.name for sensor in spec.observations)
        trainer["sizes",] = str(spec)
    return trainer | (own or defaults) | {key: value for key, value in shared.items() if _matters(key)}


def _matters(key: Key) -> bool:
    return not _INCIDENTAL.fullmatch(".".join(key))


def _flatten(block: Mapping[str, Any], parents: Key = ()) -> dict[Key, Any]:
    flat: dict[Key, Any] = {}
    for name, value in block.items():
        if isinstance(value, list) and value and all(isinstance(item, Mapping) for item in value):
            value = dict(enumerate(value))  # Lessons, so that a table shows the one threshold that differs.
        if isinstance(value, Mapping):
            flat |= _flatten(value, (*parents, str(name)))
        else:
            flat[(*parents, str(name))] = value
    return flat


def _same_arguments(ours: Mapping[Key, Any], theirs: Mapping[Key, Any]) -> bool:
    """Scripts put the seed or the run id in a build's arguments, such as the name of its log."""
    our_arguments, their_arguments = ours.get(_ENV_ARGS) or [], theirs.get(_ENV_ARGS) or []
    if not (isinstance(our_arguments, list) and isinstance(their_arguments, list)):
        return our_arguments == their_arguments
    if len(our_arguments) != len(their_arguments):
        return False
    seeds = str(ours.get(_SEED)), str(theirs.get(_SEED))
    flag = ""
    for our, their in zip(map(str, our_arguments), map(str, their_arguments), strict=True):
        # Elsewhere a number that equals the seed may do so by chance, as in --level 2.
        may_hold_seed = re.search(r"[/\\]|\.[a-z]+$|seed", our, re.IGNORECASE) or "seed" in flag.lower()
        has_run_id = our.replace(str(ours.get(_RUN_ID)), str(theirs.get(_RUN_ID))) == their
        if our != their and not (may_hold_seed and (has_run_id or _differ_only_by(seeds, our, their))):
            return False
        flag = our if our.startswith("-") else ""
    return True


def _differ_only_by(numbers: tuple[str, str], our: str, their: str) -> bool:
    our_parts, their_parts = re.split(r"(\d+)", our), re.split(r"(\d+)", their)
    return len(our_parts) == len(their_parts) and all(
        pair[0] == pair[1] or pair == numbers for pair in zip(our_parts, their_parts, strict=True)
    )


def _text(value: Any) -> str:
    if isinstance(value, list) and value:
        return " ".join(map(_text, value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
