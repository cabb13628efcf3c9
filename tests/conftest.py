"""Fixtures that tests of any part may use."""

import os
import socket
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path

import pytest

from drillyard.config.loader import load_settings
from drillyard.envs.scenes.player import write_launcher
from drillyard.envs.sources import create_pool

_PORTS_IN_A_ROW = 8
_PORTS_PER_PROCESS = 400


@pytest.fixture(scope="session")
def launcher(tmp_path_factory):
    """A stand-in for a Unity build, for `--env`. Choose its scene with `--env-args --scene NAME`."""
    return write_launcher(tmp_path_factory.mktemp("build"))


@pytest.fixture(scope="session")
def _port_blocks():
    # Below the ports that systems hand to outgoing connections, which could take one between the trial and the test.
    # Each of xdist's processes has a range of its own, and two suites on one machine rarely start at the same place.
    worker = os.environ.get("PYTEST_XDIST_WORKER")
    slot = os.getppid() + int(worker.removeprefix("gw")) if worker else os.getpid()
    first = 10_000 + slot % 55 * _PORTS_PER_PROCESS
    return cycle(range(first, first + _PORTS_PER_PROCESS, _PORTS_IN_A_ROW))


@pytest.fixture
def free_port(_port_blocks):
    """A port that is free, as are the seven after it."""
    for _ in range(_PORTS_PER_PROCESS // _PORTS_IN_A_ROW):
        first = next(_port_blocks)
        if all(map(_is_free, range(first, first + _PORTS_IN_A_ROW))):
            return first
    raise RuntimeError("No free ports are left in this process's range.")


@pytest.fixture(scope="session")
def real_files():
    """A folder of files from real ML-Agents projects: configs/, demos/, onnx/ and results/."""
    if not (folder := os.environ.get("DRILLYARD_REAL_FILES")):
        pytest.skip("DRILLYARD_REAL_FILES does not name a folder of real ML-Agents files")
    return Path(folder)


def _is_free(port):
    """On every address, and also of an earlier test's closed connections, which linger for a minute."""
    for family in [socket.AF_INET, socket.AF_INET6][: 1 + socket.has_dualstack_ipv6()]:
        with socket.socket(family) as trial:
            try:
                trial.bind(("", port))
            except OSError:
                return False
    return True


@pytest.fixture
def start_pool(tmp_path):
    """Starts a pool from flags or from `settings`, and closes it after the test. `env` may be a factory."""
    with ExitStack() as stack:

        def start(env=None, *, settings=None, parameters=None, seed=7, **flags):
            factory = env if callable(env) else None
            settings = settings or load_settings(
                {"default_settings": {}}, env="python:test:factory" if factory else env, **flags
            )
            pool = create_pool(settings, seed, tmp_path / "logs", factory)
            stack.callback(pool.close)
            if parameters:
                pool.set_parameters(parameters)
            pool.start()
            return pool

        yield start
