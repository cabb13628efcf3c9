"""How a run's files travel to a node and back, with a Ray whose calls are made at once in this process."""

import errno
import os
import tempfile
from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from drillyard.errors import RunError
from drillyard.sweep import on_ray
from drillyard.sweep.plan import SweepRaySettings
from drillyard.sweep.trial import RunStatus, SeedRecord
from drillyard.system.plugins import user_errors


class LocalRemote:
    def __init__(self, make, **options):
        self.node = make()

    def call(self, method, *arguments):
        future = Future()
        try:
            with user_errors("the node"):
                future.set_result(getattr(self.node, method)(*arguments))
        except RunError as error:
            future.set_exception(error)
        return future

    def end(self, patience):
        self.node.close()


class Training:
    """Adds a step to its checkpoint, and prunes old.pt."""

    def __init__(self, job, folder):
        path = folder / "checkpoint.pt"
        path.write_bytes((path.read_bytes() if path.exists() else b"") + b"step ")
        (folder / "old.pt").unlink(missing_ok=True)
        self.poll, self.close = lambda: RunStatus(SeedRecord(), has_ended=job == "ends"), lambda: None


@pytest.fixture
def ray(monkeypatch, tmp_path):
    ray = SimpleNamespace(get_gpu_ids=list, node=tmp_path / "node", folder=tmp_path / "trial-000/seed-1")
    ray.start = lambda job: on_ray.RayRun(SweepRaySettings(), job, ray.folder)
    ray.node.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(ray.node))
    monkeypatch.setattr(on_ray, "import_ray", lambda: ray)
    monkeypatch.setattr(on_ray, "RayRemote", LocalRemote)
    monkeypatch.setattr(on_ray, "ProcessRun", Training)
    monkeypatch.setattr(on_ray, "_PIECE_BYTES", 3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    return ray


def test_a_stopped_run_comes_back_and_resumes_and_only_what_it_pruned_is_gone(ray):
    ray.folder.mkdir(parents=True)
    for name in ("old.pt", "notes.txt"):
        (ray.folder / name).write_bytes(b"mine")
    ray.start("goes on").close()
    (run := ray.start("ends")).poll()
    run.close()
    files = {path.name: path.read_bytes() for path in ray.folder.rglob("*") if path.is_file()}
    assert (files, list(ray.node.iterdir())) == ({"checkpoint.pt": b"step step ", "notes.txt": b"mine"}, [])


def test_after_a_full_disk_the_next_start_finds_the_copy_on_the_node(ray, monkeypatch):
    def full(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    run = ray.start("ends")
    with monkeypatch.context() as patch:
        patch.setattr(on_ray, "atomic_writer", full)
        with pytest.raises(OSError, match="No space"):
            run.poll()
        run.close()
    ray.start("ends").close()
    assert ((ray.folder / "checkpoint.pt").read_bytes(), list(ray.node.iterdir())) == (b"step step ", [])


@pytest.mark.parametrize(("reserved", "visible"), [([], ""), ([1], "1")])
def test_a_run_sees_only_the_gpus_that_it_reserved(ray, reserved, visible):
    ray.get_gpu_ids = lambda: reserved
    ray.start("ends").close()
    assert os.environ["CUDA_VISIBLE_DEVICES"] == visible


def test_a_run_does_not_start_from_files_that_the_node_could_not_store(ray, monkeypatch):
    ray.start("ends").close()
    opened = on_ray.Path.open

    def open_on_full_disk(path, mode="r", **options):
        if mode == "ab":
            raise OSError(errno.ENOSPC, "No space left on device")
        return opened(path, mode, **options)

    monkeypatch.setattr(on_ray.Path, "open", open_on_full_disk)
    run = ray.start("ends")
    assert "No space left" in run.poll().error
    run.close()
    assert (ray.folder / "checkpoint.pt").read_bytes() == b"step "
