"""`drillyard.train`. assembly.py puts its session together, and loop.py is the session."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from pathlib import Path
from typing import Any

from drillyard.config.loader import Config, load_settings, missing_files
from drillyard.config.run import RunSettings
from drillyard.envs.sources import bound_kwargs, name_environment
from drillyard.errors import DrillyardError, InputError, RunError
from drillyard.metrics.statistics import StatsWriter
from drillyard.metrics.trackers import check_installed
from drillyard.metrics.writers import UserWriter
from drillyard.run.assembly import TrainResult, build_session, choose_seed, open_source, prepare_process, run_session
from drillyard.run.context import RunContext
from drillyard.run.interrupts import Interrupts
from drillyard.run.start.starting_checkpoints import StartingCheckpoints
from drillyard.system.console import console_logging
from drillyard.system.files import user_path
from drillyard.system.plugins import import_subclass, user_errors


def train(
    config: Config = None,
    *,
    env: Any = None,
    overrides: Mapping[str, Any] | None = None,
    stats_writers: Sequence[StatsWriter | str] = (),
    **flags: Any,
) -> TrainResult:
    """Does what `drillyard train` does.

    Args:
        config: A YAML file, the name of a shipped config, or the same content as a dictionary.
        env: What `--env` takes, or an environment, or a function that returns one. It is closed at the end.
        overrides: As `--set`: dotted paths to values, such as `{"behaviors.CartPole.max_steps": 20_000}`.
        stats_writers: Receive each summary, beside the console, TensorBoard and the JSON lines. Each is an
            instance, or a class as MODULE:CLASS.
        **flags: Any other flag, with underscores: `run_id="a"`, `num_envs=4`, `resume=True`.

    Raises:
        InputError: A setting or a file is wrong.
        RunError: The run failed. What could be saved has been.
    """
    env, factory = name_environment(env)
    with console_logging():
        settings = load_settings(config, overrides, env=env, **flags)
        settings.env_settings.env_kwargs = bound_kwargs(factory) | settings.env_settings.env_kwargs
        if missing := next(missing_files(settings, "demo_path"), None):
            raise InputError(f"{missing} A relative path starts at the working directory, {Path.cwd()}.")
        if (folder := settings.checkpoint_settings.export_to) and not user_path(folder).parent.is_dir():
            raise InputError(
                f"--export-to {folder}: {user_path(folder).absolute().parent} is no folder. Check the path."
            )
        check_installed(settings)
        try:
            return _run(settings, factory, stats_writers)
        except DrillyardError as error:
            error.wants_traceback = settings.debug
            raise
        except OSError as error:
            failure = RunError(f"Cannot write the results: {error}. Make room or restore access, then --resume.")
            failure.wants_traceback = settings.debug
            raise failure from error


def _run(settings: RunSettings, factory: Callable[..., Any] | None, given: Sequence[StatsWriter | str]) -> TrainResult:
    """Launches the game, and only then loads torch, so that the two start side by side."""
    prepare_process()
    start = StartingCheckpoints(settings).follow_flags()
    seed = choose_seed(settings, start)
    with ExitStack() as stack:
        writers = [
            stack.enter_context(closing(UserWriter(_as_writer(each)))) for each in (*given, *settings.stats_writers)
        ]
        if settings.torch_settings.device:  # A mistake in it is worth reporting before a window opens.
            from drillyard.run.hardware import choose_device

            choose_device(settings.torch_settings.device)
        if settings.checkpoint_settings.keep_open:
            from drillyard.run.plays import Plays

            return Plays(settings, seed, start, writers).run()
        context = RunContext(settings, seed, start, factory, writers, stack.enter_context(Interrupts()))
        logs: AbstractContextManager[Any] = (
            start.store.locked() if context.learns else tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        )
        source = open_source(context, Path(stack.enter_context(logs)), stack)
        return run_session(build_session(context, source, stack))


def _as_writer(given: Any) -> StatsWriter:
    if isinstance(given, str):
        writer_class = import_subclass(given, StatsWriter, "a statistics writer")
        with user_errors("a statistics writer"):
            given = writer_class()
    if not isinstance(given, StatsWriter):
        raise InputError(f"stats_writers takes instances of drillyard.StatsWriter, or MODULE:CLASS, not {given!r}.")
    return given
