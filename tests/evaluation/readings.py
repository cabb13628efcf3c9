"""Environments whose observations repeat, and that note their actions. Runs on them are in tests/stored/spaces."""

from copy import deepcopy

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

STEPS = 4
SENSES = {
    "board": spaces.Box(0, 1, (5, 5, 6), bool),
    "frames": spaces.Box(0, 255, (2, 5, 5, 1), np.uint8),
    "tiles": spaces.Box(0, 255, (5, 5, 1), np.uint8),
}


class Tape(gymnasium.Env):
    def __init__(self, observations, actions, prize=1.0):
        self.observation_space, self.action_space, self.prize, self.taken = observations, actions, prize, []
        self.seen = [_sample(observations, step) for step in range(STEPS + 1)]

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.seen[0], {}

    def step(self, action):
        self.taken.append(deepcopy(action))
        self.steps += 1
        return self.seen[self.steps], self.prize, self.steps == STEPS, False, {}


def _sample(space, step):
    """By formula and key, so that it depends neither on a random generator nor on the order of the keys."""
    if isinstance(space, spaces.Dict):
        return {key: _sample(part, step + ord(key[0])) for key, part in space.items()}
    waves = (1 + np.sin(np.arange(space.low.size) ** 2 + 2 * step)).reshape(space.shape) / 2
    return waves > 0.5 if space.dtype == bool else (waves * np.minimum(space.high, 9)).astype(space.dtype)


def pictures():
    return wrappers.ClipAction(Tape(spaces.Dict(SENSES), spaces.Box(-2, 2, (2,))))


def cube():
    return Tape(spaces.Box(0, 1, (5, 5, 5), bool), spaces.Box(-1e30, 1e30, (2,)))


def wrapped():
    return wrappers.NormalizeObservation(Tape(spaces.Box(0, 9, (3,)), spaces.Box(0, np.inf, (2,))))
