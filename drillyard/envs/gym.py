"""Gymnasium environments and vector environments as a `PythonEnv`."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from drillyard.envs.adapter import Parameters
from drillyard.envs.infos import SuccessFlags, find_mask, split_infos, stack_masks, stats_in, success_in
from drillyard.envs.python_env import NO_PARAMETER_METHOD, PARAMETER_METHOD, ExternalEnv, ParameterDraws
from drillyard.envs.spaces import SpaceReader
from drillyard.envs.wrappers import action_space_of, bypass_normalizers, mask_method, takes_seed_and_options
from drillyard.errors import InputError
from drillyard.specs import GOES_ON, TERMINATED, TRUNCATED, Actions, BehaviorSpec, Steps, Team


class _AgentStep(NamedTuple):
    """One agent's part of a step, as its environment gave it."""

    agent: int
    observation: Any
    reward: Any
    ending: int
    mask: np.ndarray | None  # bool [sum of branches]
    success: bool | None


def ending_of(terminated: bool, truncated: bool) -> int:
    """An episode that ends on its last allowed step has no future to bootstrap from."""
    return TERMINATED if terminated else TRUNCATED if truncated else GOES_ON


class _GymEnv(ExternalEnv):
    """Each copy is one agent, and all decide together."""

    def __init__(
        self, behavior: str, envs: Sequence[Any], observations: gymnasium.Space[Any], seed: int, reader: SpaceReader
    ) -> None:
        super().__init__(envs[0], envs[0].unwrapped, seed)
        self._team = Team(behavior)
        normalized = bypass_normalizers(envs, reader.record_of(self._team))
        self._observations, self._actions = reader.codecs(
            self._team, observations, action_space_of(envs[0]), normalized
        )
        self.specs[behavior] = BehaviorSpec(self._observations.specs, self._actions.spec)
        self._successes = SuccessFlags()
        self._seeded = False

    def _agent_step(
        self, agent: int, observation: Any, reward: Any, ending: int, info: Any, ask: Callable[[], Any] | None = None
    ) -> _AgentStep:
        """Takes what it needs at once, because an environment may reuse its objects for the next episode."""
        mask = success = None
        if info:
            self.stats += stats_in(info)
            success = success_in(info)
        if ending:
            observation, reward = deepcopy((observation, reward))
        if self._actions.spec.branches:  # The value of a truncated episode's last state depends on its mask too.
            offered = find_mask((info, observation) if info else observation)
            mask = self._actions.mask(ask() if offered is None and ask and ending != TERMINATED else offered)
        return _AgentStep(agent, observation, reward, ending, mask, success)

    def _steps(self, rows: list[_AgentStep]) -> Steps:
        agents, observations, rewards, endings, masks, successes = zip(*rows, strict=True)
        return Steps(
            np.array(agents, np.int64),
            self._observations.encode(observations),
            _rewards_of(rewards),
            np.array(endings, np.int8),
            stack_masks(masks),
            successes=self._successes.of(successes),
        )


class GymCopies(_GymEnv):
    """Copies of one environment. Copy i is seeded with `seed + i`."""

    def __init__(self, behavior: str, envs: Sequence[gymnasium.Env[Any, Any]], seed: int, reader: SpaceReader) -> None:
        super().__init__(behavior, envs, envs[0].observation_space, seed, reader)
        self._envs, self._ask = envs, list(map(mask_method, envs))
        self._draws: list[ParameterDraws] = []

    def set_parameters(self, parameters: Parameters) -> None:
        if not self._env.has_wrapper_attr(PARAMETER_METHOD):
            raise InputError(NO_PARAMETER_METHOD)
        self._draws = [ParameterDraws(parameters, self.seed + index) for index in range(len(self._envs))]

    def reset(self) -> dict[Team, Steps]:
        rows = [self._begin(index) for index in range(len(self._envs))]
        self._seeded = True
        return {self._team: self._steps(rows)}

    def step(self, actions: Mapping[Team, Actions]) -> dict[Team, Steps]:
        ends: list[_AgentStep] = []
        going: list[_AgentStep] = []
        for index, action in enumerate(self._actions.decode(actions[self._team])):
            outcome = self._envs[index].step(action)
            if len(outcome) == 4:
                raise _old_api("step returns 4 values")
            observation, reward, terminated, truncated, info = outcome
            row = self._agent_step(index, observation, reward, ending_of(terminated, truncated), info, self._ask[index])
            if terminated or truncated:
                ends.append(row)
                row = self._begin(index)
            going.append(row)
        return {self._team: self._steps(ends + going)}

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _begin(self, index: int) -> _AgentStep:
        env = self._envs[index]
        if self._draws:
            env.get_wrapper_attr(PARAMETER_METHOD)(self._draws[index].draw())
        try:
            outcome: Any = env.reset(seed=None if self._seeded else self.seed + index)
        except TypeError as error:
            if takes_seed_and_options(env):
                raise
            raise _old_api("reset takes no seed or options") from error
        if not (isinstance(outcome, tuple | list) and len(outcome) == 2 and isinstance(outcome[1], dict | None)):
            raise _old_api("reset returns only the observation")
        return self._agent_step(index, outcome[0], 0.0, GOES_ON, outcome[1], self._ask[index])


