"""A sweep's folder: its definition and its trials' records, each replaced whole so that a kill cannot damage it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import ValidationError

from drillyard import __version__
from drillyard.config.migrations import migrate_config
from drillyard.errors import InputError
from drillyard.sweep.plan import SweepPlan
from drillyard.sweep.trial import Trial, seed_name
from drillyard.system.files import partial_path, write_atomically

FORMAT_VERSION = 1
_DEFINITION, _LOCK, _RECORD = "sweep.json", "sweep.lock", "trial.json"
_VERSION_KEY = "drillyard_version"  # The first release did not write it.


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def locked(self, plan: SweepPlan) -> Iterator[None]:
        """Keeps a second sweep out. The system lifts the lock when its holder dies."""
        lock = FileLock(self.path / _LOCK, timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._refuse_other_files()
            lock.acquire()
        except Timeout:
            raise InputError(f"Another sweep is using {self.path}. Stop it, or choose another --out.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}. Choose another --out.") from error
        try:
            self._check_definition(plan)
            yield
        finally:
            lock.release()

    def check_version(self, plan: SweepPlan, mix_versions: bool) -> None:
        """Refuses to add runs to those of another version, which may learn differently or make other `auto` choices."""
        path = self.path / _DEFINITION
        if (earlier := _read(path).get(_VERSION_KEY)) not in (None, __version__) and not mix_versions:
            raise InputError(
                f"Drillyard {earlier} ran the trials in {self.path}, and this is {__version__}, whose runs may learn "
                "differently. Choose another --out, or give --mix-versions to rank them together."
            )
        if earlier != __version__:
            self._define(plan)

    def read_trials(self) -> list[Trial]:
        trials = []
        for path in self.path.glob(f"trial-*/{_RECORD}"):
            try:
                trial = Trial.model_validate(_read(path))
            except ValidationError as error:
                raise _damaged(path) from error
            if trial.name == path.parent.name:  # Not a copy that someone has made beside it.
                trials.append(trial)
        return sorted(trials, key=lambda trial: trial.number)

    def add(self, trial: Trial) -> None:
        if any(path != partial_path(path.with_name(_RECORD)) for path in (self.path / trial.name).glob("[!.]*")):
            raise InputError(
                f"{self.path / trial.name} has no {_RECORD}, so its files may be of other settings. Restore that "
                "file, or move the folder away to have the trial run again."
            )
        self.save(trial)

    def save(self, trial: Trial) -> None:
        _write(self.path / trial.name / _RECORD, trial.model_dump())

    def config_path(self, trial_name: str) -> Path:
        return self.path / trial_name / "config.yaml"

    def run_folder(self, trial_name: str, seed: int) -> Path:
        return self.path / trial_name / seed_name(seed)

    def _refuse_other_files(self) -> None:
        names = {path.name for path in self.path.iterdir() if not path.name.startswith(".")}
        if _DEFINITION not in names and names - {_LOCK, partial_path(self.path / _DEFINITION).name}:
            raise InputError(f"{self.path} holds files that are not a sweep's. Choose another folder with --out.")

    def _define(self, plan: SweepPlan) -> None:
        _write(self.path / _DEFINITION, {_VERSION_KEY: __version__, "definition": plan.definition()})

    def _check_definition(self, plan: SweepPlan) -> None:
        path, definition = self.path / _DEFINITION, plan.definition()
        if not path.exists():
            self._define(plan)
        if not isinstance(earlier := (content := _read(path)).get("definition"), dict):
            raise _damaged(path)
        if _VERSION_KEY not in content:
            earlier = plan.complete(earlier)
        earlier["config"] = migrate_config(earlier["config"])
        # As text, because the order of the search decides which values each trial gets.
        if changed := [key for key in earlier | definition if _json(earlier.get(key)) != _json(definition.get(key))]:
            scored = f" They were scored by {' plus '.join(earlier['metric'])}." if "metric" in changed else ""
            raise InputError(
                f"{self.path} holds the results of a sweep that differs in: {', '.join(changed)}. Undo the change, "
                f"choose another --out, or delete the folder. {_DEFINITION} there has the earlier settings.{scored}"
            )


def _json(value: Any) -> str:
    return json.dumps(value, default=repr)


def _write(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, _json({"version": FORMAT_VERSION, **content}) + "\n")


def _read(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
        is_newer = content["version"] > FORMAT_VERSION
    except (ValueError, LookupError, TypeError) as error:
        raise _damaged(path) from error
    if is_newer:
        raise InputError(f"A newer Drillyard wrote {path} (format {content['version']}). Upgrade to continue it.")
    return content


def _damaged(path: Path) -> InputError:
    return InputError(f"{path} is damaged. Restore it, or delete {path.parent} to have that run again.")
