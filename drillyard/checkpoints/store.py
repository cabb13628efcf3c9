"""A run's checkpoints on disk: how they are saved, and how they are found at a path that a user gives.

A save writes a file for each behavior and then commits them all by renaming the manifest. Files of a save that a kill
kept from being committed are passed over, so a resume never mixes two saves.
"""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from drillyard.checkpoints.checkpoint import (
    Checkpoint,
    DamagedCheckpointError,
    is_mlagents_content,
    read_content,
    serialize,
)
from drillyard.checkpoints.manifest import BEST, LATEST, Manifest, latest_first
from drillyard.errors import InputError
from drillyard.specs import BehaviorSpec, ObservationSpec
from drillyard.system.files import adopt_waiting, file_name, name_of_file, partial_path, tidying, write_atomically
from drillyard.system.plugins import PULLED

log = logging.getLogger(__name__)

CONFIG, RECORD, TIMERS = "configuration.yaml", "run_logs/run_record.json", "run_logs/timers.json"


class Store:
    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder
        self.replaced_folder = run_folder / "run_logs" / "replaced"
        self.manifest = Manifest(run_folder)
        self.has_saved = False  # By this object.

    @property
    def has_checkpoints(self) -> bool:
        return bool(self.manifest.checkpoints())

    @property
    def has_models(self) -> bool:
        """Counts any .onnx at the top of the folder too, since a new run might write over it."""
        listed = (self.manifest.files(behavior, "*.onnx") for behavior in self.manifest.folders)
        return self.has_checkpoints or any(listed) or any(self.folder.glob("*.onnx"))

    @property
    def has_results(self) -> bool:
        return self.has_models or any(map(Path.exists, self.manifest.all_files()))

    @property
    def has_users_config(self) -> bool:
        """Whether a file has the name of a run's saved config, where no run has been."""
        return (self.folder / CONFIG).exists() and self.manifest.is_lost and not (self.folder / RECORD).exists()

    @property
    def has_replaced_models(self) -> bool:
        return Store(self.replaced_folder).has_models

    @property
    def is_from_mlagents(self) -> bool:
        if not self.manifest.is_lost:
            return "drillyard_version" not in self.manifest.metadata
        with suppress(DamagedCheckpointError):
            return any(is_mlagents_content(read_content(files[0])) for files in self.manifest.checkpoints().values())
        return False

    def behavior_folder(self, behavior: str) -> Path:
        return self.folder / file_name(behavior)

    def model_path(self, behavior: str) -> Path:
        return self.folder / f"{file_name(behavior)}.onnx"

    def numbered_path(self, behavior: str, step: int, suffix: str) -> Path:
        return self.behavior_folder(behavior) / f"{file_name(behavior)}-{step}{suffix}"

    def claim(self, behavior: str, name: str) -> Path:
        """Where to write this file of the behavior, which from now on belongs to the run."""
        self.manifest.add({behavior: [name]})
        return self.behavior_folder(behavior) / name

    def remove(self, behavior: str, path: Path) -> None:
        with tidying(path):
            path.unlink()
            self.manifest.drop(behavior, path)

    @contextmanager
    def locked(self) -> Iterator[Path]:
        """Keeps a second trainer out of the folder, and gives its run_logs. Leaves no empty folders behind."""
        logs = self.manifest.path.parent
        created = [folder for folder in (logs, *logs.parents) if not folder.exists()]
        lock = FileLock(logs / "trainer.lock", timeout=0)
        try:
            logs.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise InputError(f"Another trainer is using {self.folder}. Stop it, or choose another --run-id.") from None
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.folder}: {error.strerror}. Check --results-dir and --run-id."
            ) from error
        try:
            yield logs
        finally:
            lock.release()
            with suppress(OSError):
                Path(lock.lock_file).unlink(missing_ok=True)
                for folder in created:
                    folder.rmdir()

    def adopt_waiting_files(self) -> None:
        """Those that could not be replaced before the run ended. A resume would otherwise go back to an old save."""
        is_old = "drillyard_version" in self.manifest.metadata and "own_temporary_names" not in self.manifest.metadata
        held = [] if adopt_waiting(self.manifest.path, is_old) else [self.manifest.path]
        self.manifest = Manifest(self.folder)
        if held := held + [path for path in self.manifest.all_files() if not adopt_waiting(path, is_old)]:
            raise InputError(f"{held[0]} is outdated, and another program has it open. Close that, and try again.")

    def load(self) -> dict[str, Checkpoint]:
        """The last committed save."""
        checkpoints = list(map(self._load_behavior, self.manifest.checkpoints().values()))
        if self.manifest.is_lost:  # Later saves must still count as later.
            self.manifest.metadata["save"] = max((checkpoint.save for checkpoint in checkpoints), default=0)
        for checkpoint in checkpoints:
            for name in [name for name, weights in checkpoint.snapshots.items() if not weights]:
                try:
                    path = self.behavior_folder(checkpoint.behavior) / _snapshot_file(name)
                    checkpoint.snapshots[name] = read_content(path)
                except DamagedCheckpointError:
                    del checkpoint.snapshots[name]
        return {checkpoint.behavior: checkpoint for checkpoint in checkpoints}

    def commit(
        self,
        checkpoints: Sequence[Checkpoint],
        kept: Collection[str],
        rewards: Mapping[str, float | None],
        lessons: Mapping[str, int],
    ) -> None:
        """Only the behaviors in `kept` gain a lasting checkpoint. Those of the others give way to the next save."""
        manifest = self.manifest
        save = self._committed_save + 1
        files = {each.behavior: self._files_of(each.behavior, each.step, each.snapshots) for each in checkpoints}
        manifest.add({behavior: [LATEST, *names] for behavior, names in files.items()})
        for checkpoint in checkpoints:
            checkpoint.save = save
            folder = self.behavior_folder(checkpoint.behavior)
            for name, weights in checkpoint.snapshots.items():
                if not (path := folder / _snapshot_file(name)).exists():
                    write_atomically(path, serialize(weights))
            content = checkpoint.to_bytes()
            write_atomically(self.numbered_path(checkpoint.behavior, checkpoint.step, ".pt"), content)
            write_atomically(folder / LATEST, content)
        outdated = {}
        for each in checkpoints:
            outdated[each.behavior] = self._record(each, rewards[each.behavior], interim=each.behavior not in kept)
        for parameter, lesson in lessons.items():
            manifest.entries.setdefault(parameter, {})["lesson_num"] = lesson
        manifest.metadata.update(torch_version=version("torch"), save=save)
        manifest.write()
        self.has_saved = True
        for behavior, paths in outdated.items():
            for path in paths.intersection(manifest.files(behavior)):
                self.remove(behavior, path)

    def refuse_to_replace(self, inputs: Iterable[Path]) -> None:
        """Refuses if replacing the run would remove a file that the new one reads."""
        files = self.manifest.all_files() + Manifest(self.replaced_folder).all_files()
        removed = set(map(Path.resolve, files))
        for path in inputs:
            if path.resolve() in removed:
                raise InputError(
                    f"The new run reads {path}, which belongs to the run that it would replace. "
                    "Choose a new --run-id, or copy that file elsewhere first."
                )

    def erase(self) -> None:
        self._clear(Path.unlink)

    def set_aside(self) -> None:
        """Empties the folder for a new run. The old one stays whole until `forget_replaced`."""
        if self.has_replaced_models:  # The present run saved no trained model, so keep the older one.
            self.erase()
        else:
            self.forget_replaced()
            self.move_to(self.replaced_folder)

    def move_to(self, folder: Path) -> None:
        """The run's own files, and no others."""

        def move(path: Path) -> None:
            target = folder / path.relative_to(self.folder)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)

        self._clear(move)

    def forget_replaced(self) -> None:
        Store(self.replaced_folder).erase()

    def _clear(self, dispose: Callable[[Path], None]) -> None:
        paths = [
            *self.manifest.all_files(),
            *map(self.folder.joinpath, (CONFIG, RECORD, TIMERS, PULLED)),
            self.manifest.path,
        ]
        for path in filter(Path.exists, [*map(partial_path, paths), *paths]):
            with tidying(path):
                dispose(path)
        for folder in sorted({path.parent for path in paths}, reverse=True):
            with suppress(OSError):  # It holds something else.
                folder.rmdir()
        self.manifest = Manifest(self.folder, is_new=True)

    @property
    def _committed_save(self) -> int:
        return int(self.manifest.metadata.get("save", 0))

    def _files_of(self, behavior: str, step: int, snapshots: Iterable[str]) -> list[str]:
        numbered = (self.numbered_path(behavior, step, suffix).name for suffix in (".pt", ".onnx"))
        return [*numbered, *map(_snapshot_file, snapshots)]

    def _record(self, checkpoint: Checkpoint, reward: float | None, interim: bool) -> set[Path]:
        """Lists the checkpoint in the manifest, and returns the files that it makes needless."""
        name, step = checkpoint.behavior, checkpoint.step
        entry = {
            "steps": step,
            "file_path": str(self.numbered_path(name, step, ".onnx")),
            "reward": reward,
            "creation_time": time.time(),
            "auxillary_file_paths": [str(self.numbered_path(name, step, ".pt"))],  # As ML-Agents spells it.
        }
        record = self.manifest.entries.setdefault(name, {})
        record["final_checkpoint"] = {**entry, "file_path": str(self.model_path(name))}
        before = record.get("checkpoints", [])
        if interim and all(old.get("interim") for old in before if old["steps"] == step):
            entry["interim"] = True
        if "self_play" in checkpoint.state:
            record["elo"] = checkpoint.state["self_play"]["rating"]
            entry["snapshots"] = list(checkpoint.snapshots)
        # In the order of pruning. After a rollback, those above this step belong to the abandoned attempt.
        lasting = [old for old in before if old["steps"] != step and not old.get("interim")]
        lasting.sort(key=lambda old: old["steps"] < step)
        if (most := checkpoint.settings.keep_checkpoints) > 0 and "interim" not in entry:
            lasting = lasting[max(len(lasting) + 1 - most, 0) :]
        record["checkpoints"] = [*lasting, entry]
        return self._paths_of(name, before) - self._paths_of(name, record["checkpoints"])

    def _paths_of(self, behavior: str, entries: Iterable[Mapping[str, Any]]) -> set[Path]:
        """The files that these checkpoints of the manifest need."""
        names = (self._files_of(behavior, entry["steps"], entry.get("snapshots", ())) for entry in entries)
        return {self.behavior_folder(behavior) / name for name in chain.from_iterable(names)}

    def _load_behavior(self, files: Sequence[Path]) -> Checkpoint:
        """`checkpoint.pt` if it can be trusted. Copying an earlier file over it is how people roll a run back."""
        damaged, uncommitted = [], None
        for path in files:
            if uncommitted and path.name == BEST:
                break
            try:
                checkpoint = Checkpoint.from_content(read_content(path), path)
            except DamagedCheckpointError:
                damaged.append(path)
                continue
            final = self.manifest.entries.get(checkpoint.behavior, {}).get("final_checkpoint", {})
            if checkpoint.save > self._committed_save and checkpoint.step == final.get("steps"):
                checkpoint.save = 0  # The committed weights, written again by a later save whose lessons do not count.
            if checkpoint.save <= self._committed_save or self.manifest.is_lost:
                for each in damaged:
                    log.warning(f"{each} is damaged. Using {path.name}, from step {checkpoint.step}, instead.")
                return checkpoint
            uncommitted = uncommitted or checkpoint
        if uncommitted:  # The behavior has no committed save, and this is better than starting over.
            uncommitted.save = 0
            return uncommitted
        raise InputError(f"{damaged[0]} is damaged, and so is every earlier checkpoint. Restore it, or use --force.")


