"""Unity's `.demo` files: metadata padded to 33 bytes, then the action spec, then one agent's records.

Our own files go on with their spec as JSON, which those of version 0.1.0 lack, and a signature. Other readers
count the records, and stop before both.
"""

import io
import json
import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import proto
from google.protobuf.message import DecodeError

from drillyard.demos.demonstrations import Demonstrations
from drillyard.envs.unity import decoding
from drillyard.envs.unity.schema import message_class, with_raw_fields
from drillyard.envs.unity.sensors import ImageConventions, MalformedError, from_channels_last, roughness
from drillyard.errors import InputError
from drillyard.experience.chunk import Columns, observation_column
from drillyard.specs import GOES_ON, ActionSpec, BehaviorSpec, Steps
from drillyard.system.files import write_atomically

log = logging.getLogger(__name__)

_METADATA_BYTES = 33
_MAX_CHOICES = 100_000
_MAX_PNG_RATIO = 3 * 1032  # Deflate packs at most 1032 to 1, and a grey PNG is read as three planes.
_WRITTEN_AS_PACKAGE = (4, 1, 0)  # Its uncompressed images are in the order that they declare, as ML-Agents assumes.
_SIGNATURE = b"Drillyard"
_Action = tuple[list[float], list[float]]  # Continuous, and discrete.
_float_image_order = ContextVar("float_image_order", default="auto")


class _TruncatedDemoError(Exception):
    """The file ends before a message does."""


@contextmanager
def float_image_order(order: str) -> Iterator[None]:
    """Applies the setting of that name to whatever part of a run reads Unity's recordings."""
    token = _float_image_order.set(order)
    try:
        yield
    finally:
        _float_image_order.reset(token)


def read_demo(path: Path) -> Demonstrations:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the demonstration {path}: {error.strerror}.") from error
    if not data:
        raise InputError(f"The demonstration {path} is empty. Record it again, and leave Play mode before copying it.")
    try:
        file = io.BytesIO(data)
        is_ours = data.endswith(_SIGNATURE)
        found = _interpret(str(path), *_parse(file), is_ours)
        if is_ours and (text := file.read().removesuffix(_SIGNATURE)):
            found.spec = _recorded_spec(text, found.spec)
        return found
    except _TruncatedDemoError:
        raise InputError(f"{path} is cut short, or is not a Unity demonstration. Copy or record it again.") from None
    except (DecodeError, MalformedError) as error:
        raise InputError(f"{path} is damaged, or is not a Unity demonstration: {error}.") from error


def write_demo(path: Path, demonstrations: Demonstrations) -> None:
    """As Unity does: each record has the action and reward that led to it."""
    columns, spec = demonstrations.columns, demonstrations.spec
    count, is_first = len(columns["next"]), columns["step"] == 0

    def previous(name: str) -> np.ndarray:
        shifted = np.roll(columns.get(name, np.zeros((count, 0))), 1, 0)
        shifted[is_first] = 0
        return shifted

    observations = [columns[observation_column(index)] for index in range(len(spec.observations))]
    agents = np.zeros(count, np.int64)
    groups = columns["group"], previous("group_reward")
    steps = Steps(agents, observations, previous("reward"), previous("ending"), columns.get("masks"), *groups)
    infos = message_class("unity_rl_output", "UnityRLOutputProto").ListAgentInfoProto().value
    decoding.add_records(infos, steps, spec, _WRITTEN_AS_PACKAGE)
    pair = message_class("agent_info_action_pair", "AgentInfoActionPairProto")
    messages = [decoding.brain_parameters(f"{demonstrations.behavior}?team=0", spec.actions)]
    for info, continuous, discrete in zip(infos, previous("continuous"), previous("discrete"), strict=True):
        action = {"continuous_actions": continuous.tolist(), "discrete_actions": discrete.tolist()}
        messages.append(pair(agent_info=info, action_info=action))
    described = demonstrations.describe()
    metadata = message_class("demonstration_meta", "DemonstrationMetaProto")(
        api_version=1,
        demonstration_name=path.stem.encode("ascii", "replace")[:12].decode(),  # So that the metadata fits its place.
        number_steps=count,
        number_episodes=described["episodes"],
        mean_reward=described["mean_return"] or 0,
    )
    file = io.BytesIO()
    proto.serialize_length_prefixed(metadata, file)
    file.seek(_METADATA_BYTES)
    for message in messages:
        proto.serialize_length_prefixed(message, file)
    write_atomically(path, file.getvalue() + json.dumps(spec.to_dict()).encode() + _SIGNATURE)


def _next_message(kind: Any, file: io.BytesIO) -> Any:
    """A length that the file claims is never allocated, since the file is already in memory."""
    try:
        message = proto.parse_length_prefixed(kind, file)
    except (DecodeError, ValueError, OverflowError) as error:
        if file.read(1):
            raise MalformedError("one of its messages cannot be parsed") from error
        message = None
    if message is None:
        raise _TruncatedDemoError
    return message


def _parse(file: io.BytesIO) -> tuple[Any, list[Any]]:
    metadata = _next_message(message_class("demonstration_meta", "DemonstrationMetaProto"), file)
    if metadata.api_version not in (0, 1) or metadata.number_steps < 0:
        raise MalformedError(f"its header has version {metadata.api_version} and {metadata.number_steps} steps")
    file.seek(_METADATA_BYTES)
    brain = _next_message(message_class("brain_parameters", "BrainParametersProto"), file)
    pair = with_raw_fields("agent_info_action_pair", "AgentInfoActionPairProto", decoding.RAW_FIELDS)
    pairs: list[Any] = []
    # Stray bytes follow the last record, so the count decides. A recording that was never closed has none of either.
    while len(pairs) < (metadata.number_steps or math.inf):
        try:
            pairs.append(_next_message(pair, file))
        except _TruncatedDemoError:
            if metadata.number_steps:
                raise
            break
        if not pairs[-1].agent_info.observations:
            raise MalformedError(f"record {len(pairs)} has no observation")
    if not pairs:
        raise MalformedError("it has no records")
    return brain, pairs


