"""Any `mlagents_envs` BaseEnv as a simulation."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from mlagents_envs.base_env import ActionTuple, BaseEnv, ObservationType

from drillyard.envs.gym import NO_HOOK, PARAMETER_HOOK
from drillyard.envs.simulation import Simulation
from drillyard.envs.unity.decoding import parse_team
from drillyard.envs.unity.sensors import is_channels_last
from drillyard.envs.worker import Parameters
from drillyard.errors import InputError
from drillyard.specs import (
    GOES_ON,
    TERMINATED,
    TRUNCATED,
    Actions,
    ActionSpec,
    BehaviorSpec,
    ObservationSpec,
    Steps,
    Team,
)


class BaseEnvSimulation(Simulation):
    def __init__(self, env: BaseEnv, seed: int) -> None:
        super().__init__(seed)
        self._env = env
        self._keys: dict[Team, str] = {}

    def set_parameters(self, parameters: Parameters) -> None:
        if not hasattr(self._env, PARAMETER_HOOK):
            raise InputError(NO_HOOK)
        super().set_parameters(parameters)
        self._send_parameters()

    def reset(self) -> dict[Team, Steps]:
        self._env.reset()
        return self._report()

    def step(self, actions: Mapping[Team, Actions]) -> dict[Team, Steps]:
        for team, (continuous, discrete) in actions.items():
            self._env.set_actions(self._keys[team], ActionTuple(continuous, discrete))
        self._env.step()
        report = self._report()
        if self.parameters and any(steps.ended for steps in report.values()):
            self._send_parameters()
        return report

    def close(self) -> None:
        self._env.close()

    def _send_parameters(self) -> None:
        getattr(self._env, PARAMETER_HOOK)(self.parameters.draw())

    def _report(self) -> dict[Team, Steps]:
        report = {}
        for key, spec in self._env.behavior_specs.items():
            team = parse_team(key)
            if team not in self._keys:
                self._keys[team] = key
                self.specs.setdefault(team.behavior, _behavior_spec(spec))
            decisions, ends = self._env.get_steps(key)
            parts = []
            if len(ends):
                parts.append(_steps(ends, spec, np.where(ends.interrupted, TRUNCATED, TERMINATED), None))
            if len(decisions):
                forbidden = decisions.action_mask
                masks = ~np.hstack(forbidden).astype(bool) if forbidden is not None and len(forbidden) else None
                parts.append(_steps(decisions, spec, np.full(len(decisions), GOES_ON), masks))
            if parts:
                report[team] = Steps.join(parts)
        return report


def _has_channels_last(sensor: Any) -> bool:
    if len(sensor.shape) != 3:
        return False
    labelled = is_channels_last(sensor.dimension_property)
    return sensor.shape[2] <= sensor.shape[0] if labelled is None else labelled


def _behavior_spec(spec: Any) -> BehaviorSpec:
    sensors = []
    for sensor in spec.observation_specs:
        shape = tuple(map(int, np.roll(sensor.shape, 1) if _has_channels_last(sensor) else sensor.shape))
        is_goal = sensor.observation_type == ObservationType.GOAL_SIGNAL
        sensors.append(ObservationSpec(sensor.name, shape, is_goal=is_goal))
    branches = tuple(map(int, spec.action_spec.discrete_branches))
    return BehaviorSpec(tuple(sensors), ActionSpec(int(spec.action_spec.continuous_size), branches))


def _steps(batch: Any, spec: Any, endings: np.ndarray, masks: np.ndarray | None) -> Steps:
    observations = [
        np.array(np.moveaxis(values, 3, 1) if _has_channels_last(sensor) else values, np.float32)
        for values, sensor in zip(batch.obs, spec.observation_specs, strict=True)
    ]
    agents = np.array(batch.agent_id, np.int64) & 0xFFFFFFFF
    steps = Steps(agents, observations, np.array(batch.reward, np.float32), endings.astype(np.int8), masks)
    if np.any(batch.group_id):
        steps.groups, steps.group_rewards = np.array(batch.group_id, np.int64), np.array(batch.group_reward, np.float32)
    return steps
