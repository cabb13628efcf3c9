"""Steps as the records that Unity sends, built with the official message classes."""

import io
from typing import Any

import numpy as np

from drillyard.envs.unity.schema import message_class
from drillyard.specs import TRUNCATED, ActionSpec, BehaviorSpec, ObservationSpec, Steps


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
