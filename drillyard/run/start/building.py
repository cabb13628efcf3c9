"""Makes a learner for each behavior when it first appears: its settings, its memory and its starting weights."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache, partial

from pydantic import ValidationError

from drillyard.acting.rollout import Arrival
from drillyard.config.advice import advise_sizes
from drillyard.config.auto import choices_for, describe, resolve
from drillyard.config.behavior import BehaviorSettings
from drillyard.config.loader import explain
from drillyard.config.run import RunSettings
from drillyard.config.yaml_file import dump_yaml
from drillyard.errors import InputError, suggest
from drillyard.export.model import try_export
from drillyard.metrics.statistics import Statistics
from drillyard.run.hardware import reserve_memory
from drillyard.run.hooks.curriculum import Curriculum
from drillyard.run.source import Feed
from drillyard.run.start.shared_bodies import SharedBodies
from drillyard.run.start.starting_checkpoints import Origin
from drillyard.run.trainer import Learner
from drillyard.specs import GoalReward
from drillyard.system.files import write_atomically
from drillyard.trainers.goals import needs_goal_reward
from drillyard.trainers.registry import optimizer_class

log = logging.getLogger(__name__)


class Enrolment:
    def __init__(
        self,
        settings: RunSettings,
        origin: Origin,
        feed: Feed,
        seed: int,
        curriculum: Curriculum,
        open_goal_reward: Callable[[str], GoalReward | None],
    ) -> None:
        self._settings, self._origin, self._feed, self._seed = settings, origin, feed, seed
        self._curriculum, self._open_goal_reward = curriculum, open_goal_reward
        self._inference = settings.checkpoint_settings.inference
        self._buffer_bytes = 0
        self._learners: dict[str, Learner] = {}
        self._automatic: set[str] = set()  # The behaviors whose settings were chosen for them.
        self._bodies = SharedBodies()

    def create(self, arrivals: Sequence[Arrival]) -> Learner:
        """From the teams of one behavior. Nothing is written."""
        (name, _), spec, runtime, *_ = arrivals[0]
        settings, env, hardware = self._settings_of(name), self._settings.env_settings, self._settings.torch_settings
        log.info(f"{name}: {spec}.")
        if settings.trainer_type == "auto":
            settings = self._choose(settings, arrivals)
        if settings.threaded and self._feed.overlaps:
            log.warning(f"{name}: threaded has no effect, since workers play while it learns in any case.")
            settings = settings.model_copy(update={"threaded": False})
        if self._inference and getattr(settings.hyperparameters, "hindsight", None):  # Its files may be long gone.
            own = settings.hyperparameters.model_copy(update={"hindsight": None})
            settings = settings.model_copy(update={"hyperparameters": own})
        if not self._inference:
            needed = self._feed.buffers * optimizer_class(settings.trainer_type).buffer_bytes(spec, settings)
            reserve_memory(name, needed, promised=self._buffer_bytes)
            self._buffer_bytes += needed
        runtime = runtime if env.runtime == "auto" else env.runtime
        statistics = Statistics(name, partial(self._curriculum.observe, name))
        goal_reward = self._open_goal_reward(name) if needs_goal_reward(settings) else None
        learner = Learner(name, spec, settings, runtime, statistics, hardware, self._seed, self._inference, goal_reward)
        with ExitStack() as stack:
            trials = cache(lambda: stack.enter_context(self._feed.lent()))
            is_loaded = self._origin.restore(learner, lambda actor: trials().play(name, actor))
        self._learners[name] = learner
        if not self._inference:
            if settings.shared_body and not learner.is_done:
                self._bodies.join(settings.shared_body, name, learner.policy, is_loaded)
                for each in self._learners.values():
                    if not each.step:
                        each.optimizer.reset_targets()
            try_export(learner.optimizer.actor, name, runtime)
        return learner

    def record_choices(self, learner: Learner) -> None:
        if learner.name in self._automatic and not self._inference:
            chosen = dump_yaml({"behaviors": {learner.name: learner.settings.as_written()}})
            write_atomically(self._origin.store.claim(learner.name, "chosen_settings.yaml"), chosen)

    def warn_of_absent(self) -> None:
        for name in self._settings.behaviors:
            if name not in self._learners:
                hint = suggest(name, self._learners)
                log.warning(f"The config has settings for '{name}', which never appeared. {hint}")
        bodies = Counter(learner.settings.shared_body for learner in self._learners.values())
        for body in (body for body, members in bodies.items() if body and members == 1):
            log.warning(f"Only one behavior has the shared_body '{body}', so nothing was shared.")

    def _choose(self, settings: BehaviorSettings, arrivals: Sequence[Arrival]) -> BehaviorSettings:
        (name, _), spec, *_ = arrivals[0]
        agents = sum(each.agents for each in arrivals)
        choices = choices_for(spec, agents, any(each.steps.groups is not None for each in arrivals))
        try:
            settings = resolve(settings, self._origin.revise(name, spec, settings.init_path, choices))
        except ValidationError as error:
            raise InputError(explain(error, f"what auto chose for '{name}', with your keys")) from error
        self._automatic.add(name)
        log.info(f"{name}: auto chose {describe(settings, choices)}.")
        if not self._inference:
            advise_sizes(name, settings, self._feed.buffers)
        return settings

    def _settings_of(self, behavior: str) -> BehaviorSettings:
        listed, defaults = self._settings.behaviors, self._settings.default_settings
        if own := listed.get(behavior):
            return own
        if defaults is None:
            raise InputError(
                f"The environment has a behavior '{behavior}', and the config has no settings for it, only for "
                f"{', '.join(map(repr, listed))}. Rename an entry under behaviors to '{behavior}', add one, or add "
                "default_settings."
            )
        if listed:
            log.warning(
                f"'{behavior}' is not under behaviors, so it uses default_settings. {suggest(behavior, listed)}"
            )
        return defaults
