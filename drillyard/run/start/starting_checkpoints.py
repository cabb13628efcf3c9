"""What a run starts from: nothing, its own last save, or another run's weights."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch

from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.checkpoints.finding import continuation_of, find_checkpoints, open_checkpoint
from drillyard.checkpoints.store import CONFIG, Store
from drillyard.checkpoints.transfer import Transfer, transfer
from drillyard.config.base import walk
from drillyard.config.run import CheckpointSettings, RunSettings
from drillyard.config.signals import demo_location
from drillyard.errors import InputError, suggest
from drillyard.run.start.alignment_search import align
from drillyard.run.start.head_fit import fit_head
from drillyard.run.start.previews import Play
from drillyard.run.trainer import Trainer
from drillyard.specs import BehaviorSpec
from drillyard.system.files import user_path

log = logging.getLogger(__name__)

# Under `auto` too, taking one of these out of the config switches it off.
_NOT_CARRIED_OVER: dict[str, Any] = {
    **dict.fromkeys(("threaded", "evaluation", "early_stopping", "init_path", "changed_entries"), True),
    "network_settings": {"deterministic"},
}


class StartingCheckpoints:
    """Decided, and its files found, before any environment starts. Nothing is written or erased here."""

    def __init__(self, settings: RunSettings) -> None:
        start = settings.checkpoint_settings
        self.store = Store(start.run_folder)
        self.run_state: dict[str, Any] = {}
        self.replaces_earlier_run = False
        self._settings, self._inference = settings, start.inference
        self._resumed: dict[str, Checkpoint] = {}
        self._from_mlagents: dict[str, Path] = {}  # Checkpoints of ML-Agents to continue from.
        self._initial: dict[str, Path] = {}  # Those that `initialize_from` names.
        self._sources: dict[str, Path] = {}  # Those, and the ones that `init_path` names.
        self._ratings: dict[str, float] = {}  # Of ML-Agents' self-play.
        self.present = set(settings.behaviors)  # The behaviors that the game is known to have.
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

    @property
    def awaits_more(self) -> bool:
        """Whether a behavior of the resumed run has yet to appear and train. One that has left the config has not."""
        listed = self._settings.behaviors
        return any(name in listed and each.step < listed[name].max_steps for name, each in self._resumed.items())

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
        if len(specs) == len(self._sources) == 1 and self.present.isdisjoint(specs):  # It serves any name.
            return {None: specs.popitem()[1]}
        return specs

    def revise(
        self, behavior: str, spec: BehaviorSpec, init_path: str | None, choices: dict[str, Any]
    ) -> dict[str, Any]:
        """`auto` keeps how a run that it continues was learning, and the network of one that it starts from."""
        if behavior in self._resumed:
            checkpoint, is_continued = self._resumed[behavior], True
        elif path := self._from_mlagents.get(behavior) or self._source_of(behavior, init_path):
            checkpoint = open_checkpoint(path, fallback=spec)
            is_continued = behavior in self._from_mlagents
        else:
            return choices
        saved = checkpoint.settings.model_dump(mode="json", exclude=_NOT_CARRIED_OVER)
        return saved if is_continued or self._inference else choices | {"network_settings": saved["network_settings"]}

    def restore(self, trainer: Trainer, play: Play) -> bool:
        """Whether there were weights to load."""
        name = trainer.name
        if name in self._from_mlagents:
            checkpoint = open_checkpoint(self._from_mlagents[name], fallback=trainer.spec)
            checkpoint.state |= {"self_play": {"rating": self._ratings[name]}} if name in self._ratings else {}
            self._resume(trainer, checkpoint)
        elif name in self._resumed:
            self._resume(trainer, self._resumed.pop(name))
        elif source := self._source_of(name, trainer.settings.init_path):
            self._initialize(trainer, source, play)
        elif self._inference or (self._initial and self.present.isdisjoint(self._initial)):
            known = suggest(name, [*self._initial, *self._resumed, *self._from_mlagents])
            raise InputError(f"There is no checkpoint for behavior '{name}'. Give it an init_path. {known}")
        else:
            if self.run_state or self._initial:
                log.warning(f"There is no checkpoint for behavior '{name}', so that one starts from scratch.")
            if trainer.settings.changed_entries:
                log.warning(f"{name}: changed_entries has no effect, since no checkpoint is loaded.")
            return False
        return True

    def _prepare_resume(self, start: CheckpointSettings) -> None:
        if self.store.is_from_mlagents:
            original = self.store
            self.store = Store(continuation_of(original.folder))
            if not start.inference:
                log.info(
                    f"mlagents-learn wrote {original.folder}. It stays as it is. Continuing in {self.store.folder}."
                )
            if not self.store.has_checkpoints:
                self._from_mlagents = find_checkpoints(original.folder)
                self.run_state = {"curriculum": {"lessons": original.manifest.lessons}}
                self._ratings = {name: each["elo"] for name, each in original.manifest.entries.items() if "elo" in each}
                return
        self._resumed = self.store.load()
        self.run_state = max(self._resumed.values(), key=lambda checkpoint: checkpoint.save).run_state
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
            self._initial = find_checkpoints(source)
        self._sources = dict(self._initial)
        if (defaults := settings.default_settings) and defaults.init_path and user_path(defaults.init_path).exists():
            self._sources |= find_checkpoints(user_path(defaults.init_path))
        for name, behavior in settings.behaviors.items():
            if behavior.init_path:
                self._sources[name] = self._init_file(behavior.init_path, name)
        if self.replaces_earlier_run:
            demos = map(demo_location, filter(None, (getattr(block, "demo_path", None) for _, block in walk(settings))))
            self.store.refuse_to_replace([*self._initial.values(), *self._sources.values(), *demos])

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
        if init_path:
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

    def _resume(self, trainer: Trainer, checkpoint: Checkpoint) -> None:
        name = trainer.name
        if not checkpoint.spec.fits(trainer.spec):
            raise InputError(
                f"'{name}' was saved with {checkpoint.spec}, and now has {trainer.spec}. To keep what still fits, "
                "start a new --run-id with --initialize-from."
            )
        checkpoint.spec.refuse_other_keys(trainer.spec, f"The saved '{name}'")
        moved = transfer(checkpoint, trainer.optimizer.actor, trainer.optimizer.state_dict())
        _refuse_other_network(trainer, checkpoint, moved)
        trainer.optimizer.load_state_dict(moved.tensors)
        trainer.continue_from(checkpoint)
        log.info(f"{name}: {'resuming from' if trainer.learns else 'playing the model of'} step {checkpoint.step}.")
        if not trainer.learns:
            return
        if fresh := _parts(moved.fresh):
            log.warning(f"{name}: the checkpoint has nothing for these, so they start afresh: {fresh}.")
        if checkpoint.is_from_mlagents or moved.fresh:
            trainer.optimizer.take_over(moved.fresh)
        if not checkpoint.is_from_mlagents:
            for change in _changes(
                checkpoint.settings.model_dump(mode="json"), trainer.settings.model_dump(mode="json")
            ):
                log.info(f"{name}: changed since the checkpoint: {change}.")
        trainer.optimizer.resume_experience(self.store.behavior_folder(name), checkpoint.step)
        if trainer.is_done:
            log.warning(f"{name} has already reached max_steps ({trainer.settings.max_steps}). Raise it to train on.")

    def _initialize(self, trainer: Trainer, path: Path, play: Play) -> None:
        checkpoint = open_checkpoint(path, fallback=trainer.spec)
        checkpoint.tensors = {name: each for name, each in checkpoint.tensors.items() if not _is_of_the_task(name)}
        with torch.random.fork_rng(devices=[]):
            alignment = align(checkpoint, trainer.spec, trainer.settings.changed_entries, play)
        moved = transfer(checkpoint, trainer.optimizer.actor, trainer.optimizer.state_dict(), alignment)
        if checkpoint.spec.fits(trainer.spec) and not trainer.learns:
            _refuse_other_network(trainer, checkpoint, moved)
        differences = "; ".join(_network_changes(trainer, checkpoint))
        if not any(name.startswith("actor.body.") and "weight" in name for name in moved.kept + moved.resized):
            raise InputError(
                f"Nothing in {path} fits the network of '{trainer.name}'. Undo these changes: {differences}."
            )
        trainer.optimizer.load_state_dict(moved.tensors)
        actor = trainer.optimizer.actor
        was_clipped = checkpoint.settings.hyperparameters.policy_kind == "clipped"
        if actor.continuous and checkpoint.spec.actions.continuous_size and was_clipped != (actor.kind == "clipped"):
            fit_head(actor, play)
        trainer.optimizer.reset_targets()
        trainer.optimizer.take_over(moved.fresh)
        whole = _parts(moved.kept, without=moved.resized)
        log.info(f"{trainer.name}: initialized from {path}." + (f" Kept: {whole}." if whole else ""))
        if moved.resized:
            log.warning(
                f"{trainer.name}: it had {checkpoint.spec}. Kept where they still fit: {_parts(moved.resized)}."
            )
        if fresh := _parts([name for name in moved.fresh if not _is_of_the_task(name)]):
            log.warning(f"{trainer.name}: starting afresh: {fresh}.")
        if differences:
            log.warning(f"{trainer.name}: the network differs from the checkpoint's: {differences}.")


def _is_of_the_task(name: str) -> bool:
    """Adam's moments, an adapted learning rate and the scale of rewards say nothing about another task."""
    return bool(re.search(r"adam\.|^rate_factor$|^signals\.scales\.", name))


