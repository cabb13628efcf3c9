"""From `--env` to a pool."""

import inspect
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from drillyard.config.run import UNRECORDED, EnvSettings, PettingZooSettings, RunSettings, lower_prefix
from drillyard.envs.adapter import EnvAdapter
from drillyard.envs.pool import EnvPool
from drillyard.envs.python_env import InProcessAdapter, PythonEnv
from drillyard.envs.subprocess_adapter import SubprocessAdapter
from drillyard.errors import InputError, suggest
from drillyard.specs import BehaviorSpec, GoalReward
from drillyard.system.plugins import import_object, user_errors
from drillyard.system.seeds import child_seed

log = logging.getLogger(__name__)

_KINDS = ("gym", "pettingzoo", "python", "builtin")
_FOR_UNITY = {"base_port", "editor_port", "listen_address", "side_channels", "num_areas", "env_args"}
_FOR_UNITY |= {"float_images_as_bytes"}
_FOR_PYTHON = {"env_kwargs", "wrappers", "subprocesses", "ignored_observations", "observation_layouts"}


@dataclass(frozen=True)
class OneObject:
    """Stands in for a factory when the caller has made the environment already. It cannot make a second."""

    env: Any

    def __call__(self) -> Any:
        return self.env


def name_environment(env: Any) -> tuple[Any, Callable[..., Any] | None]:
    """From what a Python caller gives as `env` to a value for `env_path`, and a factory if it was no path."""
    if env is None or isinstance(env, str | os.PathLike):
        return lower_prefix(env) if isinstance(env, str) else env, None
    target = env.func if isinstance(env, partial) and not env.args else env
    named = target if hasattr(target, "__qualname__") else type(target)
    # Only a function's name can make the environment again later. An object or a bound method gets a mark.
    is_object = named is not target or (inspect.ismethod(target) and not inspect.isclass(target.__self__))
    path = f"python:{named.__module__}:{named.__qualname__}{f'.{UNRECORDED}' if is_object else ''}"
    return path, env if callable(env) else OneObject(env)


def bound_kwargs(factory: Callable[..., Any] | None) -> dict[str, Any]:
    """A partial's keywords, which a run records as its env_kwargs."""
    return factory.keywords if isinstance(factory, partial) and not factory.args else {}


def create_pool(
    settings: RunSettings,
    seed: int,
    logs: Path,
    factory: Callable[..., Any] | None = None,
    pools_before: int = 0,
    recorded: Mapping[Any, BehaviorSpec] | None = None,
) -> EnvPool:
    """A pool that has not started. `factory` stands in for a `python:` path that cannot be imported.

    It leaves ports for `pools_before` others like it. `recorded` is that of `SpaceReader`.
    """
    tasks = [(task, behavior, _kind(task.env_settings.env_path)) for task, behavior in settings.tasks()]
    builds = [task.env_settings.num_envs * (kind is None) for task, _, kind in tasks]
    shares_behavior = len({behavior for _, behavior, _ in tasks}) < len(tasks)
    records = {key: spec.without_range() if shares_behavior else spec for key, spec in (recorded or {}).items()}
    adapters: list[EnvAdapter] = []
    for index, (task, behavior, kind) in enumerate(tasks):
        env, own_seed = task.env_settings, child_seed(seed, index)
        _warn_of_unused(task, kind, has_both_kinds=any(builds) and not all(builds))
        if kind in (None, "builtin") and settings.envs and settings.envs[index].behavior:
            raise InputError(f"'{env.env_path}' names its behaviors itself. Remove `behavior` from its entry in envs.")
        if kind is None:
            from drillyard.envs.unity.players import create_players

            placed = task.after_players(pools_before * sum(builds) + sum(builds[:index]))
            own: Sequence[EnvAdapter] = create_players(placed, own_seed, logs / f"env-{index}" if index else logs)
        else:
            maker = replace(_EnvMaker.of(kind, task, behavior, factory), recorded=records)
            own = _python_adapters(maker, env, own_seed)
        for adapter in own:
            adapter.name += f" of {env.env_path}" if settings.envs else ""
        adapters += own
    return EnvPool(adapters, settings.env_settings, lockstep=not any(builds), starts_together=bool(settings.envs))


