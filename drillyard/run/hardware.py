"""The device, threads and memory that a behavior's networks use, and the thread that their updates run in."""

import logging
import math
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar

import torch

from drillyard.config.behavior import BehaviorSettings
from drillyard.errors import InputError, RunError
from drillyard.networks.actor import Actor
from drillyard.networks.body import multiplications
from drillyard.specs import BehaviorSpec
from drillyard.system.machine import describe_bytes, usable_cores, usable_memory

log = logging.getLogger(__name__)

# n threads need n^2 times this many multiplications in a minibatch, or waking them costs more than it saves.
_WORK_UNIT = 8_000_000
_LEAST_WORK_FOR_A_GPU = 5_000_000  # The actor's share of a batch.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "MKL_NUM_THREADS")
_users_threads = ContextVar("users_threads", default=0)  # Torch's count before `torch_threads` first changed it.

_POLL_SECONDS = 0.2  # On Windows, Ctrl+C does not end a wait.


def choose_device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.ones(1, device=device).cpu()
    except Exception as error:  # Each backend has its own way to say that it is missing.
        raise InputError(
            f"The torch device '{name}' cannot be used: {str(error).splitlines()[0][:200]}\n"
            "Use --torch-device cpu, or install a build of PyTorch that supports it."
        ) from error
    return device


def device_for(name: str | None, spec: BehaviorSpec, settings: BehaviorSettings) -> torch.device:
    """Unless one is named, the CPU for a small network, whose steps take less time there than a GPU's launches do."""
    device = choose_device(name)
    if name is None and device.type != "cpu":
        with torch.random.fork_rng(devices=[]):
            actor = Actor.of(spec, settings)
        if multiplications(actor) * settings.hyperparameters.batch_size < _LEAST_WORK_FOR_A_GPU:
            return torch.device("cpu")
    return device


def threads_for_update(networks: torch.nn.Module, batch_size: int) -> int:
    """Never more than the user allows, by a variable or by `torch.set_num_threads`."""
    values = (os.environ.get(name, "").split(",")[0].strip() for name in _THREAD_VARIABLES)  # "4,2" is for nesting.
    limits = [int(value) for value in values if value.isdecimal() and int(value)]
    useful = math.isqrt(multiplications(networks) * batch_size // _WORK_UNIT)
    return max(1, min(useful, usable_cores(), _users_threads.get() or torch.get_num_threads(), *limits))


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    token = _users_threads.set(_users_threads.get() or before)
    if count != before:
        torch.set_num_threads(count)
    try:
        yield
    finally:
        _users_threads.reset(token)
        if count != before:
            torch.set_num_threads(before)


def reserve_memory(behavior: str, needed: int, promised: int) -> None:
    """`promised` is what other behaviors' buffers will take. Pages count as used only once they are written."""
    available = usable_memory() - promised
    if needed > available:
        raise InputError(
            f"The buffer of '{behavior}' needs {describe_bytes(needed)}, and {describe_bytes(max(available, 0))} of "
            "memory is free. Lower buffer_size, or make the observations smaller. Uncompressed images take a quarter "
            "of the room as PNG or with --float-images-as-bytes."
        )
    log.info(f"{behavior}: its buffer will need {describe_bytes(needed)} of memory.")


@contextmanager
def explaining_allocations() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, RunError) as error:  # On a CPU, torch has no class of error for this.
        if not re.search(r"DefaultCPUAllocator|(CUDA|MPS backend) out of memory", str(error)):
            raise
        raise InputError(
            "The networks or their batches do not fit in memory. Lower hidden_units, memory_size or batch_size."
        ) from error


class Learner:
    """Runs the updates of all behaviors one after the other, so that they do not fight for cores."""

    def __init__(self, game_processes: int = 0) -> None:
        # The loop works only while the games wait, so it shares their cores.
        self.spare_cores = max(usable_cores() - max(game_processes, 1), 1)
        self._executor = ThreadPoolExecutor(1, "drillyard-learner")
        self._latest: Future[None] | None = None

    @property
    def is_idle(self) -> bool:
        return self._latest is None or self._latest.done()

    def run(self, update: Callable[[], None], threads: int) -> None:
        self.wait()
        _run_with(threads, update)

    def start(self, update: Callable[[], None], threads: int) -> Future[None]:
        self._latest = self._executor.submit(_run_with, threads, update)
        return self._latest

    def wait(self) -> None:
        """Until every update has ended. Their errors stay in their futures."""
        while self._latest and not self._latest.done():
            wait([self._latest], _POLL_SECONDS)

    def close(self) -> None:
        self._executor.shutdown()


def _run_with(threads: int, update: Callable[[], None]) -> None:
    with torch_threads(threads):
        update()
