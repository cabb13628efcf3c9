"""The cores and memory that this process may use, which in a container are not the host's."""

import ctypes
import gc
import platform
from contextlib import suppress
from pathlib import Path

import joblib
import psutil


def usable_cores() -> int:
    """Physical cores, within the process's affinity and its container's quota."""
    allowed: int = joblib.cpu_count()
    return min(allowed, psutil.cpu_count(logical=False) or allowed)


def usable_memory(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Bytes that this process can still take."""
    available = psutil.virtual_memory().available
    for limit in (cgroup / "memory.max", cgroup / "memory/memory.limit_in_bytes"):  # Of cgroup v2 and v1.
        with suppress(OSError, ValueError):  # The file is absent, or says "max".
            available = min(available, int(limit.read_bytes()) - psutil.Process().memory_info().rss)
    return available


def free_memory() -> None:
    """Collects arrays that are held in cycles, whose size Python does not know, and gives their pages back."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":  # It keeps freed blocks of up to 32 MB, in a heap for each thread.
        ctypes.CDLL(None).malloc_trim(0)


def describe_bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"
