"""What the interfaces share: one Unity player, stepped from one decision to the next, and its behaviors' spaces."""

import logging
import math
import os
import random
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from numbers import Real
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from drillyard.config.loader import load_settings
from drillyard.config.parameters import SamplerSettings
from drillyard.config.run import EngineSettings, is_unity, lower_prefix
from drillyard.envs.adapter import EnvLostError, EnvQuitError, EnvRestartedError, EnvStep
from drillyard.envs.pool import refuse_non_finite
from drillyard.envs.unity.connection import Connection
from drillyard.envs.unity.players import create_players
from drillyard.errors import InputError, RunError, suggest
from drillyard.specs import Actions, BehaviorSpec, ObservationSpec, Steps, Team
from drillyard.system.console import console_logging

log = logging.getLogger(__name__)

BuildPath = str | os.PathLike[str] | None
_OPTIONS = ("editor_port", "timeout_wait", "num_areas", "side_channels", "float_image_order", "debug")
_POLL_SECONDS = 0.2


class Round(NamedTuple):
    """All that the game has reported since the last actions."""

    ends: list[tuple[Team, Steps]]  # Unity may report these between decisions, in messages of their own.
    decisions: dict[Team, Steps]  # Each row awaits an action.


class UnityGame:
    """Starts the player at once, because the spaces are known only from its first agents."""

    def __init__(
        self,
        path: BuildPath,
        env_args: Sequence[str] | None,
        base_port: int | None,
        seed: int | None,
        options: Mapping[str, Any],
    ) -> None:
        known = [*_OPTIONS, *EngineSettings.model_fields]
        if unknown := [name for name in options if name not in known]:
            raise InputError(f"Unknown option '{unknown[0]}'. {suggest(unknown[0], known)}")
        if not is_unity(lower_prefix(os.fspath(path or ""))):
            raise InputError(f"'{path}' is no Unity build. Give a build's path, or none for the Editor.")
        if path is None and env_args:
            raise InputError("env_args are for a build, and without a path the game is the Editor. Give the path.")
        flags = {"env": path, "env_args": env_args, "base_port": base_port, "seed": seed, **options}
        self._settings = load_settings({"default_settings": {}}, **flags)
        self.specs: dict[str, BehaviorSpec] = {}
        self.stats: dict[str, float] = {}  # The latest value of each of the game's statistics.
        self._parameters: dict[str, SamplerSettings] = {}
        self._player: Connection | None = None
        self._logs = Path(tempfile.mkdtemp(prefix="drillyard-"))
        self._has_failed = False
        self.latest = Round([], {})
        self._launch(random.SystemRandom().randrange(2**31) if seed is None else seed)

    def set_parameters(self, parameters: Mapping[str, float]) -> None:
        for name, value in parameters.items():
            if not (isinstance(value, Real) and math.isfinite(value)):
                raise InputError(f"The parameter '{name}' must be a number, not {value!r}.")
            constant = {"sampler_type": "constant", "sampler_parameters": {"value": float(value)}}
            self._parameters[name] = SamplerSettings.model_validate(constant)
        self._is_untouched = False
        if self._player:
            self._player.set_parameters(dict(self._parameters))

    def reset(self, seed: int | None) -> Round:
        """Unity takes a seed only as it connects, so a build is started again for one."""
        is_seeded = seed is None or (seed == self._seed and self._is_untouched)
        if self._player is None or (not is_seeded and self._settings.launches_envs):
            self._stop_player()
            self._launch(self._seed + 1 if seed is None else seed)
            return self.latest
        if not is_seeded:
            with console_logging():
                log.warning("The Editor takes a seed only at Play, so that of reset has no effect. Pass seed= instead.")
        if not self._is_untouched:
            self._player.reset()
            self.latest = Round([], self._gather().decisions)
        return self.latest

    def step(self, actions: Mapping[Team, Actions]) -> Round:
        if self._player is None:
            raise RunError("The game has been closed or lost. Call reset to start it again.")
        self._is_untouched = False
        self._player.send(actions)
        self.latest = self._gather()
        return self.latest

    def close(self) -> None:
        self._stop_player()
        if not self._has_failed:  # The error has named the player's log.
            shutil.rmtree(self._logs, ignore_errors=True)

    def _launch(self, seed: int) -> None:
        self._seed, self._is_untouched = seed, True
        self._inbox: SimpleQueue[Any] = SimpleQueue()
        try:
            with console_logging():
                (self._player,) = create_players(self._settings, seed, self._logs)
                self._quit = weakref.finalize(self, _quit, self._player)  # Also if the program ends without `close`.
                self._player.answers_ends = True
                self._player.set_parameters(dict(self._parameters))
                self._player.start(self._inbox.put)
                self.latest = Round([], self._gather().decisions)
        except BaseException:
            self.close()
            raise

    def _stop_player(self) -> None:
        if self._player:
            self._player = None
            self._quit()

    def _gather(self) -> Round:
        """A step that is broken off, as by Ctrl+C, leaves the two sides out of turn, so the game ends with it."""
        assert self._player is not None
        gathered = Round([], {})
        try:
            while not gathered.decisions:
                self._add(self._receive(self._player), gathered)
            return gathered
        except BaseException as error:
            self._has_failed |= isinstance(error, EnvLostError)
            self._stop_player()
            if isinstance(error, EnvLostError | EnvQuitError | EnvRestartedError):
                raise RunError(str(error) if isinstance(error, EnvLostError) else "The game was stopped.") from error
            raise

    def _receive(self, player: Connection) -> EnvStep:
        while True:
            try:
                if message := player.read(self._inbox.get(timeout=_POLL_SECONDS)):
                    return message
            except Empty:
                player.check()

    def _add(self, message: EnvStep, gathered: Round) -> None:
        for (name, _), spec in message.specs.items():
            if not (known := self.specs.setdefault(name, spec)).fits(spec):
                raise InputError(f"Agents of behavior '{name}' differ: some have {known}, and others {spec}.")
        self.stats.update((stat.key, stat.value) for stat in message.stats)
        for team, steps in message.steps.items():
            refuse_non_finite(steps, team.behavior, self.specs[team.behavior], "the game")
            if steps.group_rewards is not None:
                steps.rewards = steps.rewards + steps.group_rewards
            if ended := steps.ended:
                gathered.ends.append((team, steps.take(slice(ended))))
            if ended < len(steps):
                gathered.decisions[team] = steps.take(slice(ended, None)) if ended else steps


