"""Short runs on workers, and what they logged."""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import gymnasium
import numpy as np

import drillyard

SMALL = {"network_settings": {"hidden_units": 16}, "summary_freq": 1000}
PPO = SMALL | {"hyperparameters": {"batch_size": 128, "buffer_size": 512, "learning_rate": 0.01}}
OFF_POLICY = {"batch_size": 64, "steps_per_update": 16, "learning_rate": 0.01, "tau": 0.05}


class Logged(drillyard.StatsWriter):
    def __init__(self):
        self.values = defaultdict(list)

    def write_stats(self, category, values, step):
        for tag, summary in values.items():
            self.values[tag] += summary.full_dist


def run(tmp_path, env, behavior, blocks, **flags):
    """The result, and every value that was logged by tag."""
    logged, config = Logged(), {"default_settings": behavior, **blocks}
    result = drillyard.train(config, env=env, results_dir=tmp_path, seed=1, stats_writers=[logged], **flags)
    return result, logged.values


class Gauge(gymnasium.Env):
    """Shows numbers near 1800 with an offset of its own. Its process dies when it can remove the file `fuse`."""

    observation_space, action_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,)), gymnasium.spaces.Discrete(2)

    def __init__(self, fuse=None):
        self.fuse, self.steps = fuse, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.offset = getattr(self, "offset", None) or self.np_random.normal(1800, 0.05)
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        if self.fuse and self.steps == 300:
            with suppress(FileNotFoundError):  # Another worker has been first.
                Path(self.fuse).unlink()
                os._exit(9)
        return self.observe(), self.offset * action, self.steps % 7 == 0, False, {}

    def observe(self):
        return self.np_random.normal(self.offset, (0.1, 50)).astype(np.float32)
