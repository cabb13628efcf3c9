"""`training_status.json`, which says what belongs to a run. Nothing else in its folder is read or removed.

It has the entries of ML-Agents' file of that name, and under `metadata.files` the files in each behavior's folder.
A file is listed before it is written, so a kill leaves none unlisted. This module does not import torch.
"""

import json
import logging
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from drillyard import __version__
from drillyard.errors import InputError
from drillyard.system.files import file_name, name_of_file, write_atomically

log = logging.getLogger(__name__)

VERSION = 2
LATEST, BEST, BEST_MODEL, STATISTICS = "checkpoint.pt", "best.pt", "best.onnx", "statistics.jsonl"
EXPERIENCE = REPLAY_BUFFER, MEMORY_PROBE = "replay_buffer.npz", "memory_probe.npz"
NUMBERED = re.compile(r"(.+)-(\d+)\.(?:pt|onnx)")

_IN_FOLDER = re.compile(r"(opponents/)?(?!\.\.$)[^/\\:]+")  # An untrusted list must not point outside the folder.
_UNNUMBERED_IN_VERSION_1 = re.compile(
    r"checkpoint\.pt|best\.(pt|onnx)|statistics\.jsonl|chosen_settings\.yaml|replay_buffer\.npz"
    r"|dataset-\d+\.npz|novelty-\d+\.png|events\.out\.tfevents\..*"
)


