"""A goal environment's `compute_reward`, for hindsight."""

from collections.abc import Callable
from typing import Any

import numpy as np

from drillyard.errors import InputError
from drillyard.system.plugins import user_errors

_METHOD = "compute_reward"


class EnvironmentReward:
    """Asks a copy of the environment that is never stepped, since those that are may be in other processes."""

    def __init__(self, compute: Callable[..., Any]) -> None:
        self._compute = compute

    @staticmethod
    def of(env: Any) -> "EnvironmentReward | None":
        if hasattr(env, "has_wrapper_attr"):
            compute = env.get_wrapper_attr(_METHOD) if env.has_wrapper_attr(_METHOD) else None
        else:
            compute = getattr(getattr(env, "unwrapped", env), _METHOD, None)
        return compute and EnvironmentReward(compute)

    def __call__(self, achieved: np.ndarray, goals: np.ndarray) -> np.ndarray:
        with user_errors(f"{_METHOD}, which is given a row for each step and an empty info"):
            rewards = np.asarray(self._compute(achieved, goals, {}), np.float32)
        if rewards.size != len(goals) or not np.isfinite(rewards).all():
            raise InputError(
                f"Given {len(goals)} goals, {_METHOD} must return as many finite rewards, and returned "
                f"{np.array2string(rewards, threshold=6)}. Make it work on rows, or set hindsight.tolerance."
            )
        return rewards.reshape(len(goals))
