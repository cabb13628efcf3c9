"""Reads a behavior's statistics from its TensorBoard event files."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

EVENT_FILES = "events.out.tfevents.*"
_HEADER = struct.Struct("<QI")  # A record's length, and the checksum of that length.
_FOOTER_BYTES = 4


class Series(NamedTuple):
    """One statistic: finite values at increasing steps, and the seconds of training until each."""

    steps: np.ndarray
    seconds: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class History:
    series: dict[str, Series]
    cut_files: list[str]
    non_finite_tags: list[str]

    @property
    def steps(self) -> int:
        return int(max(series.steps[-1] for series in self.series.values()))

    @property
    def seconds(self) -> float:
        return float(max(series.seconds[-1] for series in self.series.values()))


class _Point(NamedTuple):
    step: int
    seconds: float
    value: float


def read_history(folder: Path) -> History:
    """Each start of a run has its own file. A later start replaces what an earlier one logged for the same steps."""
    by_tag: dict[str, list[_Point]] = defaultdict(list)
    cut_files = []
    for path in sorted(folder.glob(EVENT_FILES), key=_start_time):
        try:
            _add_start(by_tag, read_events(path))
        except EOFError:
            cut_files.append(path.name)
    series = {}
    non_finite_tags = []
    for tag, points in by_tag.items():
        table = np.array(points, dtype=np.float64).reshape(-1, len(_Point._fields))
        is_finite = np.isfinite(table).all(axis=1)
        if is_finite.any():
            series[tag] = Series(*table[is_finite].T)
        if not is_finite.all():
            non_finite_tags.append(tag)
    return History(series, cut_files, non_finite_tags)


def _add_start(by_tag: dict[str, list[_Point]], events: Iterator[Event]) -> None:
    started = seconds_before = None
    for event in events:
        started = event.wall_time if started is None else started
        scalars = [value for value in event.summary.value if value.HasField("simple_value")]
        # mlagents-learn writes no START, so its first statistic has to say where it resumed.
        if event.session_log.status == SessionLog.START or (scalars and seconds_before is None):
            for points in by_tag.values():
                _drop_from(event.step, points)
            # The time that the remaining steps took, so that the pause between starts does not count.
            seconds_before = max((points[-1].seconds for points in by_tag.values() if points), default=0.0)
        for scalar in scalars:
            points = by_tag[scalar.tag]
            _drop_from(event.step, points)
            seconds = (seconds_before or 0.0) + event.wall_time - started
            earliest = points[-1].seconds if points else 0  # A clock that was set back must not reverse a curve.
            points.append(_Point(event.step, max(seconds, earliest), scalar.simple_value))


def _drop_from(step: int, points: list[_Point]) -> None:
    while points and points[-1].step >= step:
        points.pop()


def _start_time(path: Path) -> float:
    try:
        return next((event.wall_time for event in read_events(path)), 0.0)
    except EOFError:
        return 0.0


def read_events(path: Path) -> Iterator[Event]:
    """Raises EOFError where the rest of the file cannot be read."""
    # Not TensorBoard's loader, which imports TensorFlow if it finds it, and otherwise checksums every byte in Python.
    try:
        with path.open("rb") as file:
            while header := file.read(_HEADER.size):
                length, checksum = _HEADER.unpack(header)
                if checksum != masked_crc32c(header[:8]):
                    raise EOFError
                record = file.read(length)
                if len(file.read(_FOOTER_BYTES)) < _FOOTER_BYTES:
                    raise EOFError
                yield Event.FromString(record)
    except (OSError, struct.error, DecodeError) as error:
        raise EOFError from error
