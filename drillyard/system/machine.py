"""The cores and memory that this process may use, which in a container are not the host's."""

import math
import os
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")


def usable_cores(cgroup: Path = _CGROUP) -> int:
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if hasattr(psutil.Process, "cpu_affinity"):
        cores = min(cores, len(psutil.Process().cpu_affinity()))
    quota = _numbers(cgroup / "cpu.max") or _numbers(cgroup / "cpu/cpu.cfs_quota_us", cgroup / "cpu/cpu.cfs_period_us")
    if len(quota) == 2 and quota[0] > 0:
        cores = min(cores, math.ceil(quota[0] / quota[1]))
    return cores


def usable_memory(cgroup: Path = _CGROUP) -> int:
    """Bytes that this process can still take."""
    limits = _numbers(cgroup / "memory.max") or _numbers(cgroup / "memory/memory.limit_in_bytes")
    held = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - held for limit in limits)])


def describe_bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def _numbers(*paths: Path) -> list[int]:
    """The numbers in cgroup files; none where a file is absent or says "max"."""
    try:
        return [int(word) for path in paths for word in path.read_text(encoding="ascii").split()]
    except (OSError, ValueError):
        return []
