"""`--keep-open`: one command for many Plays in the Editor, between which the scene may be edited.

Each Play is a session of its own, on one pool that goes on listening. If the scene is as it was, the run is resumed.
Otherwise it moves to a folder beside its own, as a take, and a new run starts from what still fits.
"""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from drillyard.acting.play import GameStoppedError
from drillyard.checkpoints.manifest import LATEST
from drillyard.checkpoints.store import Store, find_checkpoints, open_checkpoint
from drillyard.config.run import RunSettings
from drillyard.envs.pool import Disconnected, EnvPool, StepResult
from drillyard.envs.sources import create_pool
from drillyard.errors import DrillyardError, RunError
from drillyard.metrics.statistics import StatsWriter
from drillyard.run.api import TrainResult, build_session, run_session
from drillyard.run.context import RunContext, StartingCheckpoints, TrialOutcome
from drillyard.run.interrupts import Interrupts
from drillyard.run.lessons import Lessons
from drillyard.run.source import LocalSource
from drillyard.run.start.trials import TrialPlayer, try_checkpoint
from drillyard.system.machine import free_memory

log = logging.getLogger(__name__)


class _OnePlay(LocalSource):
    """Ends when its game disconnects, also if the next has already dialled."""

    has_stopped = False

    @property
    def running(self) -> bool:
        return not self.has_stopped

    def receive(self) -> list[Any]:
        events = super().receive()
        self.has_stopped |= any(isinstance(event, Disconnected) for event in events)
        return events


class Plays:
    def __init__(
        self, settings: RunSettings, seed: int, start: StartingCheckpoints, writers: Sequence[StatsWriter]
    ) -> None:
        self._settings, self._seed, self._writers = settings, seed, writers
        self._folder = start.store.folder
        self._start = start  # As the user asked for it.
        self._has_run = bool(start.store.has_checkpoints and start.run_state)  # In the folder, to go on from.
        self._takes: list[Path] = []
        self._may_resume = True
        self._optimizers: dict[str, Any] = {}  # Of the last Play, whose replay buffers are not on disk.
        self._result = TrainResult(self._folder, {}, {}, {}, False, True, {}, {})

    def run(self) -> TrainResult:
        """Until it is interrupted. A Play that fails is reported, since the next may mend the scene."""
        with self._start.store.locked() as logs, closing(create_pool(self._settings, self._seed, logs)) as pool:
            pool.launch()
            while True:
                with Interrupts() as interrupts:
                    is_playing = True
                    try:
                        with ExitStack() as stack:
                            is_playing = self._play(pool, interrupts, stack)
                    except KeyboardInterrupt:
                        interrupts.requested = True
                    except GameStoppedError:
                        is_playing = False
                    except DrillyardError as error:
                        log.error(error)
                    if not interrupts.requested:
                        pool.forget_game(dismiss=is_playing)
                        free_memory()
                if interrupts.requested:
                    return replace(self._result, interrupted=True)
                log.info("Waiting for the next Play. Ctrl+C ends this.")

    def _play(self, pool: EnvPool, interrupts: Interrupts, stack: ExitStack) -> bool:
        """Whether the game is still playing afterwards."""
        start, source, takes = self._start, _OnePlay(pool), len(self._takes)
        try:
            if self._has_run:
                self._send_lessons(pool, {"curriculum": {"lessons": Store(self._folder).manifest.lessons}})
                if (first := _wait_for_play(pool, interrupts)) is None:
                    return False
                start = self._continuation(pool, first, interrupts)
                pool.take_events()
            context = RunContext(self._settings, self._seed, start, None, self._writers, interrupts)
            self._may_resume = not start.run_state  # A late behavior may turn out not to fit.
            result = run_session(session := build_session(context, source, stack))
            self._may_resume = True
        finally:
            self._has_run |= start.store.has_saved
            if len(self._takes) > takes and (start is self._start or not start.store.has_saved):
                self._take_back(self._takes.pop())
        unsaved = (
            t for t in session.trainers.values() if t.settings.replay and not t.settings.replay.save_replay_buffer
        )
        self._optimizers = {trainer.name: trainer.optimizer for trainer in unsaved}
        self._result = result if result.steps else self._result
        for name, summary in () if interrupts.requested else result.summaries.items():
            log.info(f"{name}: {summary} Model: {result.models[name]}")
        return not source.has_stopped

    def _continuation(self, pool: EnvPool, first: StepResult, interrupts: Interrupts) -> StartingCheckpoints:
        """From the latest take that has one of this scene's behaviors, since the last Play may have been of another."""
        names, game = dict.fromkeys(team.behavior for team in first.steps), TrialPlayer(pool, interrupts)
        folders = (self._folder, *reversed(self._takes))
        latest = next((each for each in folders if names.keys() & Store(each).manifest.checkpoints().keys()), None)
        saved, trials = Store(latest).load() if latest else {}, dict[str, TrialOutcome]()
        for name in names:
            if name not in saved:
                log.info(f"{name}: no behavior of this name has been trained, so it starts afresh.")
                continue
            own = self._settings.behaviors.get(name) or self._settings.default_settings
            given, is_alone = own.changed_entries if own else {}, len(first.steps) == 1
            delivered = open_checkpoint(find_checkpoints(latest or self._folder)[name])
            trials[name] = try_checkpoint(saved[name], delivered, pool.specs[name], given, game, is_alone)
        optimizers, self._optimizers = self._optimizers, {}
        if latest == self._folder and self._may_resume and all(each.is_unchanged for each in trials.values()):
            start = StartingCheckpoints(self._settings).resume(optimizers)
        else:
            take = self._set_aside()
            start = StartingCheckpoints(self._settings).follow_take(take if latest == self._folder else latest, trials)
        self._send_lessons(pool, start.run_state)
        pool.restart()
        return start

    def _send_lessons(self, pool: EnvPool, run_state: Mapping[str, Any]) -> None:
        """A policy can only be held to the score that it had in its own lessons."""
        pool.set_parameters(Lessons(self._settings.environment_parameters, self._seed, run_state).samplers())

    def _set_aside(self) -> Path:
        names = (self._folder.with_name(f"{self._folder.name}-take-{number}") for number in count(1))
        self._takes.append(take := next(name for name in names if not name.exists()))
        Store(self._folder).move_to(take)
        if any((self._folder / folder.name / LATEST).exists() for folder in Store(take).manifest.folders.values()):
            raise RunError(
                f"Cannot move {self._folder} to {take}. Close what has its files open, and press Play again."
            )
        log.info(f"The run so far is kept as {take}.")
        return take

    def _take_back(self, take: Path) -> None:
        """After a Play that saved nothing, so that the run's own folder always has its latest weights."""
        if not (store := Store(self._folder)).manifest.is_lost:
            store.erase()
        Store(take).move_to(self._folder)
        log.info(f"Nothing was trained, so {take} is {self._folder} again.")


def _wait_for_play(pool: EnvPool, interrupts: Interrupts) -> StepResult | None:
    while not interrupts.requested:
        if (result := pool.receive()) and result.steps:
            return result
        if result:
            pool.send({})
    return None