def _refuse_other_network(trainer: Trainer, checkpoint: Checkpoint, moved: Transfer) -> None:
    old, new = checkpoint.settings.network_settings, trainer.settings.network_settings
    actor_names = {name for name in checkpoint.tensors if name.startswith("actor.")}
    is_whole = actor_names == {name for name in moved.kept if name.startswith("actor.")}
    is_whole &= not any(name.startswith("actor.") for name in moved.fresh + moved.resized)
    kinds = [each.settings.hyperparameters.policy_kind for each in (checkpoint, trainer)]
    if not is_whole or (old.activation, old.entries) != (new.activation, new.entries) or kinds.count("greedy") == 1:
        raise InputError(
            f"The network of '{trainer.name}' is not the one that was saved: "
            f"{'; '.join(_network_changes(trainer, checkpoint))}. Undo that, or start a new --run-id."
        )


def _network_changes(trainer: Trainer, checkpoint: Checkpoint) -> Iterator[str]:
    def described(settings: Any) -> dict[str, Any]:
        network = settings.network_settings.model_dump(mode="json", exclude=unrecorded)
        return {"trainer_type": settings.trainer_type, **network, "num_layers": len(settings.network_settings.widths)}

    unrecorded: dict[str, Any] = {"deterministic": True, "weight_init": True, "memory": {"sequence_length"}}
    if not any(sensor.is_goal for sensor in trainer.spec.observations):
        unrecorded["goal_conditioning_type"] = True
    if not any(sensor.is_vector for sensor in trainer.spec.observations):
        unrecorded["normalize"] = True
    if not any(sensor.is_image for sensor in trainer.spec.observations):
        unrecorded["vis_encode_type"] = True
    return _changes(described(checkpoint.settings), described(trainer.settings))


def _changes(old: Any, new: Any, path: str = "") -> Iterator[str]:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in {**old, **new}:
            yield from _changes(old.get(key), new.get(key), f"{path}.{key}" if path else key)
    elif old != new:
        yield f"{path} was {old}, and is {new}"


def _parts(tensor_names: Sequence[str], without: Sequence[str] = ()) -> str:
    """Tensors by the part of the network that they belong to, less the parts that hold one of `without`."""

    def part(name: str) -> str:
        return re.sub(r"^(actor\.body\.\w+|actor\.\w+|signals\.by_name\.\w+|\w+).*", r"\1", name)

    left_out = set(map(part, without))
    return ", ".join(each for each in dict.fromkeys(map(part, tensor_names)) if each not in left_out)
