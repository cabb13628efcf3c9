"""All that a run writes besides statistics: its record, its checkpoints and its models."""

import json
import logging
import platform
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from drillyard import __version__
from drillyard.checkpoints.manifest import BEST
from drillyard.checkpoints.store import CONFIG, RECORD, TIMERS, Store
from drillyard.config.run import RunSettings
from drillyard.errors import InputError, RunError
from drillyard.export.model import build_model
from drillyard.metrics.stopwatch import Stopwatch
from drillyard.run.trainer import Learner
from drillyard.system.files import PARTIAL_SUFFIX, tidying, write_atomically

log = logging.getLogger(__name__)

RECORD_VERSION = 1
_RECORDED_PACKAGES = ("torch", "numpy", "onnx", "gymnasium", "grpcio", "protobuf", "mlagents-envs")


class ResultsFolder:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.models: dict[str, Path] = {}
        self.is_open = False
        self._record_path = store.folder / RECORD

    def open(self, settings: RunSettings, seed: int, erase: bool) -> None:
        """Called once a behavior is ready to train, so that a run that cannot start has cost nothing."""
        saved = settings.model_copy(deep=True)
        saved.env_settings.seed = seed
        saved.checkpoint_settings.force = False  # Running the saved config must not erase this run.
        config = saved.to_yaml()
        if erase:
            self.store.set_aside()
        if self.store.has_replaced_models:
            log.info(f"The replaced run is kept in {self.store.replaced_folder} until this one saves a trained model.")
        write_atomically(self.store.folder / CONFIG, config)
        self._add_to_record(seed)
        self.is_open = True

    def admit(self, behavior: str) -> None:
        """Makes the behavior's folder, so that a name which this disk cannot hold is found before the training."""
        others = {name: folder for name, folder in self.store.manifest.folders.items() if name != behavior}
        longest = self.store.numbered_path(behavior, 10**9, f".onnx{PARTIAL_SUFFIX}")
        try:
            longest.parent.mkdir(exist_ok=True)
            longest.touch()
            longest.unlink()
        except OSError as error:
            raise InputError(
                f"Cannot write the files of behavior '{behavior}': {error}. Rename it, or choose another --results-dir."
            ) from error
        for name, folder in others.items():
            if (
                (folder.exists() and folder.samefile(longest.parent))
                or f"{name}.onnx" == behavior
                or f"{behavior}.onnx" == name
            ):
                raise InputError(f"The behaviors '{name}' and '{behavior}' would share their files. Rename one.")

    def save(
        self, learners: Iterable[Learner], kept: Collection[str], exported: Collection[str], run_state: dict[str, Any]
    ) -> None:
        """Saves every behavior, so that the state is whole. Those in `kept` gain a numbered checkpoint that lasts."""
        learners = list(learners)
        checkpoints = [learner.checkpoint(run_state) for learner in learners]
        if broken := [checkpoint.behavior for checkpoint in checkpoints if not checkpoint.is_finite]:
            raise RunError(
                f"The weights of '{broken[0]}' are no longer finite, so they were not saved and the last checkpoint "
                "stands. Lower learning_rate or set normalize: true, then --resume."
            )
        rewards = {learner.name: learner.mean_score for learner in learners}
        try:
            self.store.commit(checkpoints, kept, rewards, run_state["curriculum"]["lessons"])
            for learner in learners:  # After the commit, so that a failed export never costs the checkpoint.
                learner.saved_step = learner.step
                if learner.name in exported:
                    self._export(learner)
                    learner.optimizer.save_experience(partial(self.store.claim, learner.name))
        except OSError as error:
            raise RunError(
                f"Cannot save in {self.store.folder}: {error.strerror}. The last whole checkpoint stands. "
                "Make room or restore access, then --resume."
            ) from error
        if all(learner.policy.version for learner in learners):
            self.store.forget_replaced()
        elif self.store.has_replaced_models:
            log.warning(f"This save is not trained yet. The replaced run is still in {self.store.replaced_folder}.")

    def keep_best(self, learner: Learner, run_state: dict[str, Any]) -> None:
        if (checkpoint := learner.checkpoint(run_state)).is_finite:
            write_atomically(self.store.claim(learner.name, BEST), checkpoint.to_bytes())
            model = build_model(learner.optimizer.actor, learner.name, learner.runtime)
            write_atomically(self.store.claim(learner.name, "best.onnx"), model.SerializeToString())

    def retire_best(self, learner: Learner) -> Path:
        """Makes way for a new best model, and keeps the old one under the present step."""
        for path in (
            *self.store.manifest.files(learner.name, BEST),
            *self.store.manifest.files(learner.name, "best.onnx"),
        ):
            with tidying(path):
                path.replace(self.store.claim(learner.name, f"best.{learner.step}{path.suffix}"))
        return self.store.behavior_folder(learner.name) / f"best.{learner.step}.onnx"

    def write_timers(self, stopwatch: Stopwatch) -> None:
        write_atomically(self.store.folder / TIMERS, json.dumps(stopwatch.to_tree(), indent=4))

    def _export(self, learner: Learner) -> None:
        model = build_model(learner.optimizer.actor, learner.name, learner.runtime).SerializeToString()
        numbered = self.store.numbered_path(learner.name, learner.step, ".onnx")
        write_atomically(numbered, model)
        write_atomically(self.store.model_path(learner.name), model)
        self.models[learner.name] = self.store.model_path(learner.name)
        log.info(f"Exported {numbered}")

    def _add_to_record(self, seed: int) -> None:
        starts = []
        with suppress(OSError, ValueError, KeyError, TypeError):
            starts = list(json.loads(self._record_path.read_bytes())["starts"])
        versions = {"drillyard": __version__, "python": platform.python_version()}
        start = {
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "command": sys.argv,
            "working_directory": str(Path.cwd()),
            "seed": seed,
            "platform": platform.platform(),
            "versions": versions | {package: version(package) for package in _RECORDED_PACKAGES},
        }
        write_atomically(
            self._record_path, json.dumps({"version": RECORD_VERSION, "starts": [*starts, start]}, indent=4)
        )
