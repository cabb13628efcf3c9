"""The training loop. Start reading here.

    game --Steps--> source --Chunk--> trainer --> optimizer
      ^              |  ^                            |
      +---Actions----+  +--------- policy <--weights-+

A source (source.py) plays the game with each behavior's policy, and gathers what happens into chunks. A trainer
(trainer.py) gives one behavior's chunks to its algorithm, and the new weights to its policy. All else is a hook
(hooks/__init__.py), of which the loop knows only when to call it.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch

from drillyard.acting.collector import Progress
from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.config.behavior import BehaviorSettings
from drillyard.errors import DrillyardError
from drillyard.metrics.stopwatch import ACTING, LEARNING, OTHER, Stopwatch
from drillyard.metrics.verdicts import Verdict, verdict_of
from drillyard.run.context import RunContext
from drillyard.run.hooks import Hook, Scored
from drillyard.run.lessons import Lessons
from drillyard.run.source import ExperienceSource, NewTeam
from drillyard.run.trainer import Trainer, changes_acting, needs_new_networks
from drillyard.system.files import HeldFiles

log = logging.getLogger(__name__)


class Session:
    """One run. Hooks watch it, and steer it through these attributes."""

    def __init__(
        self,
        context: RunContext,
        source: ExperienceSource,
        build_trainers: Callable[[Sequence[NewTeam]], list[Trainer]],
        hooks: Sequence[Callable[["Session"], Hook]],
    ) -> None:
        self.context = context
        self.source = source
        self._build_trainers = build_trainers
        self.trainers: dict[str, Trainer] = {}  # By behavior.
        self.lessons = Lessons(context.settings.environment_parameters, context.seed, context.start.run_state)
        self.stopwatch = Stopwatch()
        self.has_failed = False
        self._held_files = HeldFiles()
        self.hooks = [hook(self) for hook in hooks]

    def _loop(self) -> None:
        source = self.source
        trainers = self.trainers
        lap = self.stopwatch.lap
        while source.running and not self.context.interrupts.requested and not self.is_done:
            # Receive: the game's step is linked to the actions that caused it.
            events = source.receive()
            if new_teams := [event for event in events if isinstance(event, NewTeam)]:
                self._admit(new_teams)
            for event in events:
                self.emit(event)
                if isinstance(event, NewTeam):
                    trainer = trainers[event.team.behavior]
                    source.add_team(event, trainer.settings, trainer.policy, trainer.new_stream())
                elif isinstance(event, Progress):
                    trainer = trainers[event.team.behavior]
                    for began, episodes in trainer.count(event):
                        self.emit(Scored(trainer, began, episodes, event))
            lap(ACTING)

            # Learn: before acting, so that the next actions already come from the new weights.
            for name, trainer in trainers.items():
                for chunk in source.take(name, trainer.demand()):
                    self._call("on_chunk", trainer, chunk)
                    trainer.add(chunk)
                trainer.advance()
                self._announce_updates(trainer)
            lap(LEARNING)

            # Send: the game steps while the hooks do their work.
            self._call("before_send")
            source.send()
            lap(ACTING)
            self._call("after_send")
            self._held_files.retry()
            lap(OTHER)

    def run(self) -> None:
        """The hooks' `on_end` is called however the run ends, and the first error is the one that is raised."""
        with self._held_files:
            try:
                self.source.start(self.stopwatch)
                self._loop()
                for trainer in self.trainers.values():
                    trainer.join()
            except KeyboardInterrupt:
                self.context.interrupts.requested = True
            except BaseException:
                self.has_failed = True
                for error in self._end():
                    log.warning(error)
                raise
            if errors := self._end():
                raise errors[0]

    @property
    def is_done(self) -> bool:
        trainers = self.trainers.values()
        return bool(trainers) and all(each.is_done for each in trainers) and not self.context.start.awaits_more

    def emit(self, event: Any) -> None:
        """Shows every hook an event, of the source or of another hook."""
        for hook in self.hooks:
            hook.on_event(event)

    def verdict(self, trainer: Trainer) -> Verdict:
        return verdict_of(trainer.scores, self.lessons.stage)

    def checkpoint(self, trainer: Trainer) -> Checkpoint:
        """With the state of the run and of every hook."""
        checkpoint = trainer.checkpoint()
        self._announce_updates(trainer)  # A hook may have joined one.
        starts = self.context.start.run_state.get("starts", 0) + 1
        checkpoint.run_state = {
            "seed": self.context.seed,
            "starts": starts,
            "curriculum": self.lessons.state_dict(),
            "torch_random": torch.get_rng_state(),  # Users' own classes may draw from it.
        }
        self._call("on_checkpoint", trainer, checkpoint)
        return checkpoint

    def can_revise(self, trainer: Trainer, settings: BehaviorSettings) -> bool:
        """Other behaviors and other processes hold on to the network that they were given."""
        if settings.shared_body:
            return not needs_new_networks(trainer.settings, settings)
        return self.source.is_local or not changes_acting(trainer.settings, settings)

    def revise(self, trainer: Trainer, settings: BehaviorSettings, keeps_experience: bool = True) -> None:
        """A trainer goes on under other settings. Call it from `after_send`."""
        before = trainer.settings
        trainer.join()
        self._announce_updates(trainer)
        trainer.revise(settings, keeps_experience)
        self._call("on_revised", trainer)
        if changes_acting(before, settings):
            self.source.renew(trainer.name)

    def _admit(self, new_teams: Sequence[NewTeam]) -> None:
        built = {trainer.name: trainer for trainer in self._build_trainers(new_teams)}
        for event in new_teams:
            (self.trainers | built)[event.team.behavior].add_team(event)
        for name, trainer in built.items():
            self._call("on_trainer", trainer)
            trainer.resumed = None
            self.trainers[name] = trainer  # Only now, or a failure above would save it without the hooks' state.
        self.stopwatch.lap(OTHER)

    def _announce_updates(self, trainer: Trainer) -> None:
        for _ in range(trainer.take_updates()):
            self._call("on_update", trainer)

    def _call(self, method: str, *arguments: Any) -> None:
        for hook in self.hooks:
            getattr(hook, method)(*arguments)

    def _end(self) -> list[Exception]:
        """One hook's failure must not keep another from saving."""
        errors: list[Exception] = []
        with self.context.interrupts.shielded():
            for trainer in self.trainers.values():
                trainer.cancel()  # After an error or a second interrupt, an update may still be under way.
            for hook in reversed(self.hooks):
                try:
                    hook.on_end()
                except (DrillyardError, OSError) as error:
                    errors.append(error)
        return errors
