"""What the `info` of a Gymnasium or PettingZoo step says."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from drillyard.specs import Stat


def stats_in(info: Mapping[str, Any]) -> list[Stat]:
    stats = info.get("stats")
    return _numbers(stats, "") if isinstance(stats, Mapping) else []


def _numbers(stats: Mapping[str, Any], prefix: str) -> list[Stat]:
    """Nested keys are joined by slashes. Text and lists are left out."""
    found = []
    for key, value in stats.items():
        if isinstance(value, Mapping):
            found += _numbers(value, f"{prefix}{key}/")
        elif not isinstance(value, str):
            with suppress(TypeError, ValueError):
                found.append(Stat(f"{prefix}{key}", float(value.item() if isinstance(value, np.ndarray) else value)))
    return found


def success_in(info: Mapping[str, Any]) -> bool | None:
    given = info.get("is_success", info.get("success"))
    return None if given is None else bool(np.all(given))


class SuccessFlags:
    """float32 [agents], or None until the environment reports a first success or failure. Then silence is failure."""

    _is_reported = False

    def of(self, successes: Sequence[bool | None]) -> np.ndarray | None:
        self._is_reported = self._is_reported or successes.count(None) < len(successes)
        return np.array(list(map(bool, successes)), np.float32) if self._is_reported else None


def split_infos(infos: Any, count: int) -> list[Any]:
    """Each copy's share of a vector environment's info. Where there is a `_key`, it says which copies have `key`."""
    return [_share(infos or {}, index, count) for index in range(count)]


def _share(values: Any, index: int, count: int) -> Any:
    if isinstance(values, Mapping):
        return {
            key: _share(part, index, count)
            for key, part in values.items()
            if not str(key).startswith("_") and (f"_{key}" not in values or values[f"_{key}"][index])
        }
    if isinstance(values, tuple) and all(part is None or _is_batch(part, count) for part in values):
        return tuple(_share(part, index, count) for part in values)
    has_rows = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0
    return values[index] if has_rows and len(values) == count else values


def _is_batch(values: Any, count: int) -> bool:
    """Tells a tuple with an array for each branch from one with a mask for each copy."""
    return isinstance(values, np.ndarray) and values.ndim > 1 and len(values) == count
