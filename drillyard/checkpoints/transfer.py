"""Loads a checkpoint into networks that may differ from those that it was saved from, as after an edit of the scene."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.networks.actor import Actor
from drillyard.networks.attention import ENTITY_WIDTH
from drillyard.networks.distributions import CLIPPED_RANGE
from drillyard.specs import ObservationSpec

Sensors = Sequence[ObservationSpec]
Pairs = list[tuple[int, int]]  # Positions in the new array, each with the position in the old one that it comes from.

_POSITIONAL_NAME = re.compile(r"(obs_)?\d+")  # As a Tuple space and ML-Agents' checkpoints have.

# Tensors that belong to the sensor at a position, that have a column for each feature, and a row for each action.
_PER_SENSOR = re.compile(r"(\.(?:normalizers|encoders|embeddings)\.)(\d+)(?=\.)")
_READS_FEATURES = re.compile(r".*(trunk\.layers\.0|entities\.own)\.weight")
_PER_ACTION = re.compile(r"actor\.continuous\.(mean|log_std)(\.weight|\.bias)?")
_LOG_STD_TO_START_FROM = (-2.0, 0.0)
_IDLE_LOGIT = 3.0


@dataclass(frozen=True)
class Alignment:
    """The choices that names and shapes leave open. By default, whatever was added or removed is at the end."""

    from_end: bool = False  # Whether sensors with only a positional name are matched from the last to the first.
    # By a new sensor's position: the entries of the longer vector, or frame, that the shorter one lacks.
    gaps: Mapping[int, Sequence[int]] = field(default_factory=dict)

    def sensors(self, old: Sensors, new: Sensors) -> dict[int, int]:
        """New position to old. Matches by name, by name without Unity's size in it, by shape, and last by order."""
        keys: list[Callable[[ObservationSpec], object]] = [
            lambda sensor: object() if _POSITIONAL_NAME.fullmatch(sensor.name) else sensor.name,
            lambda sensor: object() if _POSITIONAL_NAME.fullmatch(sensor.name) else _stem(sensor.name),
            lambda sensor: sensor.shape,
            lambda sensor: None,
        ]
        matches: dict[int, int] = {}
        order = -1 if self.from_end else 1
        for key in keys:
            for index, sensor in list(enumerate(new))[::order]:
                for old_index, candidate in list(enumerate(old))[::order]:
                    is_free = index not in matches and old_index not in matches.values()
                    if is_free and len(candidate.shape) == len(sensor.shape) and key(candidate) == key(sensor):
                        matches[index] = old_index
        return matches

    def entries(self, index: int, old: ObservationSpec, new: ObservationSpec) -> Pairs:
        """The matching entries of the new vector at `index`. Stacked frames are matched from the newest backwards."""
        (old_frames, old_size), (new_frames, new_size) = frames(old, new)
        shared = [entry for entry in range(max(old_size, new_size)) if entry not in self.gaps.get(index, ())]
        shared = shared[: min(old_size, new_size)]
        pairs = [(entry, rank) if new_size > old_size else (rank, entry) for rank, entry in enumerate(shared)]
        return [
            ((new_frames - age) * new_size + target, (old_frames - age) * old_size + source)
            for age in range(1, min(new_frames, old_frames) + 1)
            for target, source in pairs
        ]


