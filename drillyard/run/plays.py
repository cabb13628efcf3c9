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
from drillyard.checkpoints.store import Store
from drillyard.config.run import RunSettings
from drillyard.envs.pool import Disconnected, EnvPool, StepResult
from drillyard.envs.sources import create_pool
from drillyard.errors import DrillyardError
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
        self._latest: Path | None = self._folder if start.store.has_checkpoints and start.run_state else None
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
        settings, start = self._settings, self._start
        if self._latest:
            if (first := _wait_for_play(pool, interrupts)) is None:
                return False
            settings, start = self._continuation(self._latest, pool, first)
            pool.take_events()
        source = _OnePlay(pool)
        try:
            context = RunContext(settings, self._seed, start, None, self._writers, interrupts)
            result = run_session(session := build_session(context, source, stack))
            self._optimizers = {name: trainer.optimizer for name, trainer in session.trainers.items()}
        finally:
            if start.store.has_saved:
                self._latest = self._folder
        self._result = result if result.steps else self._result
        for name, summary in () if interrupts.requested else result.summaries.items():
            log.info(f"{name}: {summary} Model: {result.models[name]}")
        return not source.has_stopped

    def _continuation(self, latest: Path, pool: EnvPool, first: StepResult) -> tuple[RunSettings, StartingCheckpoints]:
        saved, game, trials = find_checkpoints(latest), Previews(pool, first), dict[str, Trial]()
        names = dict.fromkeys(team.behavior for team in first.steps)
        for name in filter(saved.__contains__, names):
            own = self._settings.behaviors.get(name) or self._settings.default_settings
            given = own.changed_entries if own else {}
            trials[name] = try_checkpoint(
                open_checkpoint(saved[name]), pool.specs[name], given, game, len(first.steps) == 1
            )
        game.restart()
        settings = self._settings.model_copy(deep=True)
        own_start = settings.checkpoint_settings
        own_start.force = own_start.resume_or_start = own_start.load_model = False
        own_start.resume = (
            latest == self._folder and bool(trials) and all(each.is_unchanged for each in trials.values())
        )
        own_start.initialize_from = None if own_start.resume else self._set_aside(latest)
        for behavior in filter(None, [settings.default_settings, *settings.behaviors.values()]):
            behavior.init_path = None
        start = StartingCheckpoints(settings)
        start.adopt(trials)
        start.experienced, self._optimizers = self._optimizers if own_start.resume else {}, {}
        return settings, start

    def _set_aside(self, latest: Path) -> str:
        """Returns the run id of the take."""
        if latest == self._folder:
            takes = (latest.with_name(f"{latest.name}-take-{number}") for number in count(1))
            self._latest = next(take for take in takes if not take.exists())
            Store(latest).move_to(self._latest)
            log.info(f"The run so far is kept as {self._latest}.")
        elif Store(self._folder).has_results:  # Of a Play that ended before its first save.
            Store(self._folder).erase()
        assert self._latest is not None
        return self._latest.relative_to(user_path(self._settings.checkpoint_settings.results_dir)).as_posix()


def _wait_for_play(pool: EnvPool, interrupts: Interrupts) -> StepResult | None:
    while not interrupts.requested:
        if (result := pool.receive()) and result.steps:
            return result
        if result:
            pool.send({})
    return None
