"""Gives a new trainer the weights that it starts from."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.checkpoints.finding import open_checkpoint
from drillyard.checkpoints.transfer import Transfer, transfer
from drillyard.errors import InputError
from drillyard.run.start.alignment_search import align
from drillyard.run.start.head_fit import fit_head
from drillyard.run.start.previews import Previews
from drillyard.run.start.starting_checkpoints import StartingCheckpoints, Trial
from drillyard.run.trainer import Trainer
from drillyard.trainers.optimizer import Optimizer

log = logging.getLogger(__name__)

_PARTS = {
    r"actor\.continuous": "its continuous actions",
    r"actor\.discrete": "its choices",
    r"actor\.body\.memory": "its memory",
    r"actor\.": "how it reads its observations",
    r"critic|target|values": "its estimates of the reward to come",
    "": "the trainer's own state",
}


def restore(trainer: Trainer, start: StartingCheckpoints, game: Callable[[], Previews]) -> bool:
    """Whether there were weights to load."""
    name = trainer.name
    if checkpoint := start.take_resumed(name, trainer.spec):
        _resume(trainer, checkpoint, start.store.behavior_folder(name), start.experienced.pop(name, None))
    elif source := start.source_of(name, trainer.settings.init_path):
        _initialize(trainer, source, start.trials.get(name), game)
    else:
        start.admit_untrained(name)
        if trainer.settings.changed_entries:
            log.warning(f"{name}: changed_entries has no effect, since no checkpoint is loaded.")
        return False
    return True


def _resume(trainer: Trainer, checkpoint: Checkpoint, folder: Path, earlier: Optimizer | None) -> None:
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
        trainer.optimizer.take_over(moved.fresh, None)
    if not checkpoint.is_from_mlagents:
        for change in _changes(checkpoint.settings.model_dump(mode="json"), trainer.settings.model_dump(mode="json")):
            log.info(f"{name}: changed since the checkpoint: {change}.")
    if earlier:
        trainer.optimizer.inherit_experience(earlier, checkpoint.step)
    else:
        trainer.optimizer.resume_experience(folder, checkpoint.step)
    if trainer.is_done:
        log.warning(f"{name} has already reached max_steps ({trainer.settings.max_steps}). Raise it to train on.")


def _initialize(trainer: Trainer, path: Path, trial: Trial | None, game: Callable[[], Previews]) -> None:
    checkpoint = open_checkpoint(path, fallback=trainer.spec)
    checkpoint.tensors = {name: each for name, each in checkpoint.tensors.items() if not _is_of_the_task(name)}
    with torch.random.fork_rng(devices=[]):
        given = trainer.settings.changed_entries
        alignment = trial.alignment if trial else align(checkpoint, trainer.name, trainer.spec, given, game)
    trainer.earlier_state, trainer.keeps_its_score = (
        {"trend": checkpoint.state.get("trend", {})},
        bool(trial and trial.keeps_score),
    )
    moved = transfer(checkpoint, trainer.optimizer.actor, trainer.optimizer.state_dict(), alignment)
    if checkpoint.spec.fits(trainer.spec) and not trainer.learns:
        _refuse_other_network(trainer, checkpoint, moved)
    differences = "; ".join(_network_changes(trainer, checkpoint))
    if not any(name.startswith("actor.body.") and "weight" in name for name in moved.kept + moved.resized):
        raise InputError(f"Nothing in {path} fits the network of '{trainer.name}'. Undo these changes: {differences}.")
    trainer.optimizer.load_state_dict(moved.tensors)
    actor = trainer.optimizer.actor
    was_clipped = checkpoint.settings.hyperparameters.policy_kind == "clipped"
    if actor.continuous and checkpoint.spec.actions.continuous_size and was_clipped != (actor.kind == "clipped"):
        fit_head(actor, partial(game().play, trainer.name))
    trainer.optimizer.reset_targets()
    trainer.optimizer.take_over(moved.fresh, checkpoint.step if checkpoint.settings.replay else None)
    log.info(f"{trainer.name}: starts from what it had learned in {path}.")
    if not checkpoint.spec.fits(trainer.spec):
        log.warning(f"{trainer.name}: it had {checkpoint.spec}. What is new has no say in its actions at first.")
    if fresh := _parts([name for name in moved.fresh if not _is_of_the_task(name)]):
        log.warning(f"{trainer.name}: these are learned afresh: {fresh}.")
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


def _parts(tensor_names: Sequence[str]) -> str:
    """In words, the parts of the networks that these tensors belong to."""

    def part(name: str) -> str:
        if signal := re.match(r"signals\.by_name\.(\w+)", name):
            return f"the {signal[1]} signal"
        return next(words for start, words in _PARTS.items() if re.match(start, name))

    return ", ".join(dict.fromkeys(map(part, tensor_names)))
