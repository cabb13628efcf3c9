"""Builds a behavior's trainer when it first appears: its settings, its memory and its starting weights."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache
from typing import Any

from pydantic import ValidationError

from drillyard.auto.evidence import NOT_CARRIED_OVER, Evidence, Situation
from drillyard.auto.imitation import with_imitation
from drillyard.auto.rules import can_replay, choices_for, choose, describe, resolve
from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.checkpoints.transfer import Transfer, transfer
from drillyard.config.behavior import BehaviorSettings
from drillyard.config.loader import advise_sizes, explain
from drillyard.demos.demo_sources import load_demonstrations
from drillyard.envs.sources import open_goal_reward
from drillyard.errors import InputError, suggest
from drillyard.experience.chunk import Columns
from drillyard.export.model import try_export
from drillyard.networks.actor import Actor
from drillyard.run.context import RunContext
from drillyard.run.hardware import Learner, reserve_memory
from drillyard.run.source import ExperienceSource, NewTeam
from drillyard.run.start.plan import StartPlan, carry_over, is_of_the_task
from drillyard.run.start.run_folder import make_behavior_folder, open_run_folder, save_chosen_settings
from drillyard.run.start.shared_bodies import SharedBodies
from drillyard.run.start.trials import TrialPlayer, align
from drillyard.run.trainer import Trainer
from drillyard.trainers.hindsight import needs_goal_reward
from drillyard.trainers.optimizer import optimizer_class

log = logging.getLogger(__name__)


_HEAD_TRIALS = 4
_PARTS = {
    r"actor\.continuous": "its continuous actions",
    r"actor\.discrete": "its choices",
    r"actor\.body\.memory": "its memory",
    r"actor\.": "how it reads its observations",
    r"critic|target|values": "its estimates of the reward to come",
    r"predictor": "its prediction of the next state",
    "": "the trainer's own state",
}


class TrainerBuilder:
    def __init__(self, context: RunContext, source: ExperienceSource, stack: ExitStack) -> None:
        """`stack` closes what the trainers need, when the run ends."""
        self._context = context
        self._source = source
        self._stack = stack
        self._trainers: dict[str, Trainer] = {}
        self._bodies = SharedBodies()
        self._learner = stack.enter_context(closing(Learner(source.game_processes)))
        self._buffer_bytes = 0

    def build(self, events: Sequence[NewTeam]) -> list[Trainer]:
        """For the behaviors that have none yet. All are checked before anything is written."""
        context, is_first = self._context, not self._trainers
        names = dict.fromkeys(event.team.behavior for event in events if event.team.behavior not in self._trainers)
        context.start.present.update(names)
        written = {name: self._written_settings(name) for name in names}
        built = [self._build(written[name], [each for each in events if each.team.behavior == name]) for name in names]
        if context.learns and is_first:
            open_run_folder(context)
        for trainer in built if context.learns else ():
            make_behavior_folder(context.store, trainer.name)
            if written[trainer.name].is_auto:
                save_chosen_settings(context.store, trainer)
        return built

    def _build(self, written: BehaviorSettings, teams: Sequence[NewTeam]) -> Trainer:
        context = self._context
        name = teams[0].team.behavior
        spec = teams[0].spec
        log.info(f"{name}: {spec}.")
        plan = context.start.plan_for(name, spec, written.init_path)
        settings, evidence = self._choose(written, teams, plan) if written.is_auto else (written, None)
        settings = with_imitation(settings) if context.learns else settings
        if settings.hindsight and not context.learns:  # Inference needs no hindsight, and its files may be missing.
            own = settings.hyperparameters.model_copy(update={"hindsight": None})
            settings = settings.model_copy(update={"hyperparameters": own})
        for key, actions in (("max_change", spec.actions.continuous_size), ("min_hold", spec.actions.branches)):
            if settings.action_limits and key in settings.action_limits.changed_keys() and not actions:
                log.warning(f"{name}: {key} has no effect on {spec.describe_actions()}.")
        if settings.demo_path and context.learns:  # A replay learner reads them only once it has begun to play.
            load_demonstrations(settings.demo_path).fitted_to(spec, f"'{name}'")
        goal_reward = None
        if context.learns:
            needed = self._source.buffers * optimizer_class(settings).buffer_bytes(spec, settings)
            reserve_memory(name, needed, promised=self._buffer_bytes)
            self._buffer_bytes += needed
        if needs_goal_reward(settings):
            goal_reward = self._stack.enter_context(open_goal_reward(context.settings, context.env_factory, name))
        hardware, runtime = context.settings.torch_settings, context.settings.env_settings.runtime
        self._trainers[name] = trainer = Trainer(
            name,
            spec,
            settings,
            hardware,
            context.seed,
            self._learner,
            goal_reward,
            context.learns,
            self._overlaps(name, settings),
            teams[0].runtime if runtime == "auto" else runtime,
            evidence,
        )
        trainer.logs_lag |= self._source.overlaps
        if plan:
            with ExitStack() as stack:
                restore(
                    trainer, plan, cache(lambda: stack.enter_context(self._source.trial_player(context.interrupts)))
                )
        elif settings.changed_entries:
            log.warning(f"{name}: changed_entries has no effect, since no checkpoint is loaded.")
        if context.learns:
            if settings.shared_body and not trainer.is_done:
                self._bodies.join(settings.shared_body, name, trainer.policy, plan is not None)
                for each in self._trainers.values():
                    if not each.step:
                        each.optimizer.reset_targets()
            try_export(trainer.optimizer.actor, name, trainer.runtime)
        return trainer

    def _written_settings(self, name: str) -> BehaviorSettings:
        listed = self._context.settings.behaviors
        if (settings := listed.get(name) or self._context.settings.default_settings) is None:
            raise InputError(
                f"The environment has a behavior '{name}', and the config has no settings for it, only for "
                f"{', '.join(map(repr, listed))}. Rename an entry under behaviors to '{name}', add one, or add "
                "default_settings."
            )
        if listed and name not in listed:
            log.warning(f"'{name}' is not under behaviors, so it uses default_settings. {suggest(name, listed)}")
        others = self._context.start.present - {name}
        if others and settings.demo_path and (recorded := load_demonstrations(settings.demo_path).behavior) in others:
            log.info(f"{name} learns without the demonstrations, which are of '{recorded}'.")
            return settings.model_copy(update={"demo_path": None, "imitate": 0.0})
        return settings

    def _overlaps(self, name: str, settings: BehaviorSettings) -> bool:
        """Whether it learns while its game steps. A game in this process gains nothing, since the two share the GIL."""
        if settings.threaded and self._source.overlaps:
            log.warning(f"{name}: threaded has no effect, since workers play while it learns in any case.")
        if self._source.overlaps or settings.shared_body or not self._context.learns:
            return False
        return self._source.game_processes > 0 if settings.threaded is None else settings.threaded

    def _choose(
        self, written: BehaviorSettings, teams: Sequence[NewTeam], plan: StartPlan | None
    ) -> tuple[BehaviorSettings, Evidence | None]:
        """A resumed run that `auto` did not begin keeps its settings under the written keys, and has no evidence."""
        name, spec, learns = teams[0].team.behavior, teams[0].spec, self._context.learns
        try:
            if plan and not (learns and (plan.source or "auto" in plan.checkpoint.state)):
                saved = plan.checkpoint.settings.model_dump(mode="json", exclude=NOT_CARRIED_OVER)
                settings, evidence = resolve(written, saved), None
            else:
                evidence = self._evidence(written, teams, plan)
                settings = choose(spec, evidence)
        except ValidationError as error:
            raise InputError(explain(error, f"what auto chose for '{name}', with your keys")) from error
        if learns:
            log.info(f"{name}: auto chose {describe(settings)}. The details go into chosen_settings.yaml.")
            advise_sizes(name, settings, self._source.buffers)
        return settings, evidence

    def _evidence(self, written: BehaviorSettings, teams: Sequence[NewTeam], plan: StartPlan | None) -> Evidence:
        if plan and not plan.source:
            saved = plan.checkpoint.state["auto"]["evidence"]
            evidence = Evidence(**saved | {"situation": Situation(**saved["situation"])})
            earlier = evidence.written_settings.model_dump(mode="json", exclude_unset=True, exclude=NOT_CARRIED_OVER)
            return replace(evidence, written=earlier).under(written.as_written())
        situation = Situation(
            sum(team.agents for team in teams),
            has_groups=any(team.steps.groups is not None for team in teams),
            has_opponents=len({team.team.number for team in teams}) > 1
            or bool(self._context.settings.checkpoint_settings.opponent),
            needs_on_policy=bool(plan and not plan.checkpoint.settings.replay),
            has_planned_lessons=teams[0].team.behavior in self._context.settings.planned_behaviors,
        )
        if plan and plan.checkpoint.settings.self_play and can_replay(situation, written):
            situation = replace(situation, replays_rivals=True)  # As the run did that it starts from.
        first = choices_for(teams[0].spec, situation, written)
        if plan:  # It keeps the network of the run that it starts from.
            network = plan.checkpoint.settings.network_settings.model_dump(mode="json", exclude={"deterministic"})
            no_traces = {"traces": [], "trace_images": False}
            first["network_settings"] = network | (no_traces if written.network_settings.memory else {})
        return Evidence(
            written.as_written(), first, situation, needs_memory=bool(first["network_settings"].get("traces"))
        )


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
    if checkpoint.settings.demo_path and not trainer.settings.demo_path:
        log.warning(f"{name} goes on without its demonstrations. To keep them, give --demos and --imitate again.")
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
    is_whole &= checkpoint.settings.action_limits == trainer.settings.action_limits
    kinds = [each.settings.hyperparameters.policy_kind for each in (checkpoint, trainer)]
    if not is_whole or (old.activation, old.entries) != (new.activation, new.entries) or kinds.count("greedy") == 1:
        raise InputError(
            f"The network of '{trainer.name}' is not the one that was saved: "
            f"{'; '.join(_network_changes(trainer, checkpoint))}. Undo that, or start a new --run-id."
        )


def _network_changes(trainer: Trainer, checkpoint: Checkpoint) -> Iterator[str]:
    def described(settings: Any) -> dict[str, Any]:
        network = settings.network_settings.model_dump(mode="json", exclude=unrecorded)
        own = settings.model_dump(mode="json", include={"trainer_type", "action_limits"})
        return {**own, **network, "num_layers": len(settings.network_settings.widths)}

    unrecorded: dict[str, Any] = {"deterministic": True, "weight_init": True, "memory": {"sequence_length"}}
    if not any(sensor.is_goal for sensor in trainer.spec.observations):
        unrecorded["goal_conditioning_type"] = True
    if not any(sensor.is_vector for sensor in trainer.spec.observations):
        unrecorded["normalize"] = True
    if not any(sensor.is_image for sensor in trainer.spec.observations):
        unrecorded["vis_encode_type"] = unrecorded["image_side"] = True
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
