from types import SimpleNamespace

import psutil
import pytest

from drillyard.system.machine import describe_bytes, usable_cores, usable_memory

GB = 10**9


@pytest.fixture
def cgroup(tmp_path, monkeypatch):
    """Writes control files for a process that holds 1 GB on a host with 16 cores and 64 GB free."""
    monkeypatch.setattr(psutil, "cpu_count", lambda logical=True: 32 if logical else 16)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=64 * GB))
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda self: list(range(32)), raising=False)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda self: SimpleNamespace(rss=GB))

    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n", encoding="ascii")
        return tmp_path

    return write


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 16),
        ({"cpu.max": "max 100000"}, 16),
        ({"cpu.max": "400000 100000"}, 4),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu.max": "6400000 100000"}, 16),
        ({"cpu/cpu.cfs_quota_us": 250000, "cpu/cpu.cfs_period_us": 100000}, 3),
        ({"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 16),
    ],
)
def test_cores_respect_a_containers_quota_in_either_cgroup_version(cgroup, files, cores):
    assert usable_cores(cgroup(files)) == cores


def test_cores_respect_affinity(cgroup, monkeypatch):
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda self: [2, 5])
    assert usable_cores(cgroup({"cpu.max": "400000 100000"})) == 2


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