@contextmanager
def open_goal_reward(
    settings: RunSettings, factory: Callable[..., Any] | None, behavior: str
) -> Iterator[GoalReward | None]:
    """The `compute_reward` of the behavior's environment, if it has one.

    It is that of a copy which is never stepped, since those that are may be in other processes.
    """
    tasks = [task for task, name in settings.tasks() if name == behavior or not settings.envs]
    if not tasks:
        raise InputError(f"hindsight must know which of envs '{behavior}' plays. Set `behavior` there, or a tolerance.")
    if (kind := _kind(tasks[0].env_settings.env_path)) is None:
        yield None
        return
    with user_errors("the environment"):
        env = _EnvMaker.of(kind, tasks[0], behavior, factory).make_one(0)
    try:
        if hasattr(env, "has_wrapper_attr"):
            compute = env.get_wrapper_attr("compute_reward") if env.has_wrapper_attr("compute_reward") else None
        else:
            compute = getattr(getattr(env, "unwrapped", env), "compute_reward", None)
        yield compute and partial(_goal_rewards, compute)
    finally:
        if not isinstance(factory, OneObject):
            env.close()


def _goal_rewards(compute: Callable[..., Any], achieved: np.ndarray, goals: np.ndarray) -> np.ndarray:
    """float32 [rows], from achieved and desired goals of [rows, goal size]."""
    with user_errors("compute_reward, which is given a row for each step and an empty info"):
        rewards = np.asarray(compute(achieved, goals, {}), np.float32)
    if rewards.size != len(goals) or not np.isfinite(rewards).all():
        raise InputError(
            f"Given {len(goals)} goals, compute_reward must return as many finite rewards, and returned "
            f"{np.array2string(rewards, threshold=6)}. Make it work on rows, or set hindsight.tolerance."
        )
    return rewards.reshape(len(goals))


def _kind(env_path: str | None) -> str | None:
    """None for Unity. A single letter before the colon is a Windows drive."""
    prefix = re.match(r"([A-Za-z]{2,}):", env_path or "")
    if prefix is None or (prefix[1] not in _KINDS and Path(env_path or "").exists()):
        return None
    if prefix[1] not in _KINDS:
        raise InputError(f"--env does not know the prefix '{prefix[1]}:'. {suggest(prefix[1], _KINDS)}")
    return prefix[1]


def _warn_of_unused(settings: RunSettings, kind: str | None, has_both_kinds: bool) -> None:
    env, engine = settings.env_settings, settings.engine_settings
    if kind:
        where = "a Python environment"
        unused = _FOR_UNITY
        unused_engine = set(engine.changed_keys())
    elif env.env_path:
        where = "a Unity build"
        unused = _FOR_PYTHON | {"editor_port"}
        unused_engine = set()
    else:
        where = "players that Drillyard does not launch"
        unused = _FOR_PYTHON | {"env_args", "editor_port" if env.attach else "base_port"}
        unused -= {"base_port"} if env.base_port == env.editor_port else set()
        unused_engine = {"no_graphics", "no_graphics_monitor"} & set(engine.changed_keys())
    if not kind and settings.pettingzoo_settings.changed_keys():
        unused_engine.add("pettingzoo_settings")
    if has_both_kinds:  # Only an entry's own keys can then be unused.
        unused, unused_engine = unused & {"env_args", "env_kwargs", "wrappers"}, set()
    if names := sorted(unused & set(env.changed_keys()) | unused_engine):
        log.warning(f"These settings have no effect on {where}: {', '.join(names)}.")


