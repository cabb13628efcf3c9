"""A run on a node of a Ray cluster. It trains in a temporary folder there, and its files are then sent back."""

import logging
import math
import os
import secrets
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from drillyard.sweep.job import Job, Launcher, Progress
from drillyard.sweep.process import STOP_PATIENCE_SECONDS, ProcessRun
from drillyard.sweep.settings import RaySettings
from drillyard.sweep.trial import SeedRecord
from drillyard.sweep.worker import OUTCOME
from drillyard.system.cluster import connected, import_ray
from drillyard.system.files import atomic_writer, write_atomically

log = logging.getLogger(__name__)

_PIECE_BYTES = 16_000_000  # A saved replay buffer may not fit in Ray's object store.
_SCRATCH_KEY = Path("run_logs", "ray_key")  # Names the folder on the node, for as long as that may hold newer files.


@contextmanager
def ray_launcher(settings: RaySettings, parallel: int) -> Iterator[Launcher]:
    with connected(settings.address, local_cpus=math.ceil(parallel * settings.cpus)) as ray:
        sizes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if not any(size.get("CPU", 0) >= settings.cpus and size.get("GPU", 0) >= settings.gpus for size in sizes):
            # Not an error, since a cluster may add nodes on demand.
            log.warning(f"No node has {settings.cpus:g} CPUs and {settings.gpus:g} GPUs. Runs wait until one does.")
        yield partial(RayRun, ray.remote(num_cpus=settings.cpus, num_gpus=settings.gpus)(_Host))


class _Host:
    """The actor on the node. Ray ends it when the sweep dies, and the run's process ends with it."""

    def __init__(self, name: str, key: str) -> None:
        if not import_ray().get_gpu_ids():  # Ray hides the others only from an actor that has reserved some.
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        self._scratch = Path(tempfile.gettempdir(), f"drillyard-sweep-{key}")
        self._scratch.mkdir(mode=0o700, exist_ok=True)
        self._folder, self._received = self._scratch / name, self._scratch / "received"
        shutil.rmtree(self._received, ignore_errors=True)
        self._received.mkdir()

    def write_piece(self, name: str, offset: int, piece: bytes) -> None:
        (path := self._received / name).parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab" if offset else "wb") as file:
            file.write(piece)

    def start(self, job: Job, working_directory: str, *sent: None) -> Progress:
        """`sent` are the results of `write_piece`, so that Ray calls this only if all of those succeeded."""
        if not self._folder.exists():  # Otherwise it is what an earlier start could not send back.
            self._folder.parent.mkdir(exist_ok=True)
            self._received.rename(self._folder)
        self._first_files, start = _file_sizes(self._folder), Path(working_directory)
        self._run = ProcessRun(job, self._folder, start if start.is_dir() else None)
        return self.poll()

    def poll(self) -> Progress:
        progress = self._run.poll()
        return replace(progress, error=progress.error and f"On {socket.gethostname()}: {progress.error}")

    def stop(self) -> None:
        self._run.stop()

    def end(self) -> tuple[dict[str, int], set[str]]:
        """The size of each file, and those that the run itself has removed, such as old checkpoints."""
        self._run.close()
        sizes = _file_sizes(self._folder)
        return sizes, self._first_files.keys() - sizes.keys()

    def read_piece(self, name: str, offset: int) -> bytes:
        return _read_piece(self._folder / name, offset)

    def discard(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)


class RayRun:
    def __init__(self, host_class: Any, job: Job, folder: Path) -> None:
        self._ray, self._folder = import_ray(), folder
        if not (folder / _SCRATCH_KEY).exists():
            write_atomically(folder / _SCRATCH_KEY, secrets.token_bytes(8))
        self._key = (folder / _SCRATCH_KEY).read_bytes().hex()
        self._host = host_class.remote(f"{folder.parent.name}/{folder.name}", self._key)
        pieces = [  # What an earlier start saved, to resume from.
            self._host.write_piece.remote(name, offset, _read_piece(folder / name, offset))
            for name, size in _file_sizes(folder).items()
            for offset in range(0, max(size, 1), _PIECE_BYTES)
        ]
        self._asked = self._host.start.remote(job, str(Path.cwd()), *pieces)
        self._latest: Progress | None = None  # None while it waits for a node.
        self._is_stopped = self._is_fetched = False

    def poll(self) -> Progress:
        if not self._ray.wait([self._asked], timeout=0)[0]:
            error = "It never started." if self._is_stopped else None
            return self._latest or Progress(SeedRecord(), self._is_stopped, error)
        try:
            self._latest = progress = self._ray.get(self._asked)
            if progress.has_ended:
                self._fetch_files()
            else:
                self._asked = self._host.poll.remote()
        except self._ray.exceptions.RayError as error:
            return Progress(SeedRecord(), True, f"Ray lost the run: {str(error).strip()}")
        return progress

    def stop(self) -> None:
        if not self._is_stopped:
            self._is_stopped = True
            self._host.stop.remote()

    def close(self) -> None:
        try:
            if not self._is_fetched and (self._latest or self._ray.wait([self._asked], timeout=0)[0]):
                self._fetch_files()
        except (OSError, self._ray.exceptions.RayError):
            log.warning(
                f"The files of {self._folder} could not be fetched. They stay in drillyard-sweep-{self._key}, in the "
                "temporary folder of their node, where the run's next start looks for them."
            )
        finally:
            self._ray.kill(self._host)

    def _fetch_files(self) -> None:
        """The node keeps its copy until this one is whole."""
        sizes, pruned = self._ray.get(self._host.end.remote(), timeout=2 * STOP_PATIENCE_SECONDS)
        # The records that vouch for the other files come last.
        for name in sorted(sizes, key=lambda name: (Path(name) == OUTCOME, Path(name).parent == OUTCOME.parent)):
            with atomic_writer(self._folder / name) as file:
                for offset in range(0, sizes[name], _PIECE_BYTES):
                    file.write(self._ray.get(self._host.read_piece.remote(name, offset)))
        for name in pruned:
            (self._folder / name).unlink(missing_ok=True)
        (self._folder / _SCRATCH_KEY).unlink()
        self._is_fetched = True
        with suppress(self._ray.exceptions.RayError):
            self._ray.get(self._host.discard.remote())


def _file_sizes(folder: Path) -> dict[str, int]:
    files = (path for path in folder.rglob("*") if path.is_file() and path != folder / _SCRATCH_KEY)
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}


def _read_piece(path: Path, offset: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(_PIECE_BYTES)
