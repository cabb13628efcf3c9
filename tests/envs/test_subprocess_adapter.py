import os
import subprocess
import sys
import threading
from functools import partial

import psutil
import pytest
from numpy.testing import assert_array_equal

from drillyard.errors import InputError, RunError
from tests.envs.driving import ends_soon, only_steps, play, play_on, play_until, sampler
from tests.envs.toys import Counter, Tunable, stat_values


def test_subprocesses_give_the_same_steps_as_copies_in_this_process(start_pool):
    here, there = (play(start_pool("gym:CartPole-v1", num_envs=2, subprocesses=on), 30) for on in (False, True))
    assert sum(only_steps(report).ended for report in here) > 2
    for ours, theirs in zip(map(only_steps, here), map(only_steps, there), strict=True):
        assert_array_equal(ours.observations[0], theirs.observations[0])
        assert_array_equal(ours.endings, theirs.endings)


def test_a_subprocess_that_dies_is_replaced_gets_the_parameters_again_and_none_is_left(start_pool, caplog):
    pool = start_pool(lambda: Tunable(exit_at=9), subprocesses=True, parameters={"mass": sampler("constant", value=2)})
    reports = play(pool, 1)
    pool.set_parameters({"mass": sampler("constant", value=5)})
    reports += play_until(pool, lambda reports: reports and reports[-1].ended_generations)
    first, *_, second = map(int, stat_values(reports, "Process"))
    assert len({first, second, os.getpid()}) == 3
    assert "exited with status 3" in caplog.text
    assert [stat_values([report], "Mass") for report in (reports[0], reports[-1])] == [[2], [5]]
    assert not psutil.pid_exists(first)
    pool.close()
    assert not psutil.pid_exists(second)


def test_what_a_subprocess_started_ends_with_it_even_after_a_crash(start_pool, tmp_path):
    def make():
        helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        (tmp_path / "helper").write_text(str(helper.pid), encoding="utf-8")
        return Counter(exit_at=1)

    pool = start_pool(make, subprocesses=True, max_lifetime_restarts=0)
    with pytest.raises(RunError, match="exited with status 3"):
        play_on(pool)
    helper = psutil.Process(int((tmp_path / "helper").read_text(encoding="utf-8")))
    pool.close()
    assert ends_soon(helper)


def test_an_exception_in_a_subprocess_is_reported_with_its_place(start_pool):
    with pytest.raises(RunError, match=r"Environment 0 raised ZeroDivisionError: on purpose\nAt .*toys\.py"):
        play_on(start_pool(partial(Counter, fail_at=1), subprocesses=True, max_lifetime_restarts=0))


def test_wrong_input_stays_an_input_error_across_the_pipe(start_pool):
    with pytest.raises(InputError, match="Did you mean 'match'"):
        play_on(start_pool("builtin:mach", subprocesses=True))


def test_a_subprocess_that_hangs_is_killed(start_pool):
    pool = start_pool(partial(Tunable, hang_at=1), subprocesses=True, max_lifetime_restarts=0)
    process = psutil.Process(int(stat_values(play(pool, 1), "Process")[0]))
    pool._adapters[0]._timeout = 0.1  # Only now, since a start may be slow.
    with pytest.raises(RunError, match=r"No answer from environment 0 .* raise --timeout-wait"):
        play_on(pool)
    assert ends_soon(process)


def test_a_factory_that_cannot_be_pickled_is_refused(start_pool):
    lock = threading.Lock()
    with pytest.raises(InputError, match="cannot be sent to a subprocess"):
        start_pool(lambda: Counter(lock), subprocesses=True)
