"""Gives a new trainer the weights that it starts from."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.checkpoints.transfer import Transfer, transfer
from drillyard.errors import InputError
from drillyard.experience.chunk import Columns
from drillyard.networks.actor import Actor
from drillyard.run.start.alignment_search import align
from drillyard.run.start.plan import StartPlan, carry_over, is_of_the_task
from drillyard.run.start.trial_player import TrialPlayer
from drillyard.run.trainer import Trainer

log = logging.getLogger(__name__)

_HEAD_TRIALS = 4
_PARTS = {
    r"actor\.continuous": "its continuous actions",
    r"actor\.discrete": "its choices",
    r"actor\.body\.memory": "its memory",
    r"actor\.": "how it reads its observations",
    r"critic|target|values": "its estimates of the reward to come",
    "": "the trainer's own state",
}


def restore(trainer: Trainer, plan: StartPlan, game: Callable[[], TrialPlayer]) -> None:
    """The game is played only where that is needed."""
    name, checkpoint, optimizer = trainer.name, plan.checkpoint, trainer.optimizer
    if plan.source and not plan.alignment:
        plan = replace(plan, alignment=align(checkpoint, name, trainer.spec, trainer.settings.changed_entries, game))
    _check(trainer, plan, transfer(checkpoint, optimizer.actor, optimizer.state_dict(), plan.alignment))

    def observe(actor: Actor) -> list[Columns]:
        return [game().play(name, actor)[0].columns for _ in range(_HEAD_TRIALS)]

    moved = carry_over(plan, optimizer, observe, learns=trainer.learns)
    if plan.source:
        trainer.scores.load_state_dict(checkpoint.state.get("scores"), checkpoint.step)
        trainer.scores.begin_run()
        _announce_start(trainer, plan, moved)
    else:
        trainer.continue_from(checkpoint)
        _announce_resume(trainer, checkpoint, moved)


def _check(trainer: Trainer, plan: StartPlan, moved: Transfer) -> None:
    name, saved = trainer.name, plan.checkpoint.spec
    if not plan.source:
        if not saved.fits(trainer.spec):
            raise InputError(
                f"'{name}' was saved with {saved}, and now has {trainer.spec}. To keep what still fits, "
                "start a new --run-id with --initialize-from."
            )
        saved.refuse_other_keys(trainer.spec, f"The saved '{name}'")
    if not plan.source or (saved.fits(trainer.spec) and not trainer.learns):
        _refuse_other_network(trainer, plan.checkpoint, moved)
    elif not any(each.startswith("actor.body.") and "weight" in each for each in moved.kept + moved.resized):
        differences = "; ".join(_network_changes(trainer, plan.checkpoint))
        raise InputError(f"Nothing in {plan.source} fits the network of '{name}'. Undo these changes: {differences}.")


def _announce_resume(trainer: Trainer, checkpoint: Checkpoint, moved: Transfer) -> None:
    name = trainer.name
    log.info(f"{name}: {'resuming from' if trainer.learns else 'playing the model of'} step {checkpoint.step}.")
    if not trainer.learns:
        return
    if fresh := _parts(moved.fresh):
        log.warning(f"{name}: the checkpoint has nothing for these, so they start afresh: {fresh}.")
    if not checkpoint.is_from_mlagents:
        for change in _changes(checkpoint.settings.model_dump(mode="json"), trainer.settings.model_dump(mode="json")):
            log.info(f"{name}: changed since the checkpoint: {change}.")
    if trainer.is_done:
        log.warning(f"{name} has already reached max_steps ({trainer.settings.max_steps}). Raise it to train on.")


def _announce_start(trainer: Trainer, plan: StartPlan, moved: Transfer) -> None:
    name, checkpoint = trainer.name, plan.checkpoint
    log.info(f"{name}: starts from what it had learned in {plan.source}.")
    if not checkpoint.spec.fits(trainer.spec):
        log.warning(f"{name}: it had {checkpoint.spec}. What is new has no say in its actions at first.")
    if fresh := _parts([each for each in moved.fresh if not is_of_the_task(each)]):
        log.warning(f"{name}: these are learned afresh: {fresh}.")
    if differences := "; ".join(_network_changes(trainer, checkpoint)):
        log.warning(f"{name}: the network differs from the checkpoint's: {differences}.")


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
