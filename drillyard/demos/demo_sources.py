"""From a `demo_path` to demonstrations: Unity's files, folders of them, data sets, and local Minari datasets.

A data set is a replay buffer, saved as a NumPy archive of episodes in order. docs/goals.md describes the format.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np

from drillyard.config.signals import MINARI_PREFIX, demo_location
from drillyard.demos.demo_file import read_demo
from drillyard.demos.demonstrations import Demonstrations
from drillyard.errors import InputError
from drillyard.experience.batch import observation_columns
from drillyard.experience.chunk import DESIRED, layout_of, observation_column
from drillyard.experience.table import Table
from drillyard.specs import BehaviorSpec, endings_of
from drillyard.system.archives import refuse_oversized
from drillyard.system.files import atomic_writer
from drillyard.system.machine import usable_memory

_DATASET_VERSION = 1
_OUTCOMES = ("continuous", "discrete", "reward", "ending")


def load_demonstrations(demo_path: str, lossless: bool = False) -> Demonstrations:
    """`lossless` is for a discriminator, which would tell the expert's images by the marks of their compression."""
    if demo_path.startswith(MINARI_PREFIX):
        return _read_minari(demo_path, None, lossless)
    path = demo_location(demo_path)
    if not path.exists():
        raise InputError(f"The demo_path '{demo_path}' does not exist. A relative one starts at {Path.cwd()}.")
    if not path.is_dir():
        return read_dataset(path) if path.suffix == ".npz" else read_demo(path)
    if data := next((folder for folder in (path / "data", path) if (folder / "metadata.json").is_file()), None):
        return _read_minari(demo_path, data, lossless)
    if not (files := sorted(path.glob("*.demo"))):
        hint = " Name one of its dataset-*.npz files." if any(path.glob("dataset-*.npz")) else ""
        raise InputError(f"The folder {path} holds no .demo file, and is not a Minari dataset.{hint}")
    parts = [read_demo(file) for file in files]
    try:
        return Demonstrations.join(str(path), parts)
    except InputError as error:
        if len(names := sorted({repr(part.behavior) for part in parts})) == 1:
            raise
        raise InputError(
            f"{path} mixes recordings of {' and '.join(names)}. Give each behavior a folder of its own."
        ) from error


def _read_minari(source: str, folder: Path | None, lossless: bool) -> Demonstrations:
    from gymnasium.vector.utils import batch_space, iterate

    from drillyard.envs.spaces import ActionCodec, ObservationCodec, unreadable_keys

    name = source.removeprefix(MINARI_PREFIX)
    try:
        import minari

        dataset: Any = minari.MinariDataset(folder) if folder else minari.load_dataset(name, download=False)
        episodes = list(dataset.iterate_episodes())
    except ImportError as error:
        raise InputError(f"Reading {source} needs Drillyard's `minari` extra ({error}).") from error
    except Exception as error:  # Its storage back ends each fail in their own way.
        if folder is None and isinstance(error, FileNotFoundError):
            raise InputError(f"{source} is not on this machine. Fetch it with `minari download {name}`.") from error
        raise InputError(f"Minari cannot read {source}: {str(error).rstrip('.')}.") from error
    if not episodes:
        raise InputError(f"{source} holds no episode.")
    if lossless and getattr(dataset.storage, "jpeg_encoding", True) and _has_jpeg_shape(dataset.observation_space):
        raise InputError(
            f"{source} stores its images as JPEG, by which GAIL would tell them from the game's whatever the policy "
            "does. Collect it again with jpeg_encoding=False, or use it for behavioral_cloning."
        )
    sensors = ObservationCodec(dataset.observation_space, ignored=unreadable_keys(dataset.observation_space))
    actions = ActionCodec(dataset.action_space)
    parts = []
    for episode in episodes:
        length = len(episode.rewards)
        seen = sensors.encode(list(iterate(batch_space(dataset.observation_space, length + 1), episode.observations)))
        taken = actions.encode(list(iterate(batch_space(dataset.action_space, length), episode.actions)))
        endings = endings_of(episode.terminations, episode.truncations)
        outcomes = {**taken._asdict(), "reward": np.float32(episode.rewards), "ending": endings.astype(np.int8)}
        padded = {key: np.concatenate([values, values[-1:]]) for key, values in outcomes.items()}
        observed = {observation_column(index): values for index, values in enumerate(seen)}
        parts.append(padded | observed | {"is_final": np.arange(length + 1) == length})
    rows = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    behavior = dataset.env_spec.name if dataset.env_spec else "Behavior"
    spec = BehaviorSpec(sensors.specs, actions.spec)
    return Demonstrations.from_rows(source, behavior, spec, rows, rows.pop("is_final"), len(spec.actions.branches))


def _has_jpeg_shape(space: Any) -> bool:
    from minari.dataset.minari_storage import is_image_space

    parts = getattr(space, "spaces", ())
    return is_image_space(space) or any(map(_has_jpeg_shape, parts.values() if isinstance(parts, dict) else parts))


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
    described = {"format_version": _DATASET_VERSION, "behavior": behavior, "spec": json.dumps(spec.to_dict())}
    with atomic_writer(path) as file:
        np.savez_compressed(file, **described, is_final=is_final, **arrays)  # type: ignore[arg-type]


def read_dataset(path: Path) -> Demonstrations:
    try:
        refuse_oversized(path, usable_memory())  # A real one of plain images shrinks several hundred times.
        with np.load(path, allow_pickle=False) as archive:
            if (version := int(archive["format_version"])) > _DATASET_VERSION:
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
