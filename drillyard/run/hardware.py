"""The device, threads and memory that a behavior's networks use."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from drillyard.errors import InputError
from drillyard.machine import describe_bytes, usable_cores, usable_memory
from drillyard.specs import BehaviorSpec

log = logging.getLogger(__name__)

# Multiplications in a minibatch for each thread. Below this, waking a thread costs more than it saves.
_WORK_PER_THREAD = 20_000_000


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


def threads_for_update(networks: torch.nn.Module, spec: BehaviorSpec, batch_size: int) -> int:
    """Counts a multiplication for each weight, and a few hundred for each pixel that a convolution passes over."""
    pixels = sum(math.prod(sensor.shape) for sensor in spec.observations if sensor.is_image)
    multiplications = batch_size * (sum(map(torch.numel, networks.parameters())) + 200 * pixels)
    return max(1, min(usable_cores(), multiplications // _WORK_PER_THREAD))


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    if count != before:
        torch.set_num_threads(count)
    try:
        yield
    finally:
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
