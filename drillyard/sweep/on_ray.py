"""A run on a node of a Ray cluster. It trains in a temporary folder there, and its files are then sent back."""

import logging
import math
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from drillyard.cluster import connected, import_ray
from drillyard.files import atomic_writer
from drillyard.sweep.job import Job, Launcher, Progress
from drillyard.sweep.process import STOP_PATIENCE_SECONDS, ProcessRun
from drillyard.sweep.settings import RaySettings

log = logging.getLogger(__name__)

_PIECE_BYTES = 16_000_000  # A saved replay buffer may not fit in Ray's object store.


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

    def __init__(self, job: Job, name: str, working_directory: str) -> None:
        self._scratch = Path(tempfile.mkdtemp(prefix="drillyard-sweep-"))
        self._folder = self._scratch / name
        start = Path(working_directory)
        self._run = ProcessRun(job, self._folder, start if start.is_dir() else None)

    def poll(self) -> Progress:
        progress = self._run.poll()
        return replace(progress, error=progress.error and f"On {socket.gethostname()}: {progress.error}")

    def stop(self) -> None:
        self._run.stop()

    def file_sizes(self) -> dict[str, int]:
        self._run.close()
        files = (path for path in self._folder.rglob("*") if path.is_file())
        return {path.relative_to(self._folder).as_posix(): path.stat().st_size for path in files}

    def read_piece(self, name: str, offset: int) -> bytes:
        with (self._folder / name).open("rb") as file:
            file.seek(offset)
            return file.read(_PIECE_BYTES)

    def discard(self) -> None:
        self._run.close()
        shutil.rmtree(self._scratch, ignore_errors=True)


class RayRun:
    def __init__(self, host_class: Any, job: Job, folder: Path) -> None:
        self._ray, self._folder = import_ray(), folder
        self._host = host_class.remote(job, f"{folder.parent.name}/{folder.name}", str(Path.cwd()))
        self._asked = self._host.poll.remote()
        self._latest: Progress | None = None  # None while it waits for a node.
        self._is_stopped = False

    def poll(self) -> Progress:
        if not self._ray.wait([self._asked], timeout=0)[0]:
            return self._latest or Progress([], self._is_stopped, "It never started." if self._is_stopped else None)
        try:
            self._latest = progress = self._ray.get(self._asked)
            if progress.has_ended:
                self._fetch_files()
            else:
                self._asked = self._host.poll.remote()
        except self._ray.exceptions.RayError as error:
            return Progress([], True, f"Ray lost the run: {str(error).strip()}")
        return progress

    def stop(self) -> None:
        if not self._is_stopped:
            self._is_stopped = True
            self._host.stop.remote()

    def close(self) -> None:
        try:
            if self._latest or self._ray.wait([self._asked], timeout=0)[0]:
                with suppress(self._ray.exceptions.RayError):
                    self._ray.get(self._host.discard.remote(), timeout=2 * STOP_PATIENCE_SECONDS)
        finally:
            self._ray.kill(self._host)

    def _fetch_files(self) -> None:
        if self._folder.exists():  # From an earlier attempt, whose curves would mix with these.
            shutil.rmtree(self._folder)
        for name, size in self._ray.get(self._host.file_sizes.remote()).items():
            with atomic_writer(self._folder / name) as file:
                for offset in range(0, size, _PIECE_BYTES):
                    file.write(self._ray.get(self._host.read_piece.remote(name, offset)))
