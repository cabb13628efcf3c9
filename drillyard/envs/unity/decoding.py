"""From a player's records to Steps, and the reverse for demonstrations and the built-in player."""

import io
import re
from collections.abc import Sequence
from functools import cache
from operator import attrgetter
from typing import Any

import numpy as np

from drillyard.envs.unity.schema import message_class, with_raw_fields
from drillyard.envs.unity.sensors import ImageConventions, MalformedError, SensorDecoder
from drillyard.specs import TERMINATED, TRUNCATED, ActionSpec, BehaviorSpec, ObservationSpec, Steps, Team

RAW_FIELDS = frozenset({("AgentInfoProto", "observations"), ("AgentInfoProto", "action_mask")})
_CONTINUOUS_SPACE = 1
_read_record = attrgetter(
    "id", "reward", "done", "max_step_reached", "group_id", "group_reward", "action_mask", "observations"
)


def parse_message(data: bytes) -> Any:
    """A UnityMessageProto whose records suit `BehaviorDecoder`."""
    return with_raw_fields("unity_message", "UnityMessageProto", RAW_FIELDS).FromString(data)


def is_handshake(message: Any) -> bool:
    output = message.unity_output
    return not output.HasField("rl_output") and bool(output.rl_initialization_output.communication_version)


@cache
def parse_team(key: str) -> Team:
    named = re.fullmatch(r"(.*)\?team=(-?\d+)", key, re.DOTALL)
    return Team(named[1], int(named[2])) if named else Team(key)


def action_spec_of(brain: Any) -> ActionSpec:
    """From BrainParametersProto. Before protocol 1.3 the sizes were in fields that are now deprecated."""
    spec = brain.action_spec
    if spec.num_continuous_actions or spec.num_discrete_actions:
        return ActionSpec(spec.num_continuous_actions, tuple(spec.discrete_branch_sizes))
    sizes = tuple(brain.vector_action_size_deprecated)
    is_continuous = brain.vector_action_space_type_deprecated == _CONTINUOUS_SPACE
    return ActionSpec(sum(sizes)) if is_continuous else ActionSpec(0, sizes)


class BehaviorDecoder:
    """BrainParameters describe only the actions, so the sensors are taken from the first record."""

    def __init__(self, actions: ActionSpec, first_record: Any, conventions: ImageConventions) -> None:
        self._sensors = [SensorDecoder(blob, conventions) for blob in first_record.observations]
        self._choices = sum(actions.branches)
        self.spec = BehaviorSpec(tuple(sensor.spec for sensor in self._sensors), actions)

    def decode(self, records: Sequence[Any]) -> Steps:
        """A row for each record, in the records' own order."""
        ids, rewards, done, interrupted, groups, group_rewards, masks, observations = zip(
            *map(_read_record, records), strict=True
        )
        if set(map(len, observations)) != {len(self._sensors)}:
            raise MalformedError("agents of one behavior have different numbers of sensors")
        endings = np.zeros(len(ids), np.int8)
        if any(done):
            endings[:] = np.where(interrupted, TRUNCATED, TERMINATED) * np.array(done)
        steps = Steps(
            np.array([each & 0xFFFFFFFF for each in ids], np.int64),
            [sensor.decode([blobs[i] for blobs in observations]) for i, sensor in enumerate(self._sensors)],
            np.array(rewards, np.float32),
            endings,
            self._allowed(masks) if any(masks) else None,
        )
        if any(groups):
            steps.groups = np.array(groups, np.int64)
            steps.group_rewards = np.array(group_rewards, np.float32)
        return steps

    def _allowed(self, masks: Sequence[bytes]) -> np.ndarray:
        """On the wire true means forbidden, and an agent that has never masked sends nothing."""
        if not b"".join(masks).isascii():  # Such a byte would run into the next entry.
            raise MalformedError("an action mask holds more than truth values")
        unmasked = bytes(self._choices)
        forbidden = b"".join(mask if len(mask) == self._choices else unmasked for mask in masks)
        return np.frombuffer(forbidden, np.uint8).reshape(len(masks), self._choices) == 0


def brain_parameters(key: str, actions: ActionSpec) -> Any:
    sizes = {
        "num_continuous_actions": actions.continuous_size,
        "num_discrete_actions": len(actions.branches),
        "discrete_branch_sizes": actions.branches,
    }
    return message_class("brain_parameters", "BrainParametersProto")(
        brain_name=key, is_training=True, action_spec=sizes
    )


def add_records(records: Any, steps: Steps, spec: BehaviorSpec, package: tuple[int, ...]) -> None:
    """Appends an AgentInfoProto for each row, with images as that version of the Unity package sends them."""
    rows = zip(steps.agents.tolist(), steps.rewards.tolist(), steps.endings.tolist(), strict=True)
    for row, (agent, reward, ending) in enumerate(rows):
        record = records.add(id=agent, reward=reward, done=bool(ending), max_step_reached=ending == TRUNCATED)
        if steps.masks is not None:
            record.action_mask.extend((~steps.masks[row]).tolist())
        if steps.groups is not None and steps.group_rewards is not None:
            record.group_id = int(steps.groups[row])
            record.group_reward = float(steps.group_rewards[row])
        for sensor, values in zip(spec.observations, steps.observations, strict=True):
            proto = record.observations.add(name=sensor.name, observation_type=int(sensor.is_goal))
            _fill(proto, sensor, values[row], package)


def _fill(proto: Any, sensor: ObservationSpec, values: np.ndarray, package: tuple[int, ...]) -> None:
    # A dimension's properties: 1 is none, 2 translational equivariance, and 4 a variable size.
    if sensor.is_image and package < (3,):
        proto.shape.extend((*sensor.shape[1:], sensor.shape[0]))
        proto.dimension_properties.extend((2, 2, 1))
    else:
        proto.shape.extend(sensor.shape)
        proto.dimension_properties.extend({1: (1,), 2: (4, 1), 3: (1, 2, 2)}[len(sensor.shape)])
    if sensor.dtype == "uint8":
        proto.compression_type, proto.compressed_data = 1, _pngs(values)
    else:
        ordered = values.transpose(1, 2, 0) if sensor.is_image and package <= (4, 0, 0) else values
        proto.float_data.data.extend(ordered.ravel().tolist())


def _pngs(planes: np.ndarray) -> bytes:
    """One RGB file for each three planes. A single plane is repeated, since readers take the mean of three."""
    from PIL import Image

    padding = np.zeros((-len(planes) % 3, *planes.shape[1:]), np.uint8)
    planes = np.repeat(planes, 3, 0) if len(planes) == 1 else np.concatenate([planes, padding])
    files = io.BytesIO()
    for start in range(0, len(planes), 3):
        Image.fromarray(np.dstack(tuple(planes[start : start + 3]))).save(files, "PNG", compress_level=1)
    return files.getvalue()
