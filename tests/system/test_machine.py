import platform
from types import SimpleNamespace

import psutil
import pytest

from drillyard.system.machine import describe_bytes, free_memory, usable_cores, usable_memory

GB = 10**9


@pytest.fixture
def cgroup(tmp_path, monkeypatch):
    """Writes control files for a process that holds 1 GB on a host with 64 GB free."""
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=64 * GB))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda self: SimpleNamespace(rss=GB))

    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n", encoding="ascii")
        return tmp_path

    return write


@pytest.mark.parametrize(("allowed", "physical", "cores"), [(32, 16, 16), (24, 16, 16), (4, 16, 4), (32, None, 32)])
def test_cores_are_the_physical_ones_that_affinity_and_quota_allow(monkeypatch, allowed, physical, cores):
    monkeypatch.setattr("joblib.cpu_count", lambda: allowed)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical=True: 32 if logical else physical)
    assert usable_cores() == cores


@pytest.mark.skipif(not hasattr(psutil.Process, "cpu_affinity"), reason="This system has no affinity.")
def test_cores_respect_affinity():
    process = psutil.Process()
    before = process.cpu_affinity()
    process.cpu_affinity(before[:1])
    try:
        assert usable_cores() == 1
    finally:
        process.cpu_affinity(before)


@pytest.mark.parametrize(
    ("files", "gigabytes"),
    [
        ({}, 64),
        ({"memory.max": "max"}, 64),
        ({"memory.max": 4 * GB}, 3),
        ({"memory/memory.limit_in_bytes": 8 * GB}, 7),
        ({"memory/memory.limit_in_bytes": 2**63}, 64),
    ],
)
def test_memory_is_what_a_containers_limit_leaves(cgroup, files, gigabytes):
    assert usable_memory(cgroup(files)) == gigabytes * GB


def test_sizes_are_given_in_a_readable_unit():
    assert [describe_bytes(2_340_000), describe_bytes(26 * GB)] == ["2.3 MB", "26.0 GB"]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Other allocators give pages back by themselves.")
def test_freed_blocks_between_living_ones_leave_the_process():
    blocks = [bytearray(60_000) for _ in range(2000)]
    blocks = blocks[::20]
    before = psutil.Process().memory_info().rss
    free_memory()
    assert before - psutil.Process().memory_info().rss > 80_000_000
