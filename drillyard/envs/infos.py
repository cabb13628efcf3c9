"""What a Gymnasium or PettingZoo step says besides its reward: statistics, success, and action masks in any form."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from drillyard.errors import InputError
from drillyard.specs import ActionSpec, Stat

MASK_KEYS = ("action_mask", "action_masks")
_PLAIN = (np.ndarray, float, int)  # Tested first: most values are these, and a test for Mapping is slow.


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
    """float32 [agents], or None until the environment first reports success or failure. Later, None is failure."""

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


def find_mask(holder: Any) -> Any:
    """The first mask in an info or an observation, at any depth, or None."""
    if isinstance(holder, _PLAIN):
        return None
    if isinstance(holder, Mapping):
        for key in MASK_KEYS:
            if holder.get(key) is not None:
                return holder[key]
        holder = tuple(value for key, value in holder.items() if key not in ("final_info", "final_obs"))
    for part in holder if isinstance(holder, tuple) else ():
        if (mask := find_mask(part)) is not None:
            return mask
    return None


def parts_by_name(value: Any, name: str = "") -> dict[str, Any]:
    """All that nested dictionaries and tuples hold, under the dotted names that sensors and actions have."""
    found = {name: value} if name else {}
    if isinstance(value, Mapping | tuple):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            found |= parts_by_name(part, f"{name}.{key}" if name else str(key))
    return found


def read_mask(mask: Any, actions: ActionSpec, own_order: Sequence[str]) -> np.ndarray:
    """bool [sum of branches], from one array, an array for each branch, or what the space's `sample` takes.

    `own_order` is the order of the action's parts in the environment, which an unnamed mask follows.
    """
    if len(actions.names) < 2 or not actions.sizes:
        if isinstance(mask, Mapping):
            mask = list(map(parts_by_name(mask).get, actions.names))
        return _read_part(mask, actions.branches)
    ends = np.cumsum(actions.sizes) - actions.continuous_size
    spans = zip(actions.names, actions.sizes, ends, strict=True)
    branches = {name: actions.branches[end - size : end] for name, size, end in spans if size and end > 0}
    if not isinstance(mask, Mapping) and (flat := _flatten(mask)).size == sum(actions.branches):
        order = [name for name in own_order if name in branches]
        parts = dict(zip(order, np.split(flat, np.cumsum([sum(branches[name]) for name in order])), strict=False))
    elif not (parts := parts_by_name(tuple(mask) if isinstance(mask, list) else mask)).keys() & branches.keys():
        if isinstance(mask, Mapping):
            raise InputError(f"The action_mask has the keys {list(mask)}, but the discrete actions are {[*branches]}.")
        return _read_part(mask, actions.branches)
    return np.concatenate([_read_part(parts.get(name), sizes) for name, sizes in branches.items()])


def stack_masks(masks: Sequence[np.ndarray | None]) -> np.ndarray | None:
    """A row for each agent, where None allows all."""
    given = next((mask for mask in masks if mask is not None), None)
    return None if given is None else np.array([np.ones_like(given) if mask is None else mask for mask in masks])


def _read_part(mask: Any, branches: tuple[int, ...]) -> np.ndarray:
    flat, choices = _flatten(mask), sum(branches)
    if flat.size == choices:
        return flat.astype(bool)
    if not flat.size:
        return np.ones(choices, bool)
    if flat.size == len(branches) and set(branches) == {2}:
        # MultiBinary's form: 0 is off, 1 is on, and 2 is free. A truth value only says whether it may be on.
        return np.stack([(flat != 1) | (flat.dtype == bool), flat != 0], 1).ravel()
    if isinstance(mask, np.ndarray) and mask.shape[1:] == (choices,):  # Stacked along with the observation's frames.
        return np.array(mask[-1], bool)
    raise InputError(
        f"The action_mask has {flat.size} entries, but its discrete actions have {choices} choices in all. "
        "Give one entry for each, 1 where it is allowed."
    )


def _flatten(mask: Any) -> np.ndarray:
    if isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)):
        return np.concatenate([_flatten(part) for part in mask])
    return np.zeros(0, bool) if mask is None else np.ravel(mask)
