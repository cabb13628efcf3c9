"""`drillyard.train`, which puts a session of loop.py together. It loads torch late, so that a game starts first."""

import os
import random
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from drillyard.config.loader import Config, load_settings, missing_files
from drillyard.config.run import RunSettings
from drillyard.envs.sources import bound_kwargs, create_pool, name_environment
from drillyard.errors import DrillyardError, InputError, RunError
from drillyard.metrics.statistics import StatsWriter
from drillyard.metrics.trackers import check_installed
from drillyard.metrics.writers import UserWriter
from drillyard.run.context import RunContext, StartingCheckpoints
from drillyard.run.interrupts import Interrupts
from drillyard.system.console import console_logging
from drillyard.system.files import user_path
from drillyard.system.plugins import import_object, import_subclass, user_errors
from drillyard.system.seeds import child_seed

if TYPE_CHECKING:
    from drillyard.run.loop import Session
    from drillyard.run.source import ExperienceSource


@dataclass(frozen=True)
class TrainResult:
    """The dictionaries are by behavior name."""

    run_folder: Path
    models: dict[str, Path]  # Empty with `inference`, which writes nothing.
    steps: dict[str, int]
    mean_rewards: dict[str, float | None]  # Of the last 100 episodes that were scored, if any.
    finished: bool  # False if it was interrupted, or the game was stopped, before `max_steps`.
    interrupted: bool  # By Ctrl+C or SIGTERM. A script that trains in a loop should then stop.
    verdicts: dict[str, str]  # "too_early", "not_learning", "improving", "learned", "fell" or "stuck".
    summaries: dict[str, str]  # The same in a sentence, with the scores.

    def to_dict(self) -> dict[str, Any]:
        """With paths as text, ready for JSON."""
        models = {name: str(path) for name, path in self.models.items()}
        return {**vars(self), "run_folder": str(self.run_folder), "models": models}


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
        if settings.torch_settings.device:  # Checked now, so that a wrong device fails before the game opens.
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


def prepare_process() -> None:
    # Read as torch loads. Its idle threads would spin on the cores that ONNX Runtime and the game need.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def choose_seed(settings: RunSettings, start: StartingCheckpoints) -> int:
    seed = settings.env_settings.seed
    return seed if seed >= 0 else int(start.run_state.get("seed", random.SystemRandom().randrange(10_000)))


def open_source(context: RunContext, logs: Path, stack: ExitStack) -> "ExperienceSource":
    settings, recorded = context.settings, context.start.recorded_specs
    seed = child_seed(context.seed, context.start.run_state.get("starts", 0))  # A resume should not replay episodes.
    if not (context.learns and (settings.ray or settings.hogwild)):
        pool = stack.enter_context(closing(create_pool(settings, seed, logs, context.env_factory, recorded=recorded)))
        pool.launch()
        from drillyard.run.source import LocalSource

        return LocalSource(pool)
    from drillyard.run.workers.hogwild import HogwildGroup
    from drillyard.run.workers.on_ray import RayGroup
    from drillyard.run.workers.worker import WorkerConfig

    config = WorkerConfig(settings, context.env_factory, seed, logs.absolute(), recorded)
    return stack.enter_context(closing(RayGroup(config) if settings.ray else HogwildGroup(config)))


def build_session(
    context: RunContext, source: "ExperienceSource", stack: ExitStack, hooks: Sequence[Callable[["Session"], Any]] = ()
) -> "Session":
    """`hooks` take the place of `HOOKS`."""
    import torch

    from drillyard.demos.demo_file import float_image_order
    from drillyard.run.hardware import explaining_allocations, torch_threads
    from drillyard.run.hooks import HOOKS
    from drillyard.run.loop import Session
    from drillyard.run.start.building import TrainerBuilder

    # The caller's random numbers and thread count are as before afterwards. Acting is fastest on one thread.
    stack.enter_context(torch.random.fork_rng(devices=[]))
    stack.enter_context(torch_threads(1))
    stack.enter_context(explaining_allocations())
    stack.enter_context(float_image_order(context.settings.env_settings.float_image_order))
    stack.callback(context.interrupts.stand_down)
    torch.manual_seed(context.seed)
    if "torch_random" in context.start.run_state:
        torch.set_rng_state(context.start.run_state["torch_random"])

    if not hooks:
        listed: list[Any] = [*(import_object(f"drillyard.run.hooks.{path}", "a hook") for path in HOOKS), *source.hooks]
        hooks = [hook for hook in listed if context.learns or not hook.needs_learning]
    return Session(context, source, TrainerBuilder(context, source, stack).build, hooks)


def run_session(session: "Session") -> TrainResult:
    session.run()
    context = session.context
    verdicts = {name: session.verdict(each) for name, each in session.trainers.items() if each.learns}
    return TrainResult(
        context.store.folder,
        {name: context.store.model_path(name) for name in verdicts},
        {name: trainer.step for name, trainer in session.trainers.items()},
        {name: trainer.scores.mean_reward for name, trainer in session.trainers.items()},
        session.is_done,
        context.interrupts.requested,
        {name: verdict.code for name, verdict in verdicts.items()},
        {name: verdict.sentence for name, verdict in verdicts.items()},
    )
