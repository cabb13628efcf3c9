"""`--keep-open`: one command for many Plays in the Editor, between which the scene may be edited.

Each Play is a session of its own, on one pool that goes on listening. If the scene is as it was, the run is resumed.
Otherwise it moves to a folder beside its own, as a take, and a new run starts from what still fits.
"""

import logging
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from drillyard.checkpoints.finding import find_checkpoints, open_checkpoint
from drillyard.checkpoints.manifest import LATEST
from drillyard.checkpoints.store import Store
from drillyard.config.run import RunSettings
from drillyard.envs.pool import Disconnected, EnvPool, StepResult
from drillyard.envs.sources import create_pool
from drillyard.errors import DrillyardError, RunError
from drillyard.metrics.statistics import StatsWriter
from drillyard.run.assembly import TrainResult, build_session, run_session
from drillyard.run.context import RunContext
from drillyard.run.interrupts import Interrupts
from drillyard.run.source import LocalSource
from drillyard.run.start.previews import Previews, StoppedError
from drillyard.run.start.starting_checkpoints import StartingCheckpoints, Trial
from drillyard.run.start.trials import try_checkpoint
from drillyard.system.files import user_path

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
        self._optimizers: dict[str, Any] = {}  # Of the last Play, for their experience.
        self._result = TrainResult(self._folder, {}, {}, {}, False, True, {}, {})

    def run(self) -> TrainResult:
        """Until it is interrupted. A Play that fails is reported, since the next may mend the scene."""
        with self._start.store.locked() as logs, closing(create_pool(self._settings, self._seed, logs)) as pool:
            pool.launch()
            while True:
                with ExitStack() as stack:
                    interrupts, is_playing = stack.enter_context(Interrupts()), True
                    try:
                        is_playing = self._play(pool, interrupts, stack)
                    except StoppedError:
                        is_playing = False
                    except DrillyardError as error:
                        log.error(error)
                    if interrupts.requested:
                        return replace(self._result, interrupted=True)
                    pool.forget_game(dismiss=is_playing)
                    log.info("Waiting for the next Play. Ctrl+C ends this.")

    def _play(self, pool: EnvPool, interrupts: Interrupts, stack: ExitStack) -> bool:
        """Whether the game is still playing afterwards."""
        settings, start, source, takes = self._settings, self._start, _OnePlay(pool), len(self._takes)
        try:
            if self._has_run:
                if (first := _wait_for_play(pool, interrupts)) is None:
                    return False
                settings, start = self._continuation(pool, first)
                pool.take_events()
            context = RunContext(settings, self._seed, start, None, self._writers, interrupts)
            self._may_resume = not settings.checkpoint_settings.resume  # A late behavior may turn out not to fit.
            result = run_session(session := build_session(context, source, stack))
            self._may_resume = True
        finally:
            self._has_run |= start.store.has_saved
            if len(self._takes) > takes and (start is self._start or not start.store.has_saved):
                self._take_back(self._takes.pop())
        self._optimizers = {name: trainer.optimizer for name, trainer in session.trainers.items()}
        self._result = result if result.steps else self._result
        for name, summary in () if interrupts.requested else result.summaries.items():
            log.info(f"{name}: {summary} Model: {result.models[name]}")
        return not source.has_stopped

    def _continuation(self, pool: EnvPool, first: StepResult) -> tuple[RunSettings, StartingCheckpoints]:
        """From the latest take that has one of this scene's behaviors, since the last Play may have been of another."""
        names, game = dict.fromkeys(team.behavior for team in first.steps), Previews(pool, first)
        folders = (self._folder, *reversed(self._takes))
        latest = next((each for each in folders if names.keys() & Store(each).manifest.checkpoints().keys()), None)
        saved, trials = find_checkpoints(latest) if latest else {}, dict[str, Trial]()
        for name in names:
            if name not in saved:
                log.info(f"{name}: no behavior of this name has been trained, so it starts afresh.")
                continue
            own = self._settings.behaviors.get(name) or self._settings.default_settings
            given, is_alone = own.changed_entries if own else {}, len(first.steps) == 1
            trials[name] = try_checkpoint(open_checkpoint(saved[name]), pool.specs[name], given, game, is_alone)
        game.restart()
        settings = self._settings.model_copy(deep=True)
        own_start = settings.checkpoint_settings
        own_start.force = own_start.resume_or_start = own_start.load_model = False
        is_unchanged = latest == self._folder and all(each.is_unchanged for each in trials.values())
        own_start.resume, own_start.initialize_from = is_unchanged and self._may_resume, None
        if not own_start.resume:
            take = self._set_aside()
            if latest:
                results = user_path(own_start.results_dir)
                own_start.initialize_from = (take if latest == self._folder else latest).relative_to(results).as_posix()
        for behavior in filter(None, [settings.default_settings, *settings.behaviors.values()]):
            behavior.init_path = None
        start = StartingCheckpoints(settings)
        start.adopt(trials)
        start.experienced, self._optimizers = self._optimizers if own_start.resume else {}, {}
        return settings, start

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
