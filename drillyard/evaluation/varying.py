"""`eval --vary`: plays over a grid of environment parameters, and finds where a policy is weak."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from statistics import fmean

import numpy as np
import yaml

from drillyard.config.parameters import SamplerSettings
from drillyard.errors import InputError
from drillyard.evaluation.eval_env import EvalEnv
from drillyard.evaluation.results import Setting
from drillyard.metrics.scores import CLEAR, LIKELY, Scores

log = logging.getLogger(__name__)

Ranges = Mapping[str, Sequence[float]]  # By parameter: the lowest value, the highest, and optionally how many.
_MOST_SETTINGS = 1000


def parse_ranges(texts: Sequence[str]) -> dict[str, list[float]]:
    ranges = {}
    for text in texts:
        name, _, values = (part.strip() for part in text.rpartition("="))
        try:
            if not name or name in ranges:
                raise ValueError
            ranges[name] = list(map(float, values.split(":")))
        except ValueError:
            raise InputError(f"--vary takes each parameter once, as in grip=0.6:1.4, and not '{text}'.") from None
    return ranges


def grid_of(ranges: Ranges) -> dict[str, list[float]]:
    """Each parameter's values: five, or three each where more than two are varied."""
    grid = {}
    for name, given in ranges.items():
        low, high, count = (*given, 5 if len(ranges) <= 2 else 3)[:3] if len(given) in (2, 3) else (0, 0, 0)
        if not (-math.inf < low < high < math.inf and count in range(2, _MOST_SETTINGS)):
            raise InputError(
                f"The range of '{name}' must be LOW:HIGH with LOW below HIGH, or LOW:HIGH:COUNT with 2 or more values, "
                f"and not {':'.join(f'{each:g}' for each in given)}. To play one value, use --set."
            )
        grid[name] = [float(f"{value:.6g}") for value in np.linspace(low, high, int(count))]
    if (size := math.prod(map(len, grid.values()))) > _MOST_SETTINGS:
        raise InputError(f"These ranges make {size:,} settings. Vary fewer parameters, or give each a smaller COUNT.")
    return grid


def play_grid(env: EvalEnv, grid: Mapping[str, list[float]], score: Callable[[], Scores]) -> list[Setting]:
    """A game that stays open keeps the last values, so nothing else is played after this."""
    usual, played = env.parameters, []
    settings = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    for number, setting in enumerate(settings, 1):
        log.info(f"Playing {describe(setting)} ({number} of {len(settings)}).")
        env.parameters = {**usual, **{name: SamplerSettings.constant(value) for name, value in setting.items()}}
        played.append(score())
    best = max(played, key=lambda scores: scores.mean)
    return [
        Setting(setting, own.mean, math.sqrt(own.variance / own.episodes), best.compare(own).exceeds(CLEAR))
        for setting, own in zip(settings, played, strict=True)
    ]


def sampler_lines(grid: Mapping[str, list[float]], settings: Sequence[Setting]) -> str | None:
    """Each whole range, so that it keeps what it can do, and once more the part around the weak values."""
    if not any(setting.is_weak for setting in settings):
        return None
    samplers = {}
    for name, values in grid.items():
        edges = [values[0], *(float(f"{each:.6g}") for each in np.convolve(values, [0.5, 0.5], "valid")), values[-1]]
        parts = [[edges[place], edges[place + 1]] for place in _weak_places(name, values, settings)]
        intervals = {"intervals": [[values[0], values[-1]], *parts]}
        samplers[name] = {"sampler_type": "multirangeuniform", "sampler_parameters": intervals}
    return yaml.safe_dump(
        {"environment_parameters": samplers}, default_flow_style=None, sort_keys=False, allow_unicode=True
    )


def _weak_places(name: str, values: list[float], settings: Sequence[Setting]) -> list[int]:
    """Of the values that have a weak setting, and are likely worse than the best value over all other parameters."""
    groups = [[each for each in settings if each.parameters[name] == value] for value in values]
    means = [fmean(each.mean for each in group) for group in groups]
    errors = [math.hypot(*(each.error for each in group)) / len(group) for group in groups]
    best = int(np.argmax(means))
    return [
        place
        for place, group in enumerate(groups)
        if any(each.is_weak for each in group)
        and means[best] - means[place] > LIKELY * math.hypot(errors[best], errors[place])
    ]


def describe(parameters: Mapping[str, float]) -> str:
    return ", ".join(f"{name}={value:g}" for name, value in parameters.items())
