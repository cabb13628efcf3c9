"""A replay buffer as a data set: a NumPy archive of episodes in order. docs/goals.md describes the format."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from drillyard.demos.demonstrations import Demonstrations
from drillyard.errors import InputError
from drillyard.experience.batch import observation_columns
from drillyard.experience.keys import DESIRED, layout_of
from drillyard.experience.table import Table
from drillyard.specs import BehaviorSpec
from drillyard.system.files import atomic_writer

VERSION = 1
_OUTCOMES = ("continuous", "discrete", "reward", "ending")


def write_dataset(table: Table, behavior: str, spec: BehaviorSpec, path: Path) -> None:
    columns = table.columns
    by_age = np.arange(table.written - len(table), table.written) % table.capacity
    order = by_age[np.argsort(columns["episode"][by_age], kind="stable")]
    is_final = columns["next"][order] != np.append(order[1:], -2)
    observed = filter(columns.__contains__, (*observation_columns(columns), DESIRED))
    arrays: dict[str, Any] = {name: columns[name][order] for name in observed}
    for name in filter(columns.__contains__, _OUTCOMES):
        arrays[name] = columns[name][order] + (columns["group_reward"][order] if name == "reward" else 0)
        arrays[name][is_final] = 0
    described = {"format_version": VERSION, "behavior": behavior, "spec": json.dumps(spec.to_dict())}
    with atomic_writer(path) as file:
        np.savez_compressed(file, **described, is_final=is_final, **arrays)  # type: ignore[arg-type]


def read_dataset(path: Path) -> Demonstrations:
    try:
        with np.load(path, allow_pickle=False) as archive:
            if (version := int(archive["format_version"])) > VERSION:
                raise InputError(f"A newer Drillyard saved {path} (format {version}). Upgrade to read it.")
            spec = BehaviorSpec.from_dict(json.loads(str(archive["spec"])))
            is_final = archive["is_final"].astype(bool)
            layout = layout_of(spec, 0)
            rows = {}
            for name in (*observation_columns(layout), *filter(layout.__contains__, _OUTCOMES)):
                (shape, dtype), values = layout[name], archive[name]
                if values.shape != (len(is_final), *shape):
                    raise ValueError(f"{name} has the shape {values.shape}")
                rows[name] = values.astype(dtype, copy=False)
            if DESIRED in archive:
                rows[DESIRED] = archive[DESIRED].astype(np.float32).reshape(len(is_final), -1)
            if not is_final[-1]:
                raise ValueError("its last row is not final")
            if "discrete" in rows and ((rows["discrete"] < 0) | (rows["discrete"] >= spec.actions.branches)).any():
                raise ValueError("a choice lies outside its branch")
            behavior = str(archive["behavior"])
    except InputError:
        raise
    except Exception as error:  # A damaged archive can raise nearly anything.
        raise InputError(f"{path} is damaged, or is not a data set such as dataset-25000.npz ({error}).") from error
    return Demonstrations.from_rows(str(path), behavior, spec, rows, is_final, len(spec.actions.branches))
