from contextlib import ExitStack

import pytest

from drillyard.config.loader import load_settings
from drillyard.envs.sources import create_pool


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