class Manifest:
    def __init__(self, run_folder: Path, is_new: bool = False) -> None:
        """With `is_new`, whatever is left in the folder belongs to no run."""
        self.run_folder = run_folder
        self.path = run_folder / "run_logs" / "training_status.json"
        # By the name of a behavior or a parameter, and "metadata".
        self.entries: dict[str, dict[str, Any]] = {"metadata": {"files": {}}} if is_new else self._read()
        self.is_lost = not self.entries  # The file is missing or damaged.
        self.metadata = self.entries.setdefault("metadata", {})
        self.folders: dict[str, Path] = {}  # By behavior.
        self._files: dict[str, list[str]] = {}
        for behavior, names in self.metadata.get("files", {}).items():
            self.folders[behavior] = run_folder / file_name(behavior)
            self._files[behavior] = list(filter(_IN_FOLDER.fullmatch, names))
        if "files" not in self.metadata:
            self._list_from_disk()

    @property
    def lessons(self) -> dict[str, int]:
        entries = self.entries.items()
        return {name: entry["lesson_num"] for name, entry in entries if isinstance(entry.get("lesson_num"), int)}

    def files(self, behavior: str, pattern: str = "*") -> list[Path]:
        """Those in the behavior's folder that exist."""
        paths = (self.folders[behavior] / name for name in self._files.get(behavior, ()))
        return [path for path in paths if path.match(pattern) and path.exists()]

    def checkpoints(self) -> dict[str, list[Path]]:
        """For each behavior that has any, in the order of `latest_first`."""
        found = {name: latest_first(folder, self.files(name, "*.pt")) for name, folder in self.folders.items()}
        return {name: files for name, files in found.items() if files}

    def delivered(self, behavior: str) -> str:
        """Which checkpoint the run stands for, `LATEST` or `BEST`: the one whose model is at the top of its folder."""
        if recorded := self.entries.get(behavior, {}).get("delivered"):
            return BEST if recorded == BEST else LATEST
        with suppress(OSError, KeyError):  # Earlier releases did not record it.
            folder = self.folders[behavior]
            return BEST if Path(f"{folder}.onnx").read_bytes() == (folder / BEST_MODEL).read_bytes() else LATEST
        return LATEST

    def set_delivered(self, behavior: str, name: str) -> None:
        """Takes effect at the next `write`, as do changes to `outcome_of`."""
        self.entries.setdefault(behavior, {})["delivered"] = name

    def outcome_of(self, behavior: str) -> dict[str, Any]:
        outcome: dict[str, Any] = self.entries.setdefault(behavior, {}).setdefault("outcome", {})
        return outcome

    def all_files(self) -> list[Path]:
        """All listed files and each behavior's model at the top of the run's folder, whether they exist or not."""
        paths = []
        for behavior, names in self._files.items():
            if names:
                folder = self.folders[behavior]
                paths += [*map(folder.joinpath, names), Path(f"{folder}.onnx")]
        return paths

    def add(self, names: Mapping[str, Iterable[str]]) -> None:
        """Lists files, by behavior, that are about to be written."""
        before = sum(map(len, self._files.values()))
        for behavior, own in names.items():
            self.folders[behavior] = self.run_folder / file_name(behavior)
            self._files[behavior] = list(dict.fromkeys([*self._files.get(behavior, ()), *own]))
        if sum(map(len, self._files.values())) > before:
            self.write()

    def drop(self, behavior: str, path: Path) -> None:
        """Takes effect at the next `write`."""
        self._files[behavior].remove(path.relative_to(self.folders[behavior]).as_posix())

    def write(self) -> None:
        self.metadata.update(
            stats_format_version="0.3.0", drillyard_version=__version__, manifest_version=VERSION, files=self._files
        )
        self.metadata["own_temporary_names"] = True  # Up to 0.3.0 the waiting files were named as editors name backups.
        write_atomically(self.path, json.dumps(self.entries, indent=4))

    def _read(self) -> dict[str, dict[str, Any]]:
        try:
            manifest = json.loads(self.path.read_bytes())
            is_newer = manifest["metadata"].get("manifest_version", VERSION) > VERSION
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except (ValueError, KeyError, TypeError, AttributeError):
            log.warning(f"{self.path} is damaged. It will be written anew at the next save.")
            return {}
        if is_newer:
            raise InputError(f"A newer Drillyard wrote {self.run_folder}. Upgrade to read that run.")
        return {name: entry for name, entry in manifest.items() if isinstance(entry, dict)}

    def _list_from_disk(self) -> None:
        """Version 1 and ML-Agents list only checkpoints, and a run of theirs that was killed early lists nothing."""
        saved = {name: entry["checkpoints"] for name, entry in self.entries.items() if "checkpoints" in entry}
        unproven = {}
        for folder in sorted(self.run_folder.glob("*/")):
            name, written_for = name_of_file(folder.name), _written_for(folder)
            has_run_files = any(folder.glob("events.out.tfevents.*")) or Path(f"{folder}.onnx").exists()
            if name in saved or name in written_for or (has_run_files and not written_for and not saved):
                steps = {str(entry.get("steps")) for entry in saved.get(name, ())}
                self.folders[name], self._files[name] = folder, []
                for file in sorted(path.name for path in folder.iterdir()):
                    numbered = NUMBERED.fullmatch(file)
                    is_saved = numbered and numbered[1] == folder.name and (name not in saved or numbered[2] in steps)
                    if is_saved or _UNNUMBERED_IN_VERSION_1.fullmatch(file):
                        self._files[name].append(file)
            elif not written_for and (folder / LATEST).is_file():
                unproven[name] = folder
        self.folders = self.folders or unproven  # These may be read, but have no files to remove.


def latest_first(folder: Path, files: Iterable[Path]) -> list[Path]:
    """A behavior's checkpoints: the latest, the numbered ones among `files`, newest first, and then the best."""
    steps = {path: int(found[2]) for path in files if (found := NUMBERED.fullmatch(path.name))}
    numbered = sorted(steps, key=steps.__getitem__, reverse=True)
    return [path for path in (folder / LATEST, *numbered, folder / BEST) if path.is_file()]


def _written_for(folder: Path) -> set[str]:
    """The behaviors that a folder's files name. Those of a copy name the original."""
    names = {name_of_file(found[1]) for path in folder.glob("*.pt") if (found := NUMBERED.fullmatch(path.name))}
    with suppress(OSError, ValueError, KeyError, TypeError), (folder / STATISTICS).open("rb") as lines:
        return {json.loads(lines.readline())["behavior"]}
    if not names and (folder / BEST).is_file():
        from drillyard.checkpoints.checkpoint import read_content

        with suppress(InputError, KeyError):
            return {read_content(folder / BEST)["behavior"]}
    return names
