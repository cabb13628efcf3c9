"""Environments of the stored runs: spaces whose reading a later version could change."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

SPACES = {
    "tiny": (Box(-1e-4, 1e-4, (3,)), Box(-2, 2, (1,))),
    "stacked": (Box(0, 255, (2, 4, 4, 3), np.uint8), Box(-1, 1, (1,))),
    "float_pixels": (Box(0, 255, (5, 5, 3)), Box(-1, 1, (1,))),
    "planes": (Box(0, 1, (7, 5, 5)), Box(-1, 1, (1,))),
    "codes": (Box(0, 5, (5, 5, 3), np.uint8), Box(-1, 1, (1,))),
    "unbounded": (
        Dict([("z", Box(-1, 1, (2,))), ("a", Box(-1, 1, (2,))), ("m", Discrete(3))]),
        Box(-np.inf, np.inf, (2,)),
    ),
}


class Noise(gymnasium.Env):
    """Episodes of four random observations. The reward is the first action."""

    def __init__(self, kind):
        self.observation_space, self.action_space = SPACES[kind]

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.age = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.age += 1
        return self.observation_space.sample(), float(action[0]), self.age == 4, False, {}
