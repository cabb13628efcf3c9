"""A run's checkpoints on disk.

A save writes a file for each behavior and then commits them all by renaming one manifest, `training_status.json`.
Files of a save that a kill kept from being committed are passed over, so a resume never mixes two saves.
"""

import json
import logging
import shutil
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from drillyard import __version__
from drillyard.checkpoints.checkpoint import Checkpoint, DamagedCheckpointError, read_content
from drillyard.checkpoints.finding import BEST, LATEST, behavior_folders, checkpoints_in
from drillyard.checkpoints.mlagents import is_mlagents_content
from drillyard.errors import InputError
from drillyard.files import PARTIAL_SUFFIX, file_name, tidying, write_atomically

log = logging.getLogger(__name__)

MANIFEST_VERSION = 1
CHOSEN_SETTINGS = "chosen_settings.yaml"
_UNNUMBERED_FILES = (
    LATEST,
    BEST,
    "best.onnx",
    "events.out.tfevents.*",
    "statistics.jsonl",
    CHOSEN_SETTINGS,
    "replay_buffer.npz",
    "dataset-*.npz",
    "novelty-*.png",
    f"*{PARTIAL_SUFFIX}",
)


class Store:
    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder
        self.manifest_path = run_folder / "run_logs" / "training_status.json"
        self.replaced_folder = run_folder / "run_logs" / "replaced"
        self._manifest = self._read_manifest()

    @property
    def has_checkpoints(self) -> bool:
        return bool(behavior_folders(self.folder))

    @property
    def has_replaced_models(self) -> bool:
        return any(self.replaced_folder.glob("*.onnx"))

    @property
    def is_from_mlagents(self) -> bool:
        if metadata := self._manifest.get("metadata"):
            return "drillyard_version" not in metadata
        try:
            folders = behavior_folders(self.folder).values()
            return any(is_mlagents_content(read_content(folder / LATEST)) for folder in folders)
        except DamagedCheckpointError:
            return False

    @property
    def lessons(self) -> dict[str, int]:
        entries = self._manifest.items()
        return {name: entry["lesson_num"] for name, entry in entries if isinstance(entry.get("lesson_num"), int)}

    def behavior_folder(self, behavior: str) -> Path:
        return self.folder / file_name(behavior)

    def model_path(self, behavior: str) -> Path:
        return self.folder / f"{file_name(behavior)}.onnx"

    def numbered_path(self, behavior: str, step: int, suffix: str) -> Path:
        return self.behavior_folder(behavior) / f"{file_name(behavior)}-{step}{suffix}"

    def load(self) -> dict[str, Checkpoint]:
        """The last committed save."""
        checkpoints = [self._load_behavior(folder) for folder in behavior_folders(self.folder).values()]
        if not self._manifest and checkpoints:  # Later saves must still count as later.
            self._manifest["metadata"] = {"save": max(checkpoint.save for checkpoint in checkpoints)}
        return {checkpoint.behavior: checkpoint for checkpoint in checkpoints}

    def commit(
        self,
        checkpoints: Sequence[Checkpoint],
        due: Collection[str],
        rewards: Mapping[str, float | None],
        lessons: Mapping[str, int],
    ) -> None:
        """Behaviors that are not `due` are saved only to keep the state whole, and the next save replaces that file."""
        save = self._committed_save + 1
        outdated: list[Path] = []
        for checkpoint in checkpoints:
            checkpoint.save, name = save, checkpoint.behavior
            content = checkpoint.to_bytes()
            write_atomically(self.numbered_path(name, checkpoint.step, ".pt"), content)
            write_atomically(self.behavior_folder(name) / LATEST, content)
            outdated += self._enter(checkpoint, rewards[name], interim=name not in due)
        for parameter, lesson in lessons.items():
            self._manifest.setdefault(parameter, {})["lesson_num"] = lesson
        self._manifest.setdefault("metadata", {}).update(
            stats_format_version="0.3.0",
            drillyard_version=__version__,
            manifest_version=MANIFEST_VERSION,
            torch_version=str(torch.__version__),
            save=save,
        )
        write_atomically(self.manifest_path, json.dumps(self._manifest, indent=4))
        for path in outdated:
            with tidying(path):
                path.unlink()

    def erase(self) -> None:
        self._clear(Path.unlink)

    def set_aside(self, records: Sequence[Path]) -> None:
        """Empties the folder for a new run. The old one, with its `records`, stays whole until `forget_replaced`."""

        def move(path: Path) -> None:
            target = self.replaced_folder / path.relative_to(self.folder)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)

        # If models are still waiting there, the run that replaced them learned nothing, and they are the ones to keep.
        self._clear(Path.unlink if self.has_replaced_models else move, records)

    def forget_replaced(self) -> None:
        shutil.rmtree(self.replaced_folder, ignore_errors=True)  # All that is not locked.
        with tidying(self.replaced_folder):
            shutil.rmtree(self.replaced_folder)

    def _clear(self, dispose: Callable[[Path], None], records: Sequence[Path] = ()) -> None:
        """Disposes of what a trainer wrote, and of nothing that a user may have put in the folder."""
        files, folders = [], []
        for folder in [path for path in self.folder.iterdir() if path.is_dir()]:
            numbered = [path for path in folder.iterdir() if path.stem.rpartition("-")[0] == folder.name]
            owned = [path for path in numbered if path.stem.rpartition("-")[2].isdigit()]
            if owned := owned + [path for pattern in _UNNUMBERED_FILES for path in folder.glob(pattern)]:
                files += [*owned, self.folder / f"{folder.name}.onnx"]
                folders.append(folder)
        for path in [*files, self.manifest_path, *records]:
            with tidying(path):
                dispose(path)
        for folder in folders:
            if not any(folder.iterdir()):
                with tidying(folder):
                    folder.rmdir()
        self._manifest = {}

    @property
    def _committed_save(self) -> int:
        return int(self._manifest.get("metadata", {}).get("save", 0))

    def _enter(self, checkpoint: Checkpoint, reward: float | None, interim: bool) -> list[Path]:
        """Lists the checkpoint in the manifest, and returns the files that it makes needless."""
        name, step = checkpoint.behavior, checkpoint.step
        entry = {
            "steps": step,
            "file_path": str(self.numbered_path(name, step, ".onnx")),
            "reward": reward,
            "creation_time": time.time(),
            "auxillary_file_paths": [str(self.numbered_path(name, step, ".pt"))],  # As ML-Agents spells it.
        }
        record = self._manifest.setdefault(name, {})
        earlier = [old for old in record.get("checkpoints", []) if old["steps"] != step]
        interim &= all(old.get("interim") for old in record.get("checkpoints", []) if old["steps"] == step)
        # In the order of pruning. After a rollback, those above this step belong to the abandoned attempt.
        kept = sorted((old for old in earlier if not old.get("interim")), key=lambda old: old["steps"] < step)
        if (most := checkpoint.settings.keep_checkpoints) > 0 and not interim:
            kept = kept[max(len(kept) + 1 - most, 0) :]
        record["checkpoints"] = [*kept, {**entry, "interim": True} if interim else entry]
        if "self_play" in checkpoint.state:
            record["elo"] = checkpoint.state["self_play"]["rating"]
        record["final_checkpoint"] = {**entry, "file_path": str(self.model_path(name))}
        dropped = [old["steps"] for old in earlier if old not in kept]
        return [self.numbered_path(name, old, suffix) for old in dropped for suffix in (".pt", ".onnx")]

    def _load_behavior(self, folder: Path) -> Checkpoint:
        """`checkpoint.pt` if it can be trusted. Copying an earlier file over it is how people roll a run back."""
        problems, uncommitted = [], None
        for path in checkpoints_in(folder):
            try:
                checkpoint = Checkpoint.from_content(read_content(path), path)
            except DamagedCheckpointError as error:
                problems.append((path, error))
                continue
            committed_step = self._manifest.get(checkpoint.behavior, {}).get("final_checkpoint", {}).get("steps")
            if checkpoint.save > self._committed_save and checkpoint.step == committed_step:
                checkpoint.save = 0  # The committed weights, written again by a later save whose lessons do not count.
            if checkpoint.save <= self._committed_save or not self._manifest:
                for damaged, _ in problems:
                    log.warning(f"{damaged} is damaged. Using {path.name}, from step {checkpoint.step}, instead.")
                return checkpoint
            uncommitted = uncommitted or checkpoint
        if uncommitted:  # The behavior's first save, which beats starting over.
            uncommitted.save = 0
            return uncommitted
        raise InputError(
            f"{problems[0][0]} is damaged, and so is every earlier checkpoint. Restore it, or use --force."
        )

    def _read_manifest(self) -> dict[str, dict[str, Any]]:
        try:
            manifest = json.loads(self.manifest_path.read_bytes())
            version = manifest["metadata"].get("manifest_version", MANIFEST_VERSION)
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except (ValueError, KeyError, TypeError, AttributeError):
            log.warning(f"{self.manifest_path} is damaged. It will be written anew at the next save.")
            return {}
        if version > MANIFEST_VERSION:
            raise InputError(f"A newer Drillyard wrote {self.folder}. Upgrade to continue that run.")
        return {name: entry for name, entry in manifest.items() if isinstance(entry, dict)}
