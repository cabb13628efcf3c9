"""Which of an edited scene's observations are those that a network was trained on."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from drillyard.specs import ObservationSpec

Sensors = Sequence[ObservationSpec]
Pairs = list[tuple[int, int]]  # Positions in the new array, each with the position in the old one that it comes from.

_POSITIONAL_NAME = re.compile(r"(obs_)?\d+")  # As a Tuple space and ML-Agents' checkpoints have.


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