def frames(old: ObservationSpec, new: ObservationSpec) -> list[tuple[int, int]]:
    """For each of two vectors, how many frames it stacks and the size of one."""

    def count(sensor: ObservationSpec) -> int:
        stacked = re.match(r"StackingSensor_size([1-9]\d*)_", sensor.name)
        return int(stacked[1]) if stacked else 1

    is_unnamed = _POSITIONAL_NAME.fullmatch(old.name) and old.shape[0] % count(new) == 0
    counts = count(new if is_unnamed else old), count(new)
    return [(number, sensor.shape[0] // number) for number, sensor in zip(counts, (old, new), strict=True)]


def _stem(name: str) -> str:
    return re.sub(r"^StackingSensor_size\d+_|_size\d+$", "", name)


@dataclass
class Transfer:
    """A whole state dict for the new networks, and where its entries came from."""

    tensors: dict[str, Tensor] = field(default_factory=dict)
    kept: list[str] = field(default_factory=list)  # Taken whole.
    resized: list[str] = field(default_factory=list)  # Taken in part.
    fresh: list[str] = field(default_factory=list)  # Left as initialized.


def transfer(
    checkpoint: Checkpoint, actor: Actor, fresh: dict[str, Tensor], alignment: Alignment | None = None
) -> Transfer:
    """`fresh` is the state dict to fill, in which `actor` has the prefix "actor.".

    Weights follow their sensors and actions. New inputs get zero weights, so that the policy at first acts as before.
    """
    source = checkpoint.build_actor()
    matcher = _TensorMatcher(source, actor, alignment or Alignment())
    tensors = checkpoint.tensors | _converted_head(source, actor)
    result = Transfer()
    for name, blank in fresh.items():
        old = tensors.get(_PER_SENSOR.sub(lambda found: f"{found[1]}{matcher.sensors.get(int(found[2]))}", name))
        plan = None if old is None else matcher.plan(name, blank, old)
        if old is None or plan is None:
            result.tensors[name] = blank
            result.fresh.append(name)
            continue
        reads_inputs = 1 in plan or ".hyper.matrix." in name  # The rows of the latter are a layer's weights.
        result.tensors[name] = _copy(old, torch.zeros_like(blank) if reads_inputs else blank, plan)
        is_whole = old.shape == blank.shape and all(len(pairs) == old.shape[axis] for axis, pairs in plan.items())
        (result.kept if is_whole else result.resized).append(name)
    if len(actor.spec.actions.branches) > len(source.spec.actions.branches):
        bias = "actor.discrete.logits.bias"
        result.tensors[bias] = result.tensors[bias].cpu() + _idle_new_branches(source, actor)
    return result


def _idle_new_branches(old: Actor, new: Actor) -> Tensor:
    """To add to the logits' bias. A new branch then mostly takes its first choice, which by custom does nothing."""
    kept, sizes = len(old.spec.actions.branches), new.spec.actions.branches
    return torch.cat([_IDLE_LOGIT * (b >= kept) * torch.eye(size)[0] for b, size in enumerate(sizes)])


@torch.no_grad()
def _converted_head(old: Actor, new: Actor) -> dict[str, Tensor]:
    """The old continuous head for an actor that bounds its actions the other way.

    A clipped actor acts draw / 3 and the others tanh(draw), so near 0 the same action needs draws 3 times as far apart.
    """
    if old.continuous is None or (old.kind == "clipped") == (new.kind == "clipped"):
        return {}
    head: Any = old.continuous
    scale = 1 / CLIPPED_RANGE if old.kind == "clipped" else CLIPPED_RANGE
    tensors = {f"mean.{name}": scale * tensor for name, tensor in head.mean.state_dict().items()}
    if old.kind == "clipped":
        tensors |= {"log_std.weight": 0 * head.mean.weight, "log_std.bias": head.log_std + math.log(scale)}
    elif old.kind == "squashed":  # Its std depends on the state, so take the std at the mean observation.
        typical = [torch.zeros(1, *sensor.shape) for sensor in old.sensors]
        log_std = head(old.body(typical, old.blank_memory(1))[0]).log_std[0]
        tensors["log_std"] = (log_std + math.log(scale)).clamp(*_LOG_STD_TO_START_FROM)
    return {f"actor.continuous.{name}": tensor for name, tensor in tensors.items()}


def _copy(old: Tensor, blank: Tensor, plan: dict[int, Pairs]) -> Tensor:
    """`plan` has the axes that changed: 0 for outputs, 1 for inputs."""
    new_index: list[Any] = [slice(None)] * blank.dim()
    old = old.cpu()  # A revision takes its checkpoint from the live networks, which may be on a GPU.
    for axis, pairs in plan.items():
        positions = torch.tensor(pairs, dtype=torch.int64).reshape(-1, 2)
        new_index[axis] = positions[:, 0]
        old = old.index_select(axis, positions[:, 1])
    merged = blank.cpu().clone()
    merged[tuple(new_index)] = old.to(merged.dtype)
    return merged


def _in_order(new: int, old: int, new_start: int = 0, old_start: int = 0) -> Pairs:
    return [(new_start + offset, old_start + offset) for offset in range(min(new, old))]


def _reads_own_features(embedding: Tensor) -> bool:
    return embedding.shape[1] > ENTITY_WIDTH


class _TensorMatcher:
    """Finds which rows and columns of a source actor's tensor are which of the new actor's."""

    def __init__(self, old: Actor, new: Actor, alignment: Alignment) -> None:
        self._old = old
        self._new = new
        self._alignment = alignment
        self.sensors = alignment.sensors(old.spec.observations, new.spec.observations)
        if old.limiter and new.limiter:  # Its newest actions come first, so another delay keeps those.
            self.sensors[len(new.spec.observations)] = len(old.spec.observations)
        if old.traces and new.traces and old.spec.observations == new.spec.observations:
            self.sensors[len(new.sensors) - 1] = len(old.sensors) - 1

    def plan(self, name: str, new: Tensor, old: Tensor) -> dict[int, Pairs] | None:
        """By axis, the matching positions, for each axis that may have changed. None if the old tensor is of no use."""
        if self._old.spec == self._new.spec and new.shape == old.shape:
            return {}
        if new.dim() != old.dim():
            return None
        plan = {}
        if ".normalizers." in name and (sensor := _PER_SENSOR.search(name)):
            plan = {0: self._entries(int(sensor[2]), len(new), len(old))}
        elif name.endswith(".hyper.generator.layers.0.weight"):
            plan = {1: self._sensor_features(self._new.body.sensors.goal_sensors, self._old.body.sensors.goal_sensors)}
        elif ".hyper.matrix." in name and (width := self._lone_hyper_width()):
            plan = {0: []}
            for target, source in self._features(len(new) // width, len(old) // width):
                plan[0] += _in_order(width, width, target * width, source * width)
        elif _READS_FEATURES.fullmatch(name):
            plan = {1: self._features(new.shape[1], old.shape[1])}
        elif ".embeddings." in name and new.dim() == 2 and _reads_own_features(new) == _reads_own_features(old):
            plan = {1: _in_order(new.shape[1], old.shape[1])}
        elif name.startswith("actor.discrete.logits."):
            plan = {0: self._choices()}
        elif _PER_ACTION.fullmatch(name):
            plan = {0: _in_order(len(new), len(old))}
        others_agree = all(new.shape[axis] == old.shape[axis] for axis in range(new.dim()) if axis not in plan)
        return plan if others_agree else None

    def _lone_hyper_width(self) -> int | None:
        """Of a generated layer that reads the sensors' features directly, if both networks have the same."""
        bodies = self._old.body, self._new.body
        old, new = (len(body.hyper.bias) if body.hyper and not body.trunk.layers else None for body in bodies)
        return new if new == old else None

    def _entries(self, index: int, new_size: int, old_size: int) -> Pairs:
        """Within one sensor's values, or its encoder's features."""
        old, new = self._old.sensors[self.sensors[index]], self._new.sensors[index]
        if (old.shape, new.shape) == ((old_size,), (new_size,)):
            return self._alignment.entries(index, old, new)
        return _in_order(new_size, old_size)

    def _features(self, new_total: int, old_total: int) -> Pairs:
        """The sensors' features side by side, and after them whatever else a layer reads."""
        new_sizes, old_sizes = self._new.body.sensors.sizes, self._old.body.sensors.sizes
        new_end, old_end = sum(new_sizes.values()), sum(old_sizes.values())
        rest = _in_order(new_total - new_end, old_total - old_end, new_end, old_end)
        return self._sensor_features(new_sizes, old_sizes) + rest

    def _sensor_features(self, new_sensors: Iterable[int], old_sensors: Iterable[int]) -> Pairs:
        """The features of the sensors at these positions."""
        new_sizes = {index: self._new.body.sensors.sizes[index] for index in new_sensors}
        old_sizes = {index: self._old.body.sensors.sizes[index] for index in old_sensors}
        pairs = []
        for index in new_sizes:
            if (old_index := self.sensors.get(index, -1)) in old_sizes:
                new_start = sum(size for earlier, size in new_sizes.items() if earlier < index)
                old_start = sum(size for earlier, size in old_sizes.items() if earlier < old_index)
                entries = self._entries(index, new_sizes[index], old_sizes[old_index])
                pairs += [(new_start + new, old_start + old) for new, old in entries]
        return pairs

    def _choices(self) -> Pairs:
        new, old = self._new.spec.actions.branches, self._old.spec.actions.branches
        branches = range(min(len(new), len(old)))
        return [pair for b in branches for pair in _in_order(new[b], old[b], sum(new[:b]), sum(old[:b]))]