def _snapshot_file(name: str) -> str:
    return f"opponents/{name}.pt"


def continuation_of(run_folder: Path) -> Path:
    """Where a run of `mlagents-learn` is resumed, since its own folder is never changed."""
    return run_folder.parent / f"{run_folder.name}-drillyard"


def delivered_checkpoint(behavior_folder: Path) -> Path:
    """The one that a run stands for. Every command that is given a folder goes by this."""
    folder = behavior_folder.resolve()
    return behavior_folder / Manifest(folder.parent).delivered(name_of_file(folder.name))


def find_checkpoints(path: Path) -> dict[str, Path]:
    """By behavior: the file itself, or the delivered one of a behavior's folder or of each behavior in a run."""
    if path.is_file():
        if path.suffix.lower() == ".onnx":
            raise InputError(f"{path} is already a model, not a checkpoint. Give a run's folder or a .pt file.")
        return {name_of_file(path.parent.resolve().name): path}
    found = Manifest(path).checkpoints()
    if not found and (own := latest_first(path, path.glob("*.pt"))):
        found = {name_of_file(path.resolve().name): own}
    if not found:
        problem = "holds no checkpoint" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}. Give a run's folder, such as results/ppo, or a .pt file.")
    continuation = continuation_of(next(iter(found.values()))[0].resolve().parents[1])
    if Manifest(continuation).checkpoints():
        log.warning(f"Using {path}, whose training went on in {continuation}. Name that run for the later weights.")
    delivered = {name: delivered_checkpoint(files[0].parent) for name, files in found.items()}
    return {
        name: _first_undamaged(sorted(own, key=lambda file: file != delivered[name])) for name, own in found.items()
    }


def _first_undamaged(files: Sequence[Path]) -> Path:
    """If all are damaged, the first, so that opening it says what is wrong."""
    for index, file in enumerate(files):
        try:
            if not is_mlagents_content(content := read_content(file)):
                Checkpoint.from_content(content, file)
        except DamagedCheckpointError:
            continue
        for damaged in files[:index]:
            log.warning(f"{damaged} is damaged. Using {file.name} instead.")
        return file
    return files[0]


def open_checkpoint(
    path: Path, sensors: Sequence[ObservationSpec] | None = None, fallback: BehaviorSpec | None = None
) -> Checkpoint:
    """A checkpoint of ML-Agents lacks its sensors' shapes. They come from `sensors`, its ONNX model or `fallback`."""
    content = read_content(path)
    if is_mlagents_content(content):
        from drillyard.checkpoints.mlagents import convert  # It loads torch.

        checkpoint = convert(content, path, sensors, fallback)
    else:
        checkpoint = Checkpoint.from_content(content, path)
    if not checkpoint.is_finite:
        raise InputError(
            f"{path} was saved after training had diverged: its weights are not finite. "
            "Use an earlier numbered .pt file of that run."
        )
    return checkpoint
