"""Experiment trackers: Weights & Biases and MLflow. Any method may fail or hang, so a thread of its own calls them."""

import logging
import os
import re
import secrets
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from drillyard.config.behavior import BehaviorSettings
from drillyard.config.run import RunSettings
from drillyard.errors import InputError
from drillyard.metrics.statistics import StatsWriter, Summary
from drillyard.system.processes import longest_wait

log = logging.getLogger(__name__)

_DEFAULT_NAME = "drillyard"
_ID_TAG = "drillyard.record"
PATIENCE_SECONDS = 120.0  # At the end of a run.
_RETRY_SECONDS = 60.0


class Tracker(ABC):
    title: str

    def __init__(self, run: RunSettings, logs: Path, record_id: str | None) -> None:
        self.run, self.logs = run, logs
        self.record_id = record_id or secrets.token_hex(8)  # Checkpoints keep it, so that a resume finds the record.

    @abstractmethod
    def open(self) -> None: ...

    @abstractmethod
    def log_settings(self, settings: Mapping[str, Any]) -> None:
        """By dotted path. A later value replaces an earlier one."""

    @abstractmethod
    def log_values(self, behavior: str, values: Mapping[str, float], step: int) -> None: ...

    @abstractmethod
    def log_model(self, behavior: str, path: Path) -> None: ...

    @abstractmethod
    def finish(self, has_failed: bool) -> None: ...


class Wandb(Tracker):
    title = "Weights & Biases"

    def __init__(self, run: RunSettings, logs: Path, record_id: str | None) -> None:
        super().__init__(run, logs, record_id)
        self._with_axis: set[str] = set()
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")

    def open(self) -> None:
        import wandb

        own, start = self.run.wandb, self.run.checkpoint_settings
        assert own is not None
        # It would otherwise also upload the console, the command line, the git diff and the installed packages.
        quiet = wandb.Settings(
            console="off", disable_git=True, save_code=False, x_disable_meta=True, x_save_requirements=False, quiet=True
        )
        self._record = wandb.init(
            id=self.record_id,
            resume="allow",
            reinit="create_new",  # The caller may have a record of its own.
            name=start.run_id,
            notes=start.note,
            dir=self.logs,
            project=own.project or os.environ.get("WANDB_PROJECT", _DEFAULT_NAME),
            entity=own.entity,
            group=own.group,
            tags=own.tags or None,
            mode=own.mode,
            settings=quiet,
        )

    def log_settings(self, settings: Mapping[str, Any]) -> None:
        self._record.config.update(dict(settings), allow_val_change=True)

    def log_values(self, behavior: str, values: Mapping[str, float], step: int) -> None:
        # Its own step may never go back, but each behavior counts alone, and a killed run repeats its last steps.
        axis = f"{behavior}/Step"
        if behavior not in self._with_axis:
            self._record.define_metric(f"{behavior.replace('*', '')}/*", step_metric=axis)
            self._with_axis.add(behavior)
        self._record.log({f"{behavior}/{tag}": value for tag, value in values.items()} | {axis: step})

    def log_model(self, behavior: str, path: Path) -> None:
        self._record.log_artifact(
            path, name=re.sub(r"[^A-Za-z0-9_.-]", "_", f"{behavior:.80}-{self.record_id}"), type="model"
        )

    def finish(self, has_failed: bool) -> None:
        self._record.finish(exit_code=int(has_failed))


