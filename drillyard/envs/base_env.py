"""Any `mlagents_envs` BaseEnv as a `PythonEnv`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from mlagents_envs.base_env import ActionTuple, BaseEnv, ObservationType

from drillyard.envs.adapter import Parameters
from drillyard.envs.layouts import read_sensor
from drillyard.envs.python_env import ExternalEnv
from drillyard.envs.spaces import SpaceReader
from drillyard.envs.unity.decoding import parse_team
from drillyard.envs.unity.sensors import is_channels_last
from drillyard.specs import GOES_ON, Actions, ActionSpec, BehaviorSpec, ObservationSpec, Steps, Team, endings_of


class MLAgentsEnv(ExternalEnv):
    def __init__(self, env: BaseEnv, seed: int, reader: SpaceReader) -> None:
        super().__init__(env, env, seed)
        self._reader = reader
        self._sensors: dict[Team, tuple[ObservationSpec, ...]] = {}
        self._keys: dict[Team, str] = {}

    def set_parameters(self, parameters: Parameters) -> None:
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

    def _report(self) -> dict[Team, Steps]:
        report = {}
        for key, spec in self._env.behavior_specs.items():
            team = parse_team(key)
            if team not in self._keys:
                self._keys[team] = key
                own = _behavior_spec(spec, self._reader.record_of(team), self._reader.layouts)
                self._sensors[team] = own.observations
                self.specs.setdefault(team.behavior, own)
            sensors = self._sensors[team]
            decisions, ends = self._env.get_steps(key)
            parts = []
            if len(ends):
                parts.append(_steps(ends, sensors, endings_of(np.logical_not(ends.interrupted), True), None))
            if len(decisions):
                forbidden = decisions.action_mask
                masks = ~np.hstack(forbidden).astype(bool) if forbidden is not None and len(forbidden) else None
                parts.append(_steps(decisions, sensors, np.full(len(decisions), GOES_ON), masks))
            if parts:
                report[team] = Steps.join(parts)
        return report


def _behavior_spec(spec: Any, record: BehaviorSpec | None, layouts: Mapping[str, str]) -> BehaviorSpec:
    sensors, recorded = [], dict(enumerate(record.observations if record else ()))
    for index, given in enumerate(spec.observation_specs):
        sensor = ObservationSpec(given.name, tuple(map(int, given.shape)))
        if sensor.is_image:
            labelled = {True: "hwc", False: "chw", None: None}[is_channels_last(given.dimension_property)]
            layout, box = layouts.get(sensor.name, labelled), Box(0, 1, sensor.shape)
            sensor = read_sensor(sensor.name, box, layout, recorded.get(index), is_image=True)
        sensors.append(replace(sensor, is_goal=given.observation_type == ObservationType.GOAL_SIGNAL))
    branches = tuple(map(int, spec.action_spec.discrete_branches))
    return BehaviorSpec(tuple(sensors), ActionSpec(int(spec.action_spec.continuous_size), branches))


def _steps(batch: Any, sensors: Sequence[ObservationSpec], endings: np.ndarray, masks: np.ndarray | None) -> Steps:
    observations = [sensor.read(values) for values, sensor in zip(batch.obs, sensors, strict=True)]
    agents = np.array(batch.agent_id, np.int64) & 0xFFFFFFFF
    steps = Steps(agents, observations, np.array(batch.reward, np.float32), endings.astype(np.int8), masks)
    if np.any(batch.group_id):
        steps.groups = np.array(batch.group_id, np.int64)
        steps.group_rewards = np.array(batch.group_reward, np.float32)
    return steps
