"""Runs that take a moment, environments that do as a test says, and ways to read what a run wrote."""

import errno
import json
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

import drillyard
from drillyard.checkpoints.store import open_checkpoint
from drillyard.envs.scenes.basics import Match, Obey
from drillyard.envs.scenes.scene import Scene


def settings(network=None, hyperparameters=None, **behavior):
    return {
        "max_steps": 128,
        "summary_freq": 64,
        "hyperparameters": {"batch_size": 32, "buffer_size": 64, "num_epoch": 1, **(hyperparameters or {})},
        "network_settings": {"hidden_units": 8, "normalize": True, **(network or {})},
        **behavior,
    }


def train(folder, env="builtin:match", behavior=None, config=None, **flags):
    """`folder` is the run's own. `behavior` holds the settings of every behavior, and `config` any other block."""
    config = {"default_settings": behavior or settings(), **(config or {})}
    flags = {"seed": 1, "torch_device": "cpu", **flags}
    return drillyard.train(config, env=env, results_dir=folder.parent, run_id=folder.name, **flags)


def saved(folder, behavior="Match"):
    return open_checkpoint(folder / behavior / "checkpoint.pt")


def status(folder):
    return json.loads((folder / "run_logs" / "training_status.json").read_bytes())


def summaries(folder, behavior="Match"):
    return list(map(json.loads, (folder / behavior / "statistics.jsonl").read_bytes().splitlines()))


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def lock(monkeypatch, pattern):
    """As on Windows while another program has such a file open: it can be neither moved nor removed."""

    def guarded(method):
        def call(path, *arguments, **options):
            if path.match(pattern) and path.exists():
                raise PermissionError(errno.EACCES, "Access is denied")
            return method(path, *arguments, **options)

        return call

    for name in ("unlink", "replace"):
        monkeypatch.setattr(Path, name, guarded(getattr(Path, name)))


def stop_at(last):
    """For a probe's `on_step`: ends the run as a notebook's stop button does."""

    def on_step(step):
        if step == last:
            raise KeyboardInterrupt

    return on_step


class Probe(gymnasium.Env):
    """Each function is given the number of steps so far. It keeps the actions and parameters that it was sent."""

    def __init__(self, observe=None, reward=None, info=None, length=4, on_step=None, actions=None):
        self._observe = observe or (lambda _: self.np_random.uniform(-1, 1, 3))
        self._reward, self._info = reward or (lambda step: step % 3), info or (lambda _: {})
        self._length, self._on_step = length, on_step or (lambda _: None)
        self.observation_space = spaces.Box(-np.inf, np.inf, np.shape(self._observe(0)))
        self.action_space = actions or spaces.Box(-1, 1, (2,))
        self.actions, self.episode_parameters, self._parameters = [], [], {}
        self.is_closed = False

    def set_parameters(self, parameters):
        self._parameters = parameters

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._age = 0
        self.episode_parameters.append((len(self.actions), self._parameters))
        return np.float32(self._observe(len(self.actions))), {}

    def step(self, action):
        self.actions.append(action)
        self._age += 1
        self._on_step(step := len(self.actions))
        return np.float32(self._observe(step)), self._reward(step), self._age == self._length, False, self._info(step)

    def close(self):
        self.is_closed = True


class Pair(Scene):
    """The behaviors Match and Obey, with 16 agents each. Obey appears after `arrival` steps."""

    def __init__(self, arrival=0):
        super().__init__(0)
        self._match, self._obey, self._wait = Match(1), Obey(2), arrival
        self.specs = self._match.specs | self._obey.specs

    def reset(self):
        return self._match.reset() | ({} if self._wait > 0 else self._obey.reset())

    def step(self, actions):
        self._wait -= 1
        late = {} if self._wait > 0 else self._obey.step(actions) if self._wait else self._obey.reset()
        return self._match.step(actions) | late
