"""Gymnasium environments and vector environments as simulations."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from drillyard.envs.simulation import ParameterDraws, Simulation
from drillyard.envs.spaces import ActionCodec, ObservationCodec
from drillyard.envs.worker import Parameters
from drillyard.errors import InputError
from drillyard.specs import GOES_ON, TERMINATED, TRUNCATED, Actions, BehaviorSpec, Stat, Steps, Team

PARAMETER_HOOK = "set_parameters"
NO_HOOK = (
    f"The config has environment_parameters, but the environment has no {PARAMETER_HOOK}(parameters) method to "
    "receive them. Add one, or remove the parameters."
)
_Record = tuple[int, Any, Any, int, dict[str, Any]]  # agent, observation, reward, ending, info


def ending_of(terminated: bool, truncated: bool) -> int:
    """An episode that ends on its last allowed step has no future to bootstrap from."""
    return TERMINATED if terminated else TRUNCATED if truncated else GOES_ON


def stats_in(info: Mapping[str, Any]) -> list[Stat]:
    stats = info.get("stats")
    return [Stat(str(key), float(value)) for key, value in stats.items()] if isinstance(stats, Mapping) else []


def successes_in(infos: Sequence[Mapping[str, Any]]) -> np.ndarray | None:
    given = [info.get("is_success", info.get("success")) for info in infos]
    if all(value is None for value in given):
        return None
    return np.array([np.nan if value is None else np.all(value) for value in given], np.float32)


class _GymSimulation(Simulation):
    """A scene whose agents all decide together."""

    def __init__(self, behavior: str, observations: gymnasium.Space[Any], actions: gymnasium.Space[Any], seed: int):
        super().__init__(seed)
        self._team = Team(behavior)
        self._observations, self._actions = ObservationCodec(observations), ActionCodec(actions)
        self.specs[behavior] = BehaviorSpec(self._observations.specs, self._actions.spec)
        self._seeded = False

    def _steps(self, records: list[_Record]) -> Steps:
        agents, observations, rewards, endings, infos = zip(*records, strict=True)
        masks = successes = None
        if any(infos):
            self.stats += [stat for info in infos for stat in stats_in(info)]
            masks = self._actions.masks([info.get("action_mask") for info in infos])
            successes = successes_in(infos)
        return Steps(
            np.array(agents, np.int64),
            self._observations.encode(observations),
            _rewards_of(rewards),
            np.array(endings, np.int8),
            masks,
            successes=successes,
        )


class GymCopies(_GymSimulation):
    """Copies of one environment. Copy i is seeded with `seed + i`."""

    def __init__(self, behavior: str, envs: Sequence[gymnasium.Env[Any, Any]], seed: int) -> None:
        super().__init__(behavior, envs[0].observation_space, envs[0].action_space, seed)
        self._envs = envs
        self._draws: list[ParameterDraws] = []

    def set_parameters(self, parameters: Parameters) -> None:
        if not self._envs[0].has_wrapper_attr(PARAMETER_HOOK):
            raise InputError(NO_HOOK)
        self._draws = [ParameterDraws(parameters, self.seed + index) for index in range(len(self._envs))]

    def reset(self) -> dict[Team, Steps]:
        records = [self._begin(index) for index in range(len(self._envs))]
        self._seeded = True
        return {self._team: self._steps(records)}

    def step(self, actions: Mapping[Team, Actions]) -> dict[Team, Steps]:
        ends: list[_Record] = []
        going: list[_Record] = []
        for index, action in enumerate(self._actions.decode(actions[self._team])):
            outcome = self._envs[index].step(action)
            if len(outcome) == 4:
                raise _old_api("step returns 4 values")
            observation, reward, terminated, truncated, info = outcome
            if terminated or truncated:
                # Copied, because an environment may reuse its array for the next episode.
                ends.append((index, deepcopy(observation), reward, ending_of(terminated, truncated), dict(info)))
                going.append(self._begin(index))
            else:
                going.append((index, observation, reward, GOES_ON, info))
        return {self._team: self._steps(ends + going)}

    def render(self) -> Any:
        return self._envs[0].render()

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _begin(self, index: int) -> _Record:
        env = self._envs[index]
        if self._draws:
            env.get_wrapper_attr(PARAMETER_HOOK)(self._draws[index].draw())
        try:
            outcome: Any = env.reset(seed=None if self._seeded else self.seed + index)
        except TypeError as error:
            if "reset() got an unexpected keyword argument" not in str(error):
                raise
            raise _old_api("reset takes no seed or options") from error
        if not (isinstance(outcome, tuple | list) and len(outcome) == 2 and isinstance(outcome[1], dict | None)):
            raise _old_api("reset returns only the observation")
        return index, outcome[0], 0.0, GOES_ON, outcome[1] or {}


class GymVector(_GymSimulation):
    """A vector environment in any of its three autoreset modes."""

    def __init__(self, behavior: str, env: VectorEnv, seed: int) -> None:
        super().__init__(behavior, env.single_observation_space, env.single_action_space, seed)
        self._env = env
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._latest_actions: list[Any] = [None] * env.num_envs
        self._deciding = list(range(env.num_envs))

    def set_parameters(self, parameters: Parameters) -> None:
        if not hasattr(self._env.unwrapped, PARAMETER_HOOK):
            raise InputError(
                f"{NO_HOOK}\nA vector environment needs the method itself. If its copies have it, return one copy and "
                "use --num-envs."
            )
        super().set_parameters(parameters)

    def reset(self) -> dict[Team, Steps]:
        self._send_parameters()
        observations, infos = self._env.reset(seed=None if self._seeded else self.seed)
        self._seeded = True
        self._deciding = list(range(self._env.num_envs))
        return {self._team: self._steps(self._beginnings(self._deciding, observations, infos))}

    def step(self, actions: Mapping[Team, Actions]) -> dict[Team, Steps]:
        env = self._env
        # A copy that resets on this step ignores its action, so it was asked for none and repeats its last.
        if self._deciding:
            for index, action in zip(self._deciding, self._actions.decode(actions[self._team]), strict=True):
                self._latest_actions[index] = action
        empty: Any = create_empty_array(env.single_action_space, env.num_envs)
        batch, rewards, terminated, truncated, infos = env.step(
            concatenate(env.single_action_space, self._latest_actions, empty)
        )
        endings = list(map(ending_of, terminated, truncated))
        ended = [index for index, ending in enumerate(endings) if ending]
        observations = list(iterate(env.observation_space, batch))
        records = [(i, observations[i], rewards[i], endings[i], _info_of(infos, i)) for i in range(env.num_envs)]
        if ended:
            self._send_parameters()
            records += self._restart(ended, records, batch, infos)
        records.sort(key=lambda record: (record[3] == GOES_ON, record[0]))
        self._deciding = [record[0] for record in records if record[3] == GOES_ON]
        return {self._team: self._steps(records)}

    def render(self) -> Any:
        return (self._env.render() or [None])[0]

    def close(self) -> None:
        self._env.close()

    def _restart(self, ended: list[int], records: list[Any], batch: Any, infos: dict[str, Any]) -> list[_Record]:
        """The first records of the next episodes, if they begin now. Puts the true last observations in `records`."""
        if self._mode == AutoresetMode.NEXT_STEP:
            return []
        for index in ended:
            _, observation, reward, ending, info = records[index]
            if self._mode == AutoresetMode.SAME_STEP:
                observation, info = infos["final_obs"][index], info.get("final_info", {})
            records[index] = index, deepcopy(observation), reward, ending, info
        if self._mode == AutoresetMode.DISABLED:
            batch, infos = self._env.reset(options={"reset_mask": np.isin(np.arange(self._env.num_envs), ended)})
        return self._beginnings(ended, batch, infos)

    def _beginnings(self, indices: list[int], batch: Any, infos: dict[str, Any]) -> list[_Record]:
        observations = list(iterate(self._env.observation_space, batch))
        return [(index, observations[index], 0.0, GOES_ON, _info_of(infos, index)) for index in indices]

    def _send_parameters(self) -> None:
        if self.parameters:
            getattr(self._env.unwrapped, PARAMETER_HOOK)(self.parameters.draw())


def _old_api(sign: str) -> InputError:
    return InputError(
        f"The environment has the old Gym API: its {sign}. In Gymnasium, reset(seed=None, options=None) returns "
        "(observation, info), and step returns (observation, reward, terminated, truncated, info)."
    )


def _rewards_of(rewards: Sequence[Any]) -> np.ndarray:
    try:
        return np.array(rewards, np.float32).reshape(len(rewards))
    except ValueError:  # Arrays of one number, beside the plain 0 of an episode's first record.
        return np.array([np.asarray(reward).item() for reward in rewards], np.float32)


def _info_of(infos: Mapping[str, Any], index: int) -> dict[str, Any]:
    """One copy's share of a vector environment's info, in which `_key` says which copies have `key`."""
    return {
        key: _info_of(values, index) if isinstance(values, Mapping) else values[index]
        for key, values in infos.items()
        if f"_{key}" in infos and infos[f"_{key}"][index]
    }
