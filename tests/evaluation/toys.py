"""Policies written by hand, and environments whose scores are known."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.config.behavior import BehaviorSettings
from drillyard.envs.scenes.scene import Scene
from drillyard.export.model import build_model
from drillyard.specs import TERMINATED, ActionSpec, BehaviorSpec, ObservationSpec, Stat, Steps, Team
from tests.networks.actors import make_actor, sensor


def write_model(path, actor, behavior="Agent", runtime="sentis"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(build_model(actor, behavior, runtime).SerializeToString())
    return path


def write_checkpoint(path, actor, trainer="ppo", **network):
    settings = BehaviorSettings.model_validate(
        {"trainer_type": trainer, "network_settings": {"hidden_units": 8, **network}}
    )
    tensors = {f"actor.{name}": value for name, value in actor.state_dict().items()}
    path.write_bytes(Checkpoint("Agent", actor.spec, settings, "sentis", 0, tensors).to_bytes())
    return path


@torch.no_grad()
def constant(path, action, behavior="Dial"):
    """A model that answers one number with `action`, whatever it sees and whether or not it samples."""
    actor = make_actor([sensor(1)], ActionSpec(1))
    actor.continuous.mean.weight.zero_()
    actor.continuous.mean.bias.fill_(3 * action)
    actor.continuous.log_std.fill_(-20)
    return write_model(path, actor, behavior)


class Dial(gymnasium.Env):
    """Each step pays the action, plus noise."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, noise=0.0, length=1):
        self._noise, self._length, self._bonus, self._steps = noise, length, 0, 0

    def set_parameters(self, parameters):
        self._bonus = parameters["bonus"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self._steps += 1
        reward = action[0] + self._bonus + self._noise * self.np_random.normal()
        is_over = self._steps % self._length == 0
        return np.zeros(1, np.float32), reward, is_over, False, {"is_success": reward > 0}

    def render(self):
        return np.full((8, 12, 3), self._steps * 10 % 256, np.uint8)


class Lottery(Scene):
    """Half of the episodes end at once with 0, and half after 40 steps with 1. The mean is 0.5."""

    def __init__(self, seed=0, agents=16, new_ids=False, states_success=False):
        super().__init__(seed)
        self.specs["Lottery"] = BehaviorSpec((ObservationSpec("x", (1,)),), ActionSpec(1))
        self._ids, self._new_ids, self._states_success = np.arange(agents), new_ids, states_success

    def reset(self):
        self._ages, self._lengths = np.zeros(len(self._ids), int), self.rng.choice([1, 40], len(self._ids))
        return {Team("Lottery"): self._rows(self._ids, 0, 0)}

    def step(self, actions):
        self._ages += 1
        rows = np.flatnonzero(self._ages == self._lengths)
        prizes = self._lengths[rows] > 1
        ends = self._rows(self._ids[rows], prizes, TERMINATED)
        self.stats += [Stat("Lottery/Success", float(prize)) for prize in prizes if self._states_success]
        self._ages[rows], self._lengths[rows] = 0, self.rng.choice([1, 40], len(rows))
        self._ids[rows] += len(self._ids) * self._new_ids
        return {Team("Lottery"): Steps.join([ends, self._rows(self._ids, 0, 0)])}

    @staticmethod
    def _rows(agents, rewards, ending):
        zeros = np.zeros(len(agents), np.float32)
        return Steps(agents.copy(), [zeros[:, None]], zeros + rewards, np.full(len(agents), ending, np.int8))
