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

from drillyard.errors import DrillyardError, RunError
from drillyard.sweep.plan import SweepRaySettings
from drillyard.sweep.process import OUTCOME, STOP_PATIENCE_SECONDS, ProcessRun
from drillyard.sweep.trial import Job, Launcher, RunStatus, SeedRecord
from drillyard.system.files import atomic_writer, write_atomically
from drillyard.system.remote import RayRemote, RemoteLostError, connected, import_ray

log = logging.getLogger(__name__)

_PIECE_BYTES = 16_000_000  # A saved replay buffer may not fit in Ray's object store.
_SCRATCH_KEY = Path("run_logs", "ray_key")  # Names the folder on the node, for as long as that may hold newer files.
_NODE_ERRORS = (RemoteLostError, DrillyardError, TimeoutError)


@contextmanager
def ray_launcher(settings: SweepRaySettings, parallel: int) -> Iterator[Launcher]:
    with connected(settings.address, local_cpus=math.ceil(parallel * settings.cpus)) as ray:
        sizes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if not any(size.get("CPU", 0) >= settings.cpus and size.get("GPU", 0) >= settings.gpus for size in sizes):
            # Not an error, since a cluster may add nodes on demand.
            log.warning(f"No node has {settings.cpus:g} CPUs and {settings.gpus:g} GPUs. Runs wait until one does.")
        yield partial(RayRun, settings)


class RayRun:
    """A `RunHandle`."""

    def __init__(self, settings: SweepRaySettings, job: Job, folder: Path) -> None:
        self._folder = folder
        if not (folder / _SCRATCH_KEY).exists():
            write_atomically(folder / _SCRATCH_KEY, secrets.token_bytes(8))
        self._scratch_name = f"drillyard-sweep-{(folder / _SCRATCH_KEY).read_bytes().hex()}"
        make = partial(_NodeRun, self._scratch_name, f"{folder.parent.name}/{folder.name}")
        self._node = RayRemote(make, num_cpus=settings.cpus, num_gpus=settings.gpus)
        for name, size in _file_sizes(folder).items():  # What an earlier start saved, to resume from.
            for offset in range(0, max(size, 1), _PIECE_BYTES):
                self._node.call("write_piece", name, offset, _read_piece(folder / name, offset))
        self._next_status = self._node.call("start", job)
        self._latest: RunStatus | None = None  # None while it waits for a node.
        self._is_stopped = False
        self._is_fetched = False

    def poll(self) -> RunStatus:
        if not self._next_status.done():
            error = "It never started." if self._is_stopped else None
            return self._latest or RunStatus(SeedRecord(), self._is_stopped, error)
        try:
            self._latest = status = self._next_status.result()
            if status.has_ended:
                self._fetch_files()
            else:
                self._next_status = self._node.call("poll")
        except _NODE_ERRORS as error:
            return RunStatus(SeedRecord(), True, f"Ray lost the run: {str(error) or 'its node does not answer.'}")
        return status

    def stop(self) -> None:
        if not self._is_stopped:
            self._is_stopped = True
            self._node.call("stop")

    def close(self) -> None:
        try:
            if not self._is_fetched and (self._latest or self._next_status.done()):
                self._fetch_files()
        except (OSError, *_NODE_ERRORS):
            log.warning(
                f"The files of {self._folder} could not be fetched. They stay in {self._scratch_name}, in the "
                "temporary folder of their node, where the run's next start looks for them."
            )
        finally:
            self._node.end(patience=0)

    def _fetch_files(self) -> None:
        """The node keeps its copy until this one is whole."""
        sizes, pruned = self._node.call("finish").result(timeout=2 * STOP_PATIENCE_SECONDS)
        # The logs and the outcome come last, because they mark the other files as complete.
        for name in sorted(sizes, key=lambda name: (Path(name) == OUTCOME, Path(name).parent == OUTCOME.parent)):
            with atomic_writer(self._folder / name) as file:
                for offset in range(0, sizes[name], _PIECE_BYTES):
                    file.write(self._node.call("read_piece", name, offset).result())
        for name in pruned:
            (self._folder / name).unlink(missing_ok=True)
        (self._folder / _SCRATCH_KEY).unlink()
        self._is_fetched = True
        with suppress(*_NODE_ERRORS):
            self._node.call("discard").result()


class _NodeRun:
    """The object on the node. Ray ends it when the sweep dies, and the run's process ends with it."""

    def __init__(self, scratch_name: str, run_name: str) -> None:
        if not import_ray().get_gpu_ids():  # Ray hides the others only from an actor that has reserved some.
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        self._scratch = Path(tempfile.gettempdir(), scratch_name)
        self._scratch.mkdir(mode=0o700, exist_ok=True)
        self._folder = self._scratch / run_name
        self._received = self._scratch / "received"
        shutil.rmtree(self._received, ignore_errors=True)
        self._received.mkdir()
        self._write_error: OSError | None = None

    def write_piece(self, name: str, offset: int, piece: bytes) -> None:
        path = self._received / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab" if offset else "wb") as file:
                file.write(piece)
        except OSError as error:  # No one waits for this call, so `start` reports it.
            self._write_error = error

    def start(self, job: Job) -> RunStatus:
        if self._write_error:
            raise RunError(f"{socket.gethostname()} cannot store its files: {self._write_error}")
        if not self._folder.exists():  # Otherwise it is what an earlier start could not send back.
            self._folder.parent.mkdir(exist_ok=True)
            self._received.rename(self._folder)
        self._first_files = _file_sizes(self._folder)
        self._run = ProcessRun(job, self._folder)
        return self.poll()

    def poll(self) -> RunStatus:
        status = self._run.poll()
        return replace(status, error=status.error and f"On {socket.gethostname()}: {status.error}")

    def stop(self) -> None:
        self._run.stop()

    def finish(self) -> tuple[dict[str, int], set[str]]:
        """The size of each file, and those that the run itself has removed, such as old checkpoints."""
        self._run.close()
        sizes = _file_sizes(self._folder)
        return sizes, self._first_files.keys() - sizes.keys()

    def read_piece(self, name: str, offset: int) -> bytes:
        return _read_piece(self._folder / name, offset)

    def discard(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)

    def close(self) -> None:
        """Leaves the files on the node, so that the run's next start can resume from them."""


def _file_sizes(folder: Path) -> dict[str, int]:
    files = (path for path in folder.rglob("*") if path.is_file() and path != folder / _SCRATCH_KEY)
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}


def _read_piece(path: Path, offset: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(_PIECE_BYTES)
