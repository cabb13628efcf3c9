"""A scene with one agent, as a Gymnasium environment."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import iterate

from drillyard.envs.standard.game import BuildPath
from drillyard.envs.standard.vector import UnityVectorEnv, unity_vector_env
from drillyard.errors import InputError


def unity_env(
    path: BuildPath = None,
    *,
    env_args: Sequence[str] | None = None,
    base_port: int | None = None,
    seed: int | None = None,
    **options: Any,
) -> "UnityEnv":
    """As `unity_vector_env`, for a scene with one agent."""
    vector = unity_vector_env(path, env_args=env_args, base_port=base_port, seed=seed, **options)
    if vector.num_envs > 1:
        vector.close()
        raise InputError(
            f"The scene has {vector.num_envs} agents, and unity_env plays one. Use drillyard.unity_vector_env."
        )
    return UnityEnv(vector)


class UnityEnv(gymnasium.Env[Any, Any]):
    def __init__(self, vector: UnityVectorEnv) -> None:
        self._vector, self.behavior, self.stats = vector, vector.behavior, vector.stats
        self.observation_space, self.action_space = vector.single_observation_space, vector.single_action_space
        self._has_ended = False
        self._restarted: Any = None  # The first observation of the episode that Unity has begun by itself.

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        batch = self._vector.reset(seed=seed)[0] if self._restarted is None or seed is not None else self._restarted
        self._has_ended, self._restarted = False, None
        return self._only(batch), self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._has_ended:
            raise gymnasium.error.ResetNeeded("The episode has ended. Call reset before the next step.")
        batch, rewards, terminated, truncated, infos = self._vector.step(self._vector.spaces.batch([action]))
        outcome = float(rewards[0]), bool(terminated[0]), bool(truncated[0])
        if "final_obs" not in infos:
            return self._only(batch), *outcome, self._info()
        self._has_ended, self._restarted = True, batch
        return infos["final_obs"][0], *outcome, self._vector.spaces.mask_info(np.ones_like(self.action_masks()))

    def action_masks(self) -> np.ndarray:
        """bool [choices of all branches], true where allowed."""
        allowed: np.ndarray = self._vector.action_masks()[0]
        return allowed

    def set_parameters(self, parameters: Mapping[str, float]) -> None:
        """Sets environment parameters. The next `reset` restarts the game's episode with them."""
        self._vector.set_parameters(parameters)
        self._restarted = None

    def close(self) -> None:
        self._vector.close_extras()

    def _only(self, batch: Any) -> Any:
        return next(iterate(self._vector.observation_space, batch))

    def _info(self) -> dict[str, Any]:
        return self._vector.spaces.mask_info(self.action_masks())
