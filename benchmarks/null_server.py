"""The rate of a trainer that does nothing, which no trainer can beat with that player.

python benchmarks/null_server.py
"""

import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from drillyard.config.loader import load_settings
from drillyard.envs.scenes.player import write_launcher
from drillyard.envs.sources import create_pool
from drillyard.specs import Actions

SECONDS = 5


def rate(scene: str, folder: Path) -> float:
    """It still reads each message, since a reply must have an action for each agent that asked."""
    settings = load_settings({"default_settings": {}}, env=write_launcher(folder), env_args=["--scene", scene])
    with closing(create_pool(settings, 0, folder)) as pool:
        pool.start()
        steps, started = 0, None
        while started is None or time.perf_counter() - started < SECONDS:
            if report := pool.receive():
                started, actions = started or time.perf_counter(), {}
                for team, rows in report.steps.items():
                    spec, count = pool.specs[team.behavior].actions, len(rows) - rows.ended
                    actions[team] = Actions(
                        np.zeros((count, spec.continuous_size)), np.zeros((count, len(spec.branches)), int)
                    )
                    steps += count
                pool.send(actions)
        return steps / (time.perf_counter() - started)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("balance", "mimic", "sacrifice"):
            print(f"{name:<10}{rate(name, Path(scratch)):8,.0f} agent steps/s")
