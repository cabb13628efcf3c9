"""Gymnasium environments whose every value can be predicted."""

import os
import time

import gymnasium
import numpy as np
from gymnasium import spaces


class Counter(gymnasium.Env):
    """Shows (episode, step), and pays 1 plus the action."""

    observation_space = spaces.Box(0, np.inf, (2,))
    action_space = spaces.Discrete(3)

    def __init__(self, length=2, terminates=False, truncates=True, fail_at=None, hang_at=None, exit_at=None):
        self.length, self.flags = length, (terminates, truncates)
        self.fail_at, self.hang_at, self.exit_at = fail_at, hang_at, exit_at
        self.state, self.steps, self.closed = np.array([-1, 0], np.float32), 0, False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state[:] = self.state[0] + 1, 0
        return self.state.copy(), self.info()

    def step(self, action):
        self.steps += 1
        if self.steps == self.fail_at:
            raise ZeroDivisionError("on purpose")
        if self.steps == self.hang_at:
            time.sleep(600)
        if self.steps == self.exit_at:
            os._exit(3)
        self.state[1] += 1
        terminated, truncated = self.flags if self.state[1] == self.length else (False, False)
        return self.state.copy(), 1.0 + action, terminated, truncated, self.info()

    def info(self):
        return {}

    def close(self):
        self.closed = True


class Informative(Counter):
    """Forbids the action that equals its step, and reports that step as a statistic."""

    def info(self):
        return {"action_mask": np.arange(3) != self.state[1], "stats": {"Step": float(self.state[1])}}


class Tunable(Counter):
    """Reports its process, and the parameter `mass` as it stood when the episode began."""

    mass = episode_mass = -1.0

    def set_parameters(self, parameters):
        self.mass = parameters["mass"]

    def reset(self, **arguments):
        print("Chatter that must not disturb the trainer.")
        self.episode_mass = self.mass
        return super().reset(**arguments)

    def info(self):
        return {"stats": {"Mass": self.episode_mass, "Process": os.getpid()}}


def stat_values(reports, key):
    return [stat.value for report in reports for stat in report.stats if stat.key == key]
