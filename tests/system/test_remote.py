import os
import signal
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from drillyard.errors import InputError, RunError
from drillyard.system import remote as remote_module
from drillyard.system.remote import ProcessRemote, RayRemote, RemoteLostError, connected

NOTEBOOK = """
import os, pathlib, time
from drillyard.errors import InputError

class Notebook:
    def __init__(self):
        self.lines = []
    def add(self, line):
        print("noise")
        self.lines.append(line)
        return len(self.lines)
    def echo(self, value):
        return value
    def refuse(self):
        raise InputError("No.")
    def divide(self):
        return 1 / 0
    def crash(self):
        os._exit(3)
    def fork(self):
        if not os.fork():
            time.sleep(600)
    def close(self):
        pathlib.Path("closed").write_text(str(len(self.lines)))
"""


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    """Makes an object whose module only this process's import path leads to."""
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "remote_notebook.py").write_text(NOTEBOOK)
    monkeypatch.syspath_prepend(tmp_path / "code")
    monkeypatch.chdir(tmp_path)
    return lambda: __import__("remote_notebook").Notebook()


def check_calls_errors_and_losses(start):
    closing, crashing = start(), start()
    try:
        calls = [closing.call("add", line) for line in ("short", "long" * 100_000, "short")]
        assert [call.result(60) for call in calls] == [1, 2, 3]
        with pytest.raises(InputError, match="No") as refusal:
            closing.call("refuse").result(60)
        assert "in refuse" in refusal.value.__notes__[0]
        with pytest.raises(RunError, match="ZeroDivisionError"):
            closing.call("divide").result(60)
        for call in crashing.call("crash"), crashing.call("add", ""):
            assert isinstance(call.exception(60), RemoteLostError)
        loss = crashing.call("add", "").exception(60)
    finally:
        crashing.end(0)
        closing.end(60)
    assert Path("closed").read_bytes() == b"3"
    return str(loss)


def test_a_process_answers_in_order_and_reports_errors_and_its_loss(notebook):
    assert check_calls_errors_and_losses(partial(ProcessRemote, "it", notebook)) == "its process exited with status 3"


def test_a_ray_actor_answers_in_order_and_reports_errors_and_its_loss(notebook):
    pytest.importorskip("ray")
    with connected(None, local_cpus=1):
        assert "actor" in check_calls_errors_and_losses(partial(RayRemote, notebook, num_cpus=0))


def test_another_version_is_refused_before_anything_is_made(monkeypatch, tmp_path):
    monkeypatch.setattr(remote_module, "__version__", "0.0.0")
    remote = ProcessRemote("it", (tmp_path / "made").touch)
    assert "0.0.0" in str(remote.call("anything").exception(60))
    remote.end(60)
    assert not (tmp_path / "made").exists()


@pytest.mark.skipif(os.name == "nt", reason="Needs SIGSTOP.")
def test_a_frozen_process_does_not_hold_up_its_caller(notebook):
    remote = ProcessRemote("it", notebook)
    remote.call("add", "").result(60)
    remote.child.process.send_signal(signal.SIGSTOP)
    call = remote.call("add", "long" * 1_000_000)
    remote.end(0)
    assert "was killed" in str(call.exception(60))


@pytest.mark.skipif(os.name == "nt", reason="Needs fork.")
def test_a_crash_is_noticed_although_a_fork_of_the_process_lives_on(notebook):
    remote = ProcessRemote("it", notebook)
    try:
        remote.call("fork").result(60)
        remote.child.note_descendants()
        assert "status 3" in str(remote.call("crash").exception(20))
    finally:
        remote.end(0)


def test_arrays_of_every_kind_come_back_the_same_and_writable(notebook):
    table = np.arange(12, dtype=np.float32).reshape(3, 4)
    arrays = [table, table.T, table[:, ::2], table[:, :0], table > 3, np.array(7), np.array(["a", None]), np.ones(9999)]
    remote = ProcessRemote("it", notebook)
    echoes = remote.call("echo", arrays).result(60)
    remote.end(60)
    for array, echo in zip(arrays, echoes, strict=True):
        np.testing.assert_array_equal(echo, array, strict=True)
        assert echo.flags.writeable
