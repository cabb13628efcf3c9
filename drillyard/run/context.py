"""What is settled before a run's environment starts, above all which weights it starts from."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.checkpoints.manifest import BEST
from drillyard.checkpoints.store import CONFIG, Store, continuation_of, find_checkpoints, open_checkpoint
from drillyard.config.base import walk
from drillyard.config.run import CheckpointSettings, RunSettings
from drillyard.config.signals import demo_location
from drillyard.errors import InputError, suggest
from drillyard.metrics.statistics import StatsWriter
from drillyard.run.interrupts import Interrupts
from drillyard.specs import BehaviorSpec
from drillyard.system.files import user_path

if TYPE_CHECKING:  # They load torch.
    from drillyard.checkpoints.transfer import Alignment
    from drillyard.run.start.plan import StartPlan
    from drillyard.trainers.optimizer import Optimizer

log = logging.getLogger(__name__)


class TrialOutcome(NamedTuple):
    """What came of playing a checkpoint's actor in a game that may have been edited."""

    alignment: "Alignment"
    is_unchanged: bool  # The same sensors and actions, and the same pay.
    helps: bool  # If not, the behavior starts afresh.


class StartingCheckpoints:
    """Decided, and its files found, before any environment starts. It writes no new file and erases none."""

    def __init__(self, settings: RunSettings) -> None:
        """It starts from nothing, until one of `follow_flags`, `resume` and `follow_take` says otherwise."""
        start = settings.checkpoint_settings
        self.store = Store(start.run_folder)
        if not start.inference:
            self.store.adopt_waiting_files()
        self.run_state: dict[str, Any] = {}
        self.replaces_earlier_run = False
        self.is_new_take = False
        self.parent: str | None = None  # What a new run starts from, as the user named it.
        self.present = set(settings.behaviors)  # The behaviors that the game is known to have.
        self._settings, self._inference = settings, start.inference
        self._resumed: dict[str, Checkpoint] = {}
        self._experienced: dict[str, Optimizer] = {}  # By behavior, the optimizer that wrote the resumed checkpoint.
        self._from_mlagents: dict[str, Path] = {}  # Checkpoints of ML-Agents to continue from.
        self._initial: dict[str, Path] = {}  # Those that `initialize_from` names, or those of a take.
        self._sources: dict[str, Path] = {}  # Those, and the ones that `init_path` names.
        self._alignments: dict[str, Alignment] = {}
        self._ratings: dict[str, float] = {}  # Of ML-Agents' self-play.

    def follow_flags(self) -> Self:
        settings, start = self._settings, self._settings.checkpoint_settings
        asks_to_resume = start.resume or start.load_model
        has_init_path = any(b and b.init_path for b in [settings.default_settings, *settings.behaviors.values()])
        plays_own_model = start.inference and not (start.initialize_from or has_init_path)
        if self.store.has_checkpoints and (asks_to_resume or start.resume_or_start or plays_own_model):
            self._prepare_resume(start)
        elif asks_to_resume or plays_own_model:
            runs = [path.name for path in start.run_folder.parent.glob("*") if path.is_dir()]
            hint = suggest(start.run_folder.name, runs) if start.run_folder.name not in runs else ""
            fix = (
                "--initialize-from names a model to play"
                if start.inference
                else "--resume-or-start starts it if need be"
            )
            raise InputError(f"{start.run_folder} has no checkpoint to load. Check --run-id; {fix}. {hint}".rstrip())
        else:
            self._prepare_start(settings)
        if start.inference and not settings.behaviors:
            self._adopt_saved_networks(settings)
        return self

    def resume(self, experienced: "Mapping[str, Optimizer] | None" = None) -> Self:
        self._resumed, self._experienced = self.store.load(), dict(experienced or {})
        self.run_state = max(self._resumed.values(), key=lambda checkpoint: checkpoint.save).run_state
        return self

    def follow_take(self, take: Path | None, trials: Mapping[str, TrialOutcome]) -> Self:
        """For a Play of an edited scene. A behavior starts from that take unless its trial showed no benefit."""
        saved = find_checkpoints(take) if take else {}
        self._initial = {name: path for name, path in saved.items() if name not in trials or trials[name].helps}
        self._alignments = {name: trial.alignment for name, trial in trials.items()}
        self.is_new_take = True
        if take and self._initial:
            self.parent = take.relative_to(user_path(self._settings.checkpoint_settings.results_dir)).as_posix()
        return self

    @property
    def awaits_more(self) -> bool:
        """Whether a behavior of the resumed run has yet to appear and train. One that has left the config has not."""
        listed = self._settings.behaviors
        return any(name in listed and each.step < listed[name].step_limit for name, each in self._resumed.items())

    @property
    def recorded_specs(self) -> dict[Any, BehaviorSpec]:
        """By behavior, how the weights that it gets have read their environment's spaces."""
        specs = {name: checkpoint.spec for name, checkpoint in self._resumed.items()}
        for name, path in self._sources.items():
            with suppress(InputError):  # `restore` explains.
                if not (source := open_checkpoint(path)).is_from_mlagents:
                    # A new run takes the environment's bounds, unless the source has read them by another rule.
                    keeps_range = self._inference or not any(sensor.layout for sensor in source.spec.observations)
                    specs[name] = source.spec if keeps_range else source.spec.without_range()
        if len(specs) == len(self._sources) == 1 and self.present.isdisjoint(specs):  # A lone source fits any name.
            return {None: specs.popitem()[1]}
        return specs

    def plan_for(self, behavior: str, spec: BehaviorSpec, init_path: str | None) -> "StartPlan | None":
        """Asked once for each behavior. None if it starts untrained. It raises if the given weights fit no behavior."""
        from drillyard.run.start.plan import StartPlan

        folder = self.store.behavior_folder(behavior)
        if behavior in self._from_mlagents:
            checkpoint = open_checkpoint(self._from_mlagents[behavior], fallback=spec)
            checkpoint.state |= {"self_play": {"rating": self._ratings[behavior]}} if behavior in self._ratings else {}
            return StartPlan(checkpoint, experience=folder)
        if behavior in self._resumed:
            return StartPlan(self._resumed.pop(behavior), experience=self._experienced.pop(behavior, folder))
        if source := self._source_of(behavior, init_path):
            return StartPlan(open_checkpoint(source, fallback=spec), source, self._alignments.get(behavior))
        if self._inference or (self._initial and self.present.isdisjoint(self._initial)):
            known = suggest(behavior, [*self._initial, *self._resumed, *self._from_mlagents])
            raise InputError(f"There is no checkpoint for behavior '{behavior}'. Give it an init_path. {known}")
        if self.run_state or self._initial:
            log.warning(f"There is no checkpoint for behavior '{behavior}', so that one starts from scratch.")
        return None

    def _prepare_resume(self, start: CheckpointSettings) -> None:
        if self.store.is_from_mlagents:
            original = self.store
            self.store = Store(continuation_of(original.folder))
            if not start.inference:
                self.store.adopt_waiting_files()
                log.info(
                    f"mlagents-learn wrote {original.folder}. It stays as it is. Continuing in {self.store.folder}."
                )
            if not self.store.has_checkpoints:
                self._from_mlagents = find_checkpoints(original.folder)
                self.run_state = {"curriculum": {"lessons": original.manifest.lessons}}
                self._ratings = {name: each["elo"] for name, each in original.manifest.entries.items() if "elo" in each}
                return
        self.resume()
        if start.inference:  # It plays the model that the run delivers.
            best = (name for name in self._resumed if self.store.manifest.delivered(name) == BEST)
            self._resumed |= {name: open_checkpoint(find_checkpoints(self.store.folder)[name]) for name in best}
        if start.initialize_from:
            log.warning("The run is resumed, so initialize_from has no effect.")

    def _prepare_start(self, settings: RunSettings) -> None:
        start, folder = settings.checkpoint_settings, self.store.folder
        if self.store.has_results and not start.inference:
            if not (start.force or (start.resume_or_start and not self.store.has_models)):
                raise InputError(
                    f"The run id '{start.run_id}' is taken: {folder} has results. Continue that run with --resume, "
                    "replace it with --force, or choose another --run-id."
                )
            self.replaces_earlier_run = True
        elif self.store.has_users_config and not start.inference:
            raise InputError(
                f"A run in {folder} would write over its {CONFIG}, which no run has saved. "
                "Rename that file, or choose another --run-id."
            )
        if source := start.initial_path:
            self._initial, self.parent = find_checkpoints(source), start.initialize_from
        self._sources = dict(self._initial)
        if (defaults := settings.default_settings) and defaults.init_path and user_path(defaults.init_path).exists():
            self._sources |= find_checkpoints(user_path(defaults.init_path))
        for name, behavior in settings.behaviors.items():
            if behavior.init_path:
                self._sources[name] = self._init_file(behavior.init_path, name)
        if self.replaces_earlier_run:
            demos = map(demo_location, filter(None, (getattr(block, "demo_path", None) for _, block in walk(settings))))
            models = [*self._initial.values(), *self._sources.values(), *map(user_path, start.opponent)]
            self.store.refuse_to_replace([*models, *demos])

    def _adopt_saved_networks(self, settings: RunSettings) -> None:
        """Playing a model needs no config, since its checkpoint describes the network."""
        defaults = settings.default_settings
        if defaults is None or set(defaults.network_settings.changed_keys()) - {"deterministic"}:
            return
        checkpoints = list(self._resumed.values())
        for path in [*self._from_mlagents.values(), *self._initial.values()]:
            with suppress(InputError):  # It may need the environment's sensors. `restore` tries again, and explains.
                checkpoints.append(open_checkpoint(path))
        for checkpoint in checkpoints:
            keys = ("trainer_type", "hyperparameters", "network_settings")
            own = defaults.model_copy(update={key: deepcopy(getattr(checkpoint.settings, key)) for key in keys})
            own.network_settings.deterministic = defaults.network_settings.deterministic
            settings.behaviors[checkpoint.behavior] = own
            if len(checkpoints) == 1:  # A lone source serves a behavior of any name.
                settings.default_settings = own

    def _source_of(self, behavior: str, init_path: str | None) -> Path | None:
        if init_path and not self.is_new_take:  # A take starts from the one before.
            return self._init_file(init_path, behavior)
        is_renamed = len(self._initial) == 1 and self.present.isdisjoint(self._initial)
        return next(iter(self._initial.values())) if is_renamed else self._initial.get(behavior)

    def _init_file(self, init_path: str, behavior: str) -> Path:
        path = user_path(init_path)
        if len(path.parts) == 1 and behavior in self._initial:
            path = self._initial[behavior].parent / path
        found = find_checkpoints(path)
        if behavior not in found and len(found) > 1:
            raise InputError(f"The init_path {path} has no behavior '{behavior}'. {suggest(behavior, found)}")
        return found.get(behavior) or next(iter(found.values()))


@dataclass(frozen=True)
class RunContext:
    settings: RunSettings
    seed: int
    start: StartingCheckpoints
    env_factory: Callable[..., Any] | None  # What a Python caller gave as `env`, if it was no path.
    writers: Sequence[StatsWriter]  # The user's own.
    interrupts: Interrupts

    @property
    def store(self) -> Store:
        return self.start.store

    @property
    def learns(self) -> bool:
        """False with --inference, which also writes nothing."""
        return not self.settings.checkpoint_settings.inference
