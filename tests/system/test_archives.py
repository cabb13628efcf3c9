"""Every reader of an archive refuses one that unpacks to too much, in little memory."""

import io
import tracemalloc
import zipfile

import pytest

from drillyard.checkpoints.checkpoint import DamagedCheckpointError, read_content
from drillyard.demos import demo_sources
from drillyard.errors import InputError
from drillyard.experience.table import UnusableTableError, load_table
from drillyard.export.sb3 import _load_arrays, read_policy
from drillyard.system.archives import refuse_oversized


def zeros(megabytes, method=zipfile.ZIP_DEFLATED, stated=None):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method, compresslevel=1) as archive:
        with archive.open("data", "w") as member:
            for _ in range(megabytes):
                member.write(bytes(1_000_000))
        if stated:
            archive.getinfo("data").file_size = stated
    return file.getvalue()


def test_every_reader_refuses_with_both_sizes(tmp_path, monkeypatch):
    (path := tmp_path / "large").write_bytes(large := zeros(101))
    with zipfile.ZipFile(outer := tmp_path / "outer.zip", "w") as archive:
        archive.writestr("data", "{}")
        archive.writestr("policy.pth", large)
    monkeypatch.setattr(demo_sources, "usable_memory", lambda: 100_000_000)
    tracemalloc.start()
    try:
        for read, file, error in [
            (read_content, path, DamagedCheckpointError),
            (read_policy, path, InputError),
            (read_policy, outer, InputError),
            (_load_arrays, path, InputError),
            (demo_sources.read_dataset, path, InputError),
            (lambda file: load_table(None, file), path, UnusableTableError),
        ]:
            with pytest.raises(error, match=r"unpacks to 101\.0 MB, and the limit is 100\.0 MB"):
                read(file)
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


def test_a_size_must_be_true_and_may_be_large_in_a_large_file(monkeypatch):
    monkeypatch.setattr("drillyard.system.archives._ALWAYS_ALLOWED_BYTES", 2_000_000)
    refuse_oversized(zeros(2))
    refuse_oversized(zeros(3, zipfile.ZIP_STORED))
    for archive in (zeros(3), zeros(3, stated=10), zeros(1, zipfile.ZIP_BZIP2)):
        with pytest.raises(zipfile.BadZipFile):
            refuse_oversized(archive)
