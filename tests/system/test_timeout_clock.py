"""Time in which the trainer does not listen counts against nobody."""

import sys
import time
from concurrent.futures import Future
from functools import partial
from types import SimpleNamespace

import pytest

from drillyard.errors import RunError
from drillyard.run.workers.group import WorkerGroup, WorkerHandle
from drillyard.system.processes import Child, timeout_clock
from tests.envs.driving import next_report, play, play_on
from tests.envs.toys import Tunable


@pytest.fixture
def suspend(monkeypatch):
    """Moves the system's clock an hour on, as a process sees it that was stopped for so long."""
    real, hours = time.monotonic, []
    monkeypatch.setattr(time, "monotonic", lambda: real() + 3600 * len(hours))
    for name in ("_read_at", "skipped"):  # Put back afterwards, with the system's clock.
        monkeypatch.setattr(timeout_clock, name, getattr(timeout_clock, name))
    return lambda: hours.append(1)


def test_the_clock_counts_short_waits_and_leaves_out_long_gaps(monkeypatch):
    readings = iter([100, 100.25, 100.5, 4000, 4000.25])
    monkeypatch.setattr("drillyard.system.processes.time", SimpleNamespace(monotonic=lambda: next(readings)))
    clock = type(timeout_clock)()
    assert [clock.now() for _ in range(4)] == [100.25, 100.5, 101, 101.25]


def test_a_build_outlives_a_suspension_while_it_connects_and_in_a_step(start_pool, launcher, free_port, suspend):
    arguments = ["--scene", "balance", "--step-ms", "300"]
    pool = start_pool(launcher, base_port=free_port, env_args=arguments, max_lifetime_restarts=0)
    process = pool._adapters[0]._child.process
    for _ in range(2):
        suspend()
        play(pool, 1)
    assert process.poll() is None


def test_the_editor_is_still_waited_for(start_pool, free_port, suspend):
    pool = start_pool(editor_port=free_port)
    suspend()
    assert pool.receive() is None


def test_a_subprocess_outlives_a_suspension(start_pool, suspend):
    pool = start_pool(partial(Tunable, hang_at=1), subprocesses=True, max_lifetime_restarts=0)
    play(pool, 1)
    suspend()
    assert pool.receive() is None
    process = pool._adapters[0]._remote.child.process
    assert process.poll() is None
    process.kill()  # Closing would wait for it.


def test_a_worker_outlives_a_suspension(suspend):
    replaced = []
    group = SimpleNamespace(time_budget=1, patience=60, _replace=lambda *arguments: replaced.append(arguments))
    worker = WorkerHandle(0, 0, None, 0, Future(), timeout_clock.now(), has_answered=True)
    suspend()
    WorkerGroup._poll(group, worker, worker.job)
    assert not replaced


def test_a_child_keeps_its_time_to_quit(suspend):
    child = Child("it", [sys.executable, "-c", "import time; time.sleep(0.2)"])
    child.expect_exit()
    suspend()
    child.end(patience=60)
    assert child.process.returncode == 0


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
@pytest.mark.parametrize("failures", [1, 2])
def test_a_build_that_gave_up_during_a_suspension_is_launched_once_more(
    start_pool, launcher, free_port, tmp_path, suspend, failures
):
    build = tmp_path / "Impatient.x86_64"
    build.write_text(
        f'#!/bin/sh\necho >> "$0.starts"\n[ $(wc -l < "$0.starts") -gt {failures} ] && exec "{launcher}" "$@"\n',
        encoding="utf-8",
    )
    build.chmod(0o755)
    pool = start_pool(build, base_port=free_port)
    pool._adapters[0]._child.process.wait()
    suspend()
    if failures == 1:
        assert next_report(pool).steps
    else:
        with pytest.raises(RunError, match="before it connected"):
            play_on(pool)