class GymVector(_GymEnv):
    """A vector environment in any of its three autoreset modes."""

    parameter_advice = (
        "\nA vector environment needs the method itself. If its copies have it, return one copy and use --num-envs."
    )

    def __init__(self, behavior: str, env: VectorEnv, seed: int, reader: SpaceReader) -> None:
        super().__init__(behavior, [env], env.single_observation_space, seed, reader)
        self._ask = mask_method(env)
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._latest_actions: list[Any] = [None] * env.num_envs
        self._deciding = list(range(env.num_envs))

    def reset(self) -> dict[Team, Steps]:
        self._send_parameters()
        observations, infos = self._split(*self._env.reset(seed=None if self._seeded else self.seed))
        self._seeded = True
        self._deciding = list(range(self._env.num_envs))
        rows = [self._agent_step(i, observations[i], 0.0, GOES_ON, infos[i]) for i in self._deciding]
        return {self._team: self._steps(rows)}

    def step(self, actions: Mapping[Team, Actions]) -> dict[Team, Steps]:
        env = self._env
        # A copy that resets on this step ignores its action, so it was asked for none and repeats its last.
        if self._deciding:
            for index, action in zip(self._deciding, self._actions.decode(actions[self._team]), strict=True):
                self._latest_actions[index] = action
        empty: Any = create_empty_array(env.single_action_space, env.num_envs)
        batch, rewards, terminated, truncated, batched_info = env.step(
            concatenate(env.single_action_space, self._latest_actions, empty)
        )
        endings = list(map(ending_of, terminated, truncated))
        ended = [index for index, ending in enumerate(endings) if ending]
        observations, infos = self._split(batch, batched_info)
        rows = []
        for index, (observation, info) in enumerate(zip(observations, infos, strict=True)):
            if endings[index] and self._mode == AutoresetMode.SAME_STEP:
                observation, info = info["final_obs"], info.get("final_info")
            rows.append(self._agent_step(index, observation, rewards[index], endings[index], info))
        if ended:
            self._send_parameters()
        if ended and self._mode == AutoresetMode.DISABLED:
            rows = deepcopy(rows)
            mask = np.isin(np.arange(env.num_envs), ended)
            observations, infos = self._split(*env.reset(options={"reset_mask": mask}))
        if self._mode != AutoresetMode.NEXT_STEP:
            rows += [self._agent_step(i, observations[i], 0.0, GOES_ON, infos[i]) for i in ended]
        rows.sort(key=lambda row: (row.ending == GOES_ON, row.agent))
        self._deciding = [row.agent for row in rows if row.ending == GOES_ON]
        return {self._team: self._steps(rows)}

    def render(self) -> Any:
        return (self._env.render() or [None])[0]

    def _split(self, batch: Any, infos: Any) -> tuple[list[Any], list[Any]]:
        """Each copy's observation and info. What `action_masks()` says joins the info."""
        own = split_infos(infos, self._env.num_envs)
        if self._ask and self._actions.spec.branches:
            asked = split_infos({"action_masks": self._ask()}, self._env.num_envs)
            own = [{**mask, **info} for mask, info in zip(asked, own, strict=True)]
        return list(iterate(self._env.observation_space, batch)), own


def _old_api(sign: str) -> InputError:
    return InputError(
        f"The environment has the old Gym API: its {sign}. In Gymnasium, reset(seed=None, options=None) returns "
        "(observation, info), and step returns (observation, reward, terminated, truncated, info)."
    )


def _rewards_of(rewards: Sequence[Any]) -> np.ndarray:
    try:
        return np.array(rewards, np.float32).reshape(len(rewards))
    except ValueError:  # Arrays of one number, beside the plain 0 of an episode's first row.
        return np.array([np.asarray(reward).item() for reward in rewards], np.float32)
