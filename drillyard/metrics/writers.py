"""The statistics writers that every run has."""

import json
import logging
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from drillyard.checkpoints.manifest import STATISTICS
from drillyard.errors import DrillyardError
from drillyard.metrics.statistics import ELO, ENDED_EPISODES, GROUP_REWARD, REWARD, StatsWriter, Summary
from drillyard.specs import Aggregation
from drillyard.system.files import Appender, tidying, write_atomically
from drillyard.system.plugins import user_errors

log = logging.getLogger(__name__)

JSON_LINES_VERSION = 1


class ConsoleWriter(StatsWriter):
    """The lines of `mlagents-learn`, which people's scripts parse."""

    def __init__(self, elapsed: Callable[[], float], is_training: bool) -> None:
        self._elapsed, self._is_training = elapsed, is_training

    def write_stats(self, category: str, values: Mapping[str, Summary], step: int) -> None:
        parts = [category, f"Step: {step}", f"Time Elapsed: {self._elapsed():.3f} s"]
        if REWARD not in values and ENDED_EPISODES in values:
            parts.append(f"{values[ENDED_EPISODES].sum:.0f} short episodes ended, and wait for the longer ones")
        elif REWARD not in values:
            parts.append("No episode was completed since last summary")
        elif GROUP_REWARD in values:
            parts += [f"Mean Reward: {values[REWARD].mean:.3f}", f"Mean Group Reward: {values[GROUP_REWARD].mean:.3f}"]
        else:
            parts += [f"Mean Reward: {values[REWARD].mean:.3f}", f"Std of Reward: {values[REWARD].std:.3f}"]
        parts.append("Training" if self._is_training else "Not Training")
        if ELO in values:
            parts.append(f"ELO: {values[ELO].mean:.3f}")
        log.info(". ".join(parts) + ".")


class JsonLinesWriter(StatsWriter):
    def __init__(self, path_of: Callable[[str], Path], first_step: int) -> None:
        """Drops what a killed run logged after `first_step`, so that the curves do not double back."""
        self._file = Appender(path := path_of(STATISTICS))
        with tidying(path):
            lines, kept = path.read_bytes().splitlines(keepends=True), []
            for line in lines:
                with suppress(ValueError, KeyError, TypeError):  # The kill may have cut the last line short.
                    if json.loads(line)["step"] <= first_step:
                        kept.append(line)
            if kept != lines:
                write_atomically(path, b"".join(kept))

    def write_stats(self, category: str, values: Mapping[str, Summary], step: int) -> None:
        numbers = {tag: summary.aggregated_value for tag, summary in values.items()}
        line = {
            "version": JSON_LINES_VERSION,
            "behavior": category,
            "step": step,
            "time": time.time(),
            "values": numbers,
        }
        self._file.write(json.dumps(line).encode() + b"\n")


class TensorBoardWriter(StatsWriter):
    """Writes the events itself, because torch's SummaryWriter starts a thread and loads TensorFlow if it finds it."""

    def __init__(
        self,
        path_of: Callable[[str], Path],
        first_step: int,
        settings_yaml: str,
        elapsed: Callable[[], float] = time.perf_counter,
    ) -> None:
        """The events' clock runs with `elapsed`, and so may stand still while the game is paused."""
        self._elapsed, self._origin = elapsed, time.time() - elapsed()
        self._records = RecordWriter(Appender(path_of(f"events.out.tfevents.{time.time():.6f}.{os.getpid()}")))
        self._write(file_version="brain.Event:2")
        # Hides what a killed run logged after its last checkpoint, so that the curves do not double back.
        self._write(step=first_step + 1, session_log=event_pb2.SessionLog(status=event_pb2.SessionLog.START))
        text = summary_pb2.Summary.Value(tag="Hyperparameters/text_summary")
        text.metadata.plugin_data.plugin_name = "text"
        text.tensor.dtype = "DT_STRING"
        text.tensor.string_val.append("".join(f"    {line}\n" for line in settings_yaml.splitlines()).encode())
        self._write(step=first_step + 1, summary=summary_pb2.Summary(value=[text]))

    def write_stats(self, category: str, values: Mapping[str, Summary], step: int) -> None:
        summary = summary_pb2.Summary()
        for tag, period in values.items():
            summary.value.add(tag=tag, simple_value=period.aggregated_value)
            if period.aggregation_method == Aggregation.HISTOGRAM:
                summary.value.add(tag=f"{tag}_hist", histo=_histogram(np.array(period.full_dist)))
        self._write(step=step, summary=summary)

    def write_image(self, tag: str, png: bytes, size: tuple[int, int], step: int) -> None:
        image = summary_pb2.Summary.Image(width=size[0], height=size[1], colorspace=3, encoded_image_string=png)
        self._write(step=step, summary=summary_pb2.Summary(value=[summary_pb2.Summary.Value(tag=tag, image=image)]))

    def _write(self, **fields: Any) -> None:
        self._records.write(event_pb2.Event(wall_time=self._origin + self._elapsed(), **fields).SerializeToString())


def _histogram(values: np.ndarray) -> dict[str, Any]:
    # Edges of our own, because numpy refuses to bin values that differ only by rounding.
    limits = np.unique(np.linspace(values.min(), values.max(), 31)[1:])
    counts = np.bincount(np.searchsorted(limits, values), minlength=len(limits))
    moments = {"min": values.min(), "max": values.max(), "sum": values.sum(), "sum_squares": values @ values}
    return {**moments, "num": len(values), "bucket_limit": limits.tolist(), "bucket": counts.tolist()}


class UserWriter(StatsWriter):
    """A user's writer. Its first failure is reported as theirs, and none ends the run."""

    def __init__(self, writer: StatsWriter) -> None:
        self._writer = writer
        self._has_warned = False

    def write_stats(self, category: str, values: Mapping[str, Summary], step: int) -> None:
        self._attempt(self._writer.write_stats, category, values, step)

    def close(self) -> None:
        self._attempt(self._writer.close)

    def _attempt(self, call: Callable[..., None], *arguments: Any) -> None:
        try:
            with user_errors(f"the statistics writer {type(self._writer).__name__}"):
                call(*arguments)
        except DrillyardError as error:
            if not self._has_warned:
                log.warning(f"{error}\nTraining goes on.")
            self._has_warned = True
