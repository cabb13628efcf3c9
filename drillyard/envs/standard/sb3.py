"""A Unity vector environment in the form that Stable-Baselines3 takes. It is imported only on request."""

from typing import TYPE_CHECKING, Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

if TYPE_CHECKING:
    from drillyard.envs.standard.gym import UnityVectorEnv


class SB3VecEnv(VecEnv):
    """There is one game behind all slots, so attributes and methods are those of the whole environment."""

    def __init__(self, env: "UnityVectorEnv") -> None:
        self._env = env
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self) -> Any:
        observations, _ = self._env.reset(seed=self._seeds[0])
        self._reset_seeds()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, given = self._env.step(self._actions)
        infos: list[dict[str, Any]] = [{"TimeLimit.truncated": is_cut} for is_cut in truncated.tolist()]
        for slot in np.flatnonzero(terminated | truncated):
            infos[slot]["terminal_observation"] = given["final_obs"][slot]
        return observations, rewards.astype(np.float32), terminated | truncated, infos

    def close(self) -> None:
        self._env.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self._env, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self._env, attr_name, value)

    def env_method(self, method_name: str, *arguments: Any, indices: Any = None, **keywords: Any) -> list[Any]:
        result = getattr(self._env, method_name)(*arguments, **keywords)
        has_rows = isinstance(result, np.ndarray)  # As `action_masks` has, one for each slot.
        return [result[slot] if has_rows else result for slot in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