def _quit(player: Connection) -> None:
    player.ask_to_quit()
    player.close()


class BehaviorSpaces:
    """Several sensors are a Dict whose keys are the model's inputs. Both kinds of action are a Tuple."""

    def __init__(self, spec: BehaviorSpec) -> None:
        self._actions = actions = spec.actions
        self._keys = [f"obs_{index}" for index in range(len(spec.observations))]
        boxes = list(map(_box, spec.observations))
        parts: list[spaces.Space[Any]] = []
        if actions.continuous_size:
            parts.append(spaces.Box(-1, 1, (actions.continuous_size,)))
        if sizes := actions.branches:
            parts.append(spaces.MultiDiscrete(list(sizes)) if sizes[1:] else spaces.Discrete(sizes[0]))
        if not (boxes and parts):
            raise InputError(f"A behavior has {spec}. An environment needs both.")
        self.observation = spaces.Dict(list(zip(self._keys, boxes, strict=True))) if boxes[1:] else boxes[0]
        self.action = spaces.Tuple(parts) if parts[1:] else parts[0]
        self.is_hybrid = len(parts) == 2

    def observations(self, sensors: Sequence[np.ndarray]) -> Any:
        """From an array for each sensor, of one agent or with a row for each."""
        return dict(zip(self._keys, sensors, strict=True)) if len(sensors) > 1 else sensors[0]

    def observation_at(self, sensors: Sequence[np.ndarray], row: int) -> Any:
        return self.observations([values[row].copy() for values in sensors])

    def actions(self, given: Any, count: int) -> Actions:
        """From a batch, as a vector environment takes it. Unity checks nothing, so the range is kept here."""
        size, branches = self._actions.continuous_size, self._actions.branches
        try:
            values, choices = given if self.is_hybrid else (given, ()) if size else ((), given)
            continuous = np.asarray(values, np.float32).reshape(count, size)
            discrete = np.asarray(choices).reshape(count, len(branches))
            is_valid = not np.count_nonzero(np.isnan(continuous)) and not (
                branches and ((discrete < 0) | (discrete >= branches) | (discrete % 1 != 0)).any()
            )
        except (TypeError, ValueError):
            is_valid = False
        if not is_valid:
            raise InputError(f"Each of {count} agent(s) needs an action in {self.action}, but they got {given!r:.200}.")
        return Actions(np.minimum(np.maximum(continuous, -1), 1), discrete.astype(np.int64))

    def batch(self, actions: Sequence[Any]) -> Any:
        """From a list with each agent's action to what `actions` takes."""
        is_paired = self.is_hybrid and all(isinstance(each, tuple | list) and len(each) == 2 for each in actions)
        return tuple(zip(*actions, strict=True)) if is_paired else None if self.is_hybrid else actions

    def allowed(self, masks: np.ndarray | None, count: int) -> np.ndarray:
        """bool [count, choices of all branches]"""
        return np.ones((count, sum(self._actions.branches)), bool) if masks is None else masks

    def mask_info(self, allowed: np.ndarray, is_flat: bool = False) -> dict[str, Any]:
        """One agent's mask, as the action space's `sample` takes it, or with its branches joined."""
        if not (branches := [each[0].astype(np.int8) for each in self._actions.by_branch(allowed[None])]):
            return {}
        mask = tuple(branches) if branches[1:] and not is_flat else np.hstack(branches)
        return {"action_mask": (None, mask) if self.is_hybrid else mask}


def _box(sensor: ObservationSpec) -> spaces.Box:
    if sensor.dtype == "uint8":
        return spaces.Box(0, 255, sensor.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, sensor.shape)
