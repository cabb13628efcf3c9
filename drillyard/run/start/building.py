"""Builds a behavior's trainer when it first appears: its settings, its memory and its starting weights."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import cache

from pydantic import ValidationError

from drillyard.config.auto import Choice, Situation, choices_for, describe, resolve
from drillyard.config.behavior import BehaviorSettings
from drillyard.config.loader import advise_sizes, explain
from drillyard.envs.sources import open_goal_reward
from drillyard.errors import InputError, suggest
from drillyard.export.model import try_export
from drillyard.run.context import RunContext
from drillyard.run.hardware import reserve_memory
from drillyard.run.learner import Learner
from drillyard.run.source import ExperienceSource, NewTeam
from drillyard.run.start.restoring import restore
from drillyard.run.start.run_folder import make_behavior_folder, open_run_folder
from drillyard.run.start.shared_bodies import SharedBodies
from drillyard.run.trainer import Trainer
from drillyard.trainers.goals import needs_goal_reward
from drillyard.trainers.optimizer import optimizer_class

log = logging.getLogger(__name__)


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
        self._learner.wait()  # Building draws from torch's random numbers, as an update may.
        names = dict.fromkeys(event.team.behavior for event in events if event.team.behavior not in self._trainers)
        context.start.present.update(names)
        built = [self._build([event for event in events if event.team.behavior == name]) for name in names]
        if context.learns and is_first:
            open_run_folder(context)
        for trainer in built if context.learns else ():
            make_behavior_folder(context.store, trainer.name)
        return built

    def _build(self, teams: Sequence[NewTeam]) -> Trainer:
        context = self._context
        name = teams[0].team.behavior
        spec = teams[0].spec
        settings, choice = self._settings_for(teams)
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
        )
        trainer.runtime = teams[0].runtime if runtime == "auto" else runtime
        trainer.choice = choice
        trainer.logs_lag |= self._source.overlaps
        with ExitStack() as stack:
            previews = cache(lambda: stack.enter_context(self._source.previews()))  # Opened only if needed.
            is_loaded = restore(trainer, context.start, previews)
        if context.learns:
            if settings.shared_body and not trainer.is_done:
                self._bodies.join(settings.shared_body, name, trainer.policy, is_loaded)
                for each in self._trainers.values():
                    if not each.step:
                        each.optimizer.reset_targets()
            try_export(trainer.optimizer.actor, name, trainer.runtime)
        return trainer

    def _settings_for(self, teams: Sequence[NewTeam]) -> tuple[BehaviorSettings, Choice | None]:
        name, listed = teams[0].team.behavior, self._context.settings.behaviors
        if (settings := listed.get(name) or self._context.settings.default_settings) is None:
            raise InputError(
                f"The environment has a behavior '{name}', and the config has no settings for it, only for "
                f"{', '.join(map(repr, listed))}. Rename an entry under behaviors to '{name}', add one, or add "
                "default_settings."
            )
        if listed and name not in listed:
            log.warning(f"'{name}' is not under behaviors, so it uses default_settings. {suggest(name, listed)}")
        log.info(f"{name}: {teams[0].spec}.")
        choice = None
        if settings.is_auto:
            settings, choice = self._choose(settings, teams)
        if settings.hindsight and not self._context.learns:  # Its files may be long gone.
            own = settings.hyperparameters.model_copy(update={"hindsight": None})
            settings = settings.model_copy(update={"hyperparameters": own})
        return settings, choice

    def _overlaps(self, name: str, settings: BehaviorSettings) -> bool:
        """Whether the behavior learns while its game steps. One in this process would wait for the interpreter."""
        if settings.threaded and self._source.overlaps:
            log.warning(f"{name}: threaded has no effect, since workers play while it learns in any case.")
        if self._source.overlaps or settings.shared_body or not self._context.learns:
            return False
        return self._source.game_processes > 0 if settings.threaded is None else settings.threaded

    def _choose(self, written: BehaviorSettings, teams: Sequence[NewTeam]) -> tuple[BehaviorSettings, Choice]:
        name, spec, context = teams[0].team.behavior, teams[0].spec, self._context
        earlier = context.start.earlier_settings(name, spec, written.init_path)
        situation = Situation(
            spec,
            sum(team.agents for team in teams),
            has_groups=any(team.steps.groups is not None for team in teams),
            has_opponents=len({team.team.number for team in teams}) > 1,
            games=max(self._source.game_processes, 1),
            needs_on_policy=self._source.overlaps or bool(earlier and not earlier.had_replay),
            has_planned_lessons=name in context.settings.planned_behaviors,
        )
        choices = choices_for(situation, written)
        if earlier:
            network = earlier.saved["network_settings"] | ({"traces": []} if written.network_settings.memory else {})
            choices = earlier.saved if earlier.is_continued else choices | {"network_settings": network}
        try:
            settings = resolve(written, choices)
        except ValidationError as error:
            raise InputError(explain(error, f"what auto chose for '{name}', with your keys")) from error
        if context.learns:
            log.info(f"{name}: auto chose {describe(settings)}. The details go into chosen_settings.yaml.")
            advise_sizes(name, settings, self._source.buffers)
        return settings, Choice(written, situation)
