"""Puts a session together from its source, trainers and hooks. It loads torch late, so that a game starts first."""

import os
import random
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from drillyard.config.run import RunSettings
from drillyard.envs.sources import create_pool
from drillyard.run.context import RunContext
from drillyard.run.start.starting_checkpoints import StartingCheckpoints
from drillyard.system.plugins import import_object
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