def _recorded_spec(text: bytes, found: BehaviorSpec) -> BehaviorSpec:
    try:
        spec = BehaviorSpec.from_dict(json.loads(text))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise MalformedError(f"its spec cannot be read ({error}), unless a newer Drillyard wrote it") from error
    if not spec.fits(found):
        raise MalformedError("its spec does not match its records")
    return spec


def _interpret(source: str, brain: Any, pairs: list[Any], is_ours: bool) -> Demonstrations:
    declared = decoding.action_spec_of(brain)
    recorded = [_action_of(pair.action_info, declared) for pair in pairs]
    # The oldest recorders paired each observation with its own action, and so had none for the last.
    is_aligned = len(pairs) > 1 and recorded[-1] == ([], []) != recorded[-2]
    if is_aligned:
        recorded[-1] = recorded[-2]
    actions, action_spec = _action_columns(recorded, declared)
    steps, sensors = _decode([pair.agent_info for pair in pairs], action_spec, source, is_ours)
    outcomes = {"reward": np.roll(steps.rewards, -1), "ending": np.roll(steps.endings, -1)}
    if steps.groups is not None and steps.group_rewards is not None:
        outcomes |= {"group": steps.groups, "group_reward": np.roll(steps.group_rewards, -1)}
    observations = {observation_column(index): values for index, values in enumerate(steps.observations)}
    observations |= {} if steps.masks is None else {"masks": steps.masks}
    is_final = steps.endings != GOES_ON
    if is_aligned:
        # Such a record of an end already shows the next episode, so the last observation stands in for the final one.
        ends = np.flatnonzero(is_final[1:]) + 1
        order = np.insert(np.arange(len(pairs)), ends, ends - 1)
        rows = {name: values[order] for name, values in (observations | actions | outcomes).items()}
        is_final = np.insert(np.zeros(len(pairs), bool), ends, True)
    else:
        rows = observations | outcomes | {name: np.roll(values, -1, 0) for name, values in actions.items()}
    is_final[-1] = True
    spec = BehaviorSpec(sensors.observations, action_spec)
    behavior = decoding.parse_team(brain.brain_name).behavior or "Behavior"
    return Demonstrations.from_rows(source, behavior, spec, rows, is_final, len(declared.branches))


def _action_of(action: Any, declared: ActionSpec) -> _Action:
    if action.continuous_actions or action.discrete_actions:
        return action.continuous_actions[:], action.discrete_actions[:]
    old = action.vector_actions_deprecated[:]
    return (old, []) if declared.continuous_size else ([], old)


def _action_columns(recorded: Sequence[_Action], declared: ActionSpec) -> tuple[Columns, ActionSpec]:
    if len({(len(continuous), len(discrete)) for continuous, discrete in recorded}) > 1:
        raise MalformedError("its actions differ in size")
    continuous, choices = (np.array(part, np.float32) for part in zip(*recorded, strict=True))
    if choices.shape[1] < len(declared.branches) or not continuous.size + choices.size:
        raise MalformedError("its actions do not match its header")
    if not ((choices >= 0) & (choices < _MAX_CHOICES)).all():
        raise MalformedError("a discrete action is negative or huge")
    discrete = choices.astype(np.int64)
    # Unity does not check a heuristic's choices against the header, so a branch may turn out larger than declared.
    branches = tuple(map(max, zip_longest(declared.branches, (discrete.max(0) + 1).tolist(), fillvalue=0)))
    if sum(branches) > _MAX_CHOICES:
        raise MalformedError(f"it claims {sum(branches)} choices")
    return {"continuous": continuous, "discrete": discrete}, ActionSpec(continuous.shape[1], branches)


def _decode(records: list[Any], actions: ActionSpec, source: str, is_ours: bool) -> tuple[Steps, BehaviorSpec]:
    parse = message_class("observation", "ObservationProto").FromString
    reference = decoding.BehaviorDecoder(actions, records[0], ImageConventions())
    for position, sensor in enumerate(reference.spec.observations):
        smallest = min(len(record.observations[position]) for record in records if position < len(record.observations))
        if math.prod(sensor.shape) > smallest * (_MAX_PNG_RATIO if sensor.dtype == "uint8" else 1):
            raise MalformedError(f"sensor '{sensor.name}' claims more values than it holds")
    steps = reference.decode(records)
    for position, sensor in enumerate(reference.spec.observations):
        is_declared_first = tuple(parse(records[0].observations[position]).shape) == sensor.shape
        if sensor.is_image and sensor.dtype == "float32" and sensor.shape[0] > 1 and is_declared_first and not is_ours:
            steps.observations[position] = _in_true_order(steps.observations[position], f"'{sensor.name}' of {source}")
    return steps, reference.spec


def _in_true_order(images: np.ndarray, name: str) -> np.ndarray:
    """Packages 3.0.0 to 4.0.0 write H,W,C under a C,H,W shape, and a file does not name its package."""
    reordered = from_channels_last(images)
    if (order := _float_image_order.get()) == "auto":
        order = "hwc" if roughness(reordered) < roughness(images) else "chw"
        log.info(f"The uncompressed image {name} looks smoother with --float-image-order {order}, and is read so.")
    return np.ascontiguousarray(reordered) if order == "hwc" else images
