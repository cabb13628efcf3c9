"""From a `demo_path` to demonstrations: Unity's files, folders of them, data sets, and local Minari datasets."""

from pathlib import Path
from typing import Any

import numpy as np

from drillyard.config.signals import MINARI_PREFIX, demo_location
from drillyard.demos.dataset_file import read_dataset
from drillyard.demos.demo_file import read_demo
from drillyard.demos.demonstrations import Demonstrations
from drillyard.errors import InputError
from drillyard.experience.keys import observation_column
from drillyard.specs import BehaviorSpec, endings_of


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
    return Demonstrations.join(str(path), [read_demo(file) for file in files])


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
