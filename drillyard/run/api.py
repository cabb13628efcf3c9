"""`drillyard.train`."""

import random
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from drillyard.config.advice import missing_files
from drillyard.config.loader import Config, load_settings
from drillyard.config.run import RunSettings
from drillyard.envs.sources import bound_kwargs, create_pool, name_environment, open_goal_reward
from drillyard.errors import DrillyardError, InputError, RunError
from drillyard.metrics.statistics import StatsWriter
from drillyard.run.interrupts import Interrupts
from drillyard.run.result import TrainResult
from drillyard.specs import BehaviorSpec, GoalReward
from drillyard.system.console import console_logging
from drillyard.system.plugins import import_subclass, user_errors
from drillyard.system.seeds import child_seed

if TYPE_CHECKING:
    from drillyard.run.source import Feed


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
    # Imported here, so that a mistake in the settings is reported before torch has loaded.
    import torch

    from drillyard.demos.demo_file import float_image_order
    from drillyard.metrics.writers import UserWriter
    from drillyard.run.hardware import choose_device, explaining_allocations, torch_threads
    from drillyard.run.hooks.evaluation import Examiner
    from drillyard.run.session import Session
    from drillyard.run.start.starting_checkpoints import Origin

    choose_device(settings.torch_settings.device)
    origin = Origin(settings)
    seed = settings.env_settings.seed
    if seed < 0:
        seed = origin.run_state.get("seed", random.SystemRandom().randrange(10_000))
    examiner = Examiner(settings, factory, seed)
    with ExitStack() as stack:
        interrupts = stack.enter_context(Interrupts())
        if settings.checkpoint_settings.inference:
            logs = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        else:
            logs = stack.enter_context(origin.store.locked())
        writers = [UserWriter(_as_writer(writer)) for writer in (*given, *settings.stats_writers)]
        for writer in writers:
            stack.callback(writer.close)
        env_seed = child_seed(seed, origin.run_state.get("starts", 0))  # A resume should not replay the same episodes.
        feed = _create_feed(settings, env_seed, logs, factory, origin.recorded_specs)
        stack.callback(feed.close)
        # The caller's random numbers and thread count are as before afterwards. Acting is fastest on one thread.
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.enter_context(torch_threads(1))
        stack.enter_context(explaining_allocations())
        stack.enter_context(float_image_order(settings.env_settings.float_image_order))
        stack.callback(interrupts.stand_down)

        def goal_reward(behavior: str) -> GoalReward | None:
            return stack.enter_context(open_goal_reward(settings, factory, behavior))

        return Session(settings, origin, feed, seed, writers, interrupts, examiner, goal_reward).run()


def _create_feed(
    settings: RunSettings, seed: int, logs: Path, factory: Callable[..., Any] | None, recorded: dict[str, BehaviorSpec]
) -> "Feed":
    from drillyard.run.source import LocalFeed

    if settings.checkpoint_settings.inference or not (settings.ray or settings.hogwild):
        return LocalFeed(create_pool(settings, seed, logs, factory, recorded=recorded))
    from drillyard.run.workers.hogwild import HogwildFleet
    from drillyard.run.workers.on_ray import RolloutFleet
    from drillyard.run.workers.worker import Recipe

    return (RolloutFleet if settings.ray else HogwildFleet)(Recipe.of(settings, factory, seed, logs, recorded))


def _as_writer(given: Any) -> StatsWriter:
    if isinstance(given, str):
        writer_class = import_subclass(given, StatsWriter, "a statistics writer")
        with user_errors("a statistics writer"):
            given = writer_class()
    if not isinstance(given, StatsWriter):
        raise InputError(f"stats_writers takes instances of drillyard.StatsWriter, or MODULE:CLASS, not {given!r}.")
    return given