@dataclass
class _EnvMaker:
    """How to make a Python environment. It is sent to subprocesses."""

    kind: str
    target: str
    settings: EnvSettings
    behavior: str | None
    pettingzoo: PettingZooSettings
    factory: Callable[..., Any] | None
    recorded: dict[Any, BehaviorSpec] = field(default_factory=dict)

    @staticmethod
    def of(kind: str, settings: RunSettings, behavior: str | None, factory: Callable[..., Any] | None) -> "_EnvMaker":
        env = settings.env_settings
        target = str(env.env_path).partition(":")[2]
        return _EnvMaker(kind, target, env, behavior, settings.pettingzoo_settings, factory)

    @property
    def kwargs(self) -> dict[str, Any]:
        return self.settings.env_kwargs

    def make_one(self, seed: int) -> Any:
        from drillyard.envs.wrappers import wrap

        return wrap(self._make_bare(seed), self.settings.wrappers)

    def _make_bare(self, seed: int) -> Any:
        if self.factory is None and "<" in self.target:
            raise InputError(
                f"The run's environment, {self.target}, was given from Python as an object or a local function, or "
                "is code that a pulled run names, so it cannot be made again. Name it with --env, or in Python pass "
                "it as `env`."
            )
        given = self.kwargs | {"wrappers": self.settings.wrappers}
        if lost := [key for key, value in given.items() if f"{UNRECORDED} " in str(value)]:
            raise InputError(
                f"The run's argument {lost[0]} was a Python object, which its configuration.yaml cannot hold, or is "
                "code that a pulled run names. Give it again, or name a function that makes the environment with --env."
            )
        if self.kind == "gym":
            return self._make_registered()
        if self.kind == "pettingzoo":
            from drillyard.envs.zoo import make_zoo_env

            return make_zoo_env(self.target, self.kwargs)
        if self.kind == "builtin":
            from drillyard.envs.scenes import make_scene

            return make_scene(self.target, seed, self.kwargs)
        factory = self.factory or import_object(self.target, "the environment's factory")
        try:
            inspect.signature(factory).bind(**self.kwargs)
        except TypeError as error:
            raise InputError(f"Cannot call {self.target} with env_kwargs {self.kwargs}: {error}.") from error
        return factory(**self.kwargs)

    def _make_registered(self) -> Any:
        import gymnasium

        try:
            return gymnasium.make(self.target, **self.kwargs)
        except (gymnasium.error.Error, ImportError, TypeError) as error:
            raise InputError(
                f"Gymnasium cannot make '{self.target}': {error}\n"
                "For an environment that a package registers, write gym:PACKAGE:ID. Workers and subprocesses do not "
                "know one that your script registers: give them a function that makes it."
            ) from error

    def adapt(self, envs: Sequence[Any], seed: int, first_copy: int) -> PythonEnv:
        """One `PythonEnv` of several Gymnasium copies, or of one environment of any other kind."""
        import gymnasium
        from mlagents_envs.base_env import BaseEnv

        from drillyard.envs.gym import GymCopies, GymVector
        from drillyard.envs.spaces import SpaceReader

        env, own = envs[0], self.settings
        reader = SpaceReader(self.recorded, own.observation_layouts, own.ignored_observations)
        if (zoo := sys.modules.get("pettingzoo")) and isinstance(env, zoo.ParallelEnv | zoo.AECEnv):
            from drillyard.envs.zoo import ParallelZooEnv, TurnBasedZooEnv

            zoo_env = ParallelZooEnv if isinstance(env, zoo.ParallelEnv) else TurnBasedZooEnv
            return zoo_env(env, self.pettingzoo, self.behavior, seed + first_copy, reader)
        if self.pettingzoo.changed_keys() and first_copy == 0:
            log.warning("pettingzoo_settings has no effect, because this is not a PettingZoo environment.")
        if isinstance(env, PythonEnv | BaseEnv) and own.ignored_observations:
            raise InputError("ignored_observations is for Gymnasium and PettingZoo. Use network_settings.entries here.")
        if isinstance(env, PythonEnv):
            return env
        if isinstance(env, BaseEnv):
            from drillyard.envs.base_env import MLAgentsEnv

            return MLAgentsEnv(env, seed + first_copy, reader)
        if not isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
            raise InputError(
                f"{self.target} returned a {type(env).__name__}. "
                "It must return a Gymnasium or PettingZoo environment, or an mlagents_envs BaseEnv."
            )
        behavior = self.behavior or (env.spec.name if env.spec else type(env.unwrapped).__name__)
        if isinstance(env, gymnasium.Env):
            return GymCopies(behavior, envs, seed + first_copy, reader)
        return GymVector(behavior, env, child_seed(seed, first_copy), reader)

    def make_copy(self, seed: int, copy: int) -> PythonEnv:
        return self.adapt([self.make_one(seed + copy)], seed, copy)


def _python_adapters(maker: _EnvMaker, settings: EnvSettings, seed: int) -> list[EnvAdapter]:
    copies = range(settings.num_envs)
    if settings.subprocesses:
        return [
            SubprocessAdapter(f"environment {copy}", partial(maker.make_copy, seed, copy), settings.timeout_wait)
            for copy in copies
        ]
    import gymnasium

    with user_errors("the environment"):
        envs = [maker.make_one(seed + copy) for copy in copies]
    if len({id(getattr(env, "unwrapped", env)) for env in envs}) < len(envs):
        raise InputError(
            f"num_envs is {len(envs)}, but there is one environment object. Give a function that makes one."
        )
    if isinstance(envs[0], gymnasium.Env):  # Stepped in one loop, which is far cheaper than an adapter for each.
        return [InProcessAdapter("the environment", partial(maker.adapt, envs, seed, 0))]
    return [InProcessAdapter(f"environment {i}", partial(maker.adapt, [env], seed, i)) for i, env in enumerate(envs)]