class Mlflow(Tracker):
    title = "MLflow"

    def __init__(self, run: RunSettings, logs: Path, record_id: str | None) -> None:
        super().__init__(run, logs, record_id)
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        self._given: dict[str, list[Mapping[str, Any]]] = {}  # By their prefix, in the order of their first tries.

    def open(self) -> None:
        from mlflow import MlflowClient

        own, start = self.run.mlflow, self.run.checkpoint_settings
        assert own is not None
        self._client = client = MlflowClient(own.tracking_uri)
        name = own.experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME", _DEFAULT_NAME)
        known = client.get_experiment_by_name(name)
        experiment = known.experiment_id if known else client.create_experiment(name)
        # By a tag, since MLflow's own id may not be known yet when the first checkpoint is saved.
        earlier = client.search_runs([experiment], f"tags.`{_ID_TAG}` = '{self.record_id}'")
        record = earlier[0] if earlier else client.create_run(experiment, None, {_ID_TAG: self.record_id}, start.run_id)
        self._id = record.info.run_id
        self._parameters: dict[str, str | None] = {
            key: None if f"latest.{key}" in record.data.tags else text for key, text in record.data.params.items()
        }
        client.update_run(self._id, "RUNNING")
        for key, value in (own.tags | ({"mlflow.note.content": start.note} if start.note else {})).items():
            client.set_tag(self._id, _mlflow_key(key), value)

    def log_settings(self, settings: Mapping[str, Any]) -> None:
        """A parameter cannot change, so its later values are tags. That of a key which has gone is None."""
        from mlflow.entities import Param, RunTag

        first = _mlflow_key(next(iter(settings)))  # No block comes first, so this is a behavior's prefix, or none.
        prefix = first[: first.rfind(".") + 1]
        if not any(each is settings for each in self._given.setdefault(prefix, [])):
            self._given[prefix].append(settings)
        blocks = (BehaviorSettings if prefix else RunSettings).model_fields.keys() - {"behaviors"}
        texts = {key: "None" for key in self._parameters if key.removeprefix(prefix).split(".")[0] in blocks}
        # The newest, because a call that failed is tried again after later ones.
        texts |= {_mlflow_key(key): str(value) for key, value in self._given[prefix][-1].items()}
        new = {key: text for key, text in texts.items() if key not in self._parameters}
        changed = {key: text for key, text in texts.items() if self._parameters.get(key, text) != text}
        tags = [RunTag(f"latest.{key}", text) for key, text in changed.items()]
        self._client.log_batch(self._id, params=[Param(*pair) for pair in new.items()], tags=tags)
        self._parameters |= new | dict.fromkeys(changed)  # Once a key has a tag, that follows every value.

    def log_values(self, behavior: str, values: Mapping[str, float], step: int) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        metrics = [Metric(_mlflow_key(f"{behavior}/{tag}"), value, now, step) for tag, value in values.items()]
        self._client.log_batch(self._id, metrics)

    def log_model(self, behavior: str, path: Path) -> None:
        self._client.log_artifact(self._id, str(path))

    def finish(self, has_failed: bool) -> None:
        self._client.set_terminated(self._id, "FAILED" if has_failed else "FINISHED")


TRACKERS: dict[str, type[Tracker]] = {"wandb": Wandb, "mlflow": Mlflow}  # By their block, extra and module.


def check_installed(settings: RunSettings) -> None:
    for name, tracker in TRACKERS.items():
        if getattr(settings, name) and not find_spec(name):
            raise InputError(
                f"Logging to {tracker.title} needs Drillyard's `{name}` extra. Install it, or remove `{name}`."
            )


def _mlflow_key(name: str) -> str:
    """It takes few characters, and no name that would be another as a path."""
    parts = (re.sub(r"[^\w. -]|^\.", "_", part) or "_" for part in name.split("/"))
    return "/".join(parts)[:240].rstrip("/")


class TrackerWriter(StatsWriter):
    """Never holds up training. What fails is tried again later, so an outage leaves no gap in a curve."""

    def __init__(self, tracker: Tracker) -> None:
        self.tracker = tracker
        self._calls: deque[Callable[[], None]] = deque()
        self._has_news = threading.Event()
        self._is_closing = self._is_open = self._has_warned = False
        self._thread = threading.Thread(target=self._work, name=f"drillyard-{tracker.title}", daemon=True)
        self._thread.start()

    def submit(self, call: Callable[..., None], *arguments: object) -> None:
        self._calls.append(partial(call, *arguments))
        self._has_news.set()

    def write_stats(self, category: str, values: Mapping[str, Summary], step: int) -> None:
        self.submit(
            self.tracker.log_values, category, {tag: each.aggregated_value for tag, each in values.items()}, step
        )

    def close(self) -> None:
        self._is_closing = True
        self._has_news.set()
        # One Ctrl+C still leaves time to send the model. A second one lowers the longest wait to 0.
        deadline = time.monotonic() + PATIENCE_SECONDS
        self._thread.join(2)
        if self._thread.is_alive():
            log.info(f"Waiting up to {PATIENCE_SECONDS:g} s for {self.tracker.title}. The run itself is saved.")
        while self._thread.is_alive() and time.monotonic() < deadline and longest_wait.get():
            self._thread.join(0.1)
        if self._calls or self._thread.is_alive():
            log.warning(f"{self.tracker.title} has not taken all of this run. Its folder has the whole record.")

    def _work(self) -> None:
        retry_at = 0.0
        while True:
            self._has_news.wait(_RETRY_SECONDS)
            self._has_news.clear()
            is_last = self._is_closing
            if (is_last or time.monotonic() >= retry_at) and not self._send_all(is_last):
                retry_at = time.monotonic() + _RETRY_SECONDS
            if is_last:
                return

    def _send_all(self, is_last: bool) -> bool:
        """One call that the tracker will never take must not block the rest, so it goes to the back."""
        self._is_open = self._is_open or self._attempt(self.tracker.open)
        failures = 0
        for _ in range(len(self._calls) if self._is_open else 0):
            if not self._attempt(call := self._calls.popleft()):
                self._calls.append(call)
                if (failures := failures + 1) > 1 and not is_last:
                    break
        return self._is_open and not failures

    def _attempt(self, call: Callable[[], None]) -> bool:
        try:
            call()
        except Exception as error:
            if not self._has_warned:
                log.warning(
                    f"{self.tracker.title} failed: {type(error).__name__}: {error}\nTraining goes on, and tries again."
                )
            self._has_warned = True
            return False
        return True
