"""Times a gradient step beside its matrix products alone, on one thread. Needs an idle machine."""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import Figures, add_arguments, behaviors, load_config, record

from drillyard.acting.actor_backend import ActorBackend
from drillyard.acting.collector import Collector
from drillyard.acting.policy import Policy
from drillyard.auto.evidence import Situation
from drillyard.auto.rules import choices_for, resolve
from drillyard.config.behavior import BehaviorSettings
from drillyard.experience.batch import Tensors
from drillyard.optim import recording
from drillyard.optim.gradient_step import GradientStep
from drillyard.optim.program import Program
from drillyard.specs import ActionSpec, BehaviorSpec, ObservationSpec, Steps
from drillyard.trainers.optimizer import Optimizer, Setup, build_optimizer

AGENTS, GROUP_SIZE, EPISODE_STEPS = 12, 3, 100
PRODUCTS = (
    "mm",
    "addmm",
    "bmm",
    "convolution",
    "convolution_backward",
    "mkldnn_rnn_layer",
    "mkldnn_rnn_layer_backward",
)


@dataclass(frozen=True)
class Case:
    shapes: list[tuple[int, ...]]
    actions: ActionSpec
    config: str = "auto"


CASES = {
    "auto_ball": Case([(8,)], ActionSpec(2, ())),
    "auto_push": Case([(210,)], ActionSpec(0, (7,))),
    "auto_humanoid": Case([(348,)], ActionSpec(17, ())),
    "auto_board": Case([(4, 10, 10)], ActionSpec(0, (3,))),
    "auto_grid": Case([(3, 20, 20), (2,)], ActionSpec(3, (2,))),
    "auto_camera": Case([(3, 84, 84), (2,)], ActionSpec(3, (2,))),
    "auto_entities": Case([(12, 4), (2,)], ActionSpec(3, (2,))),
    "sac_ball": Case([(8,)], ActionSpec(2, ()), "ball_sac"),
    "sac_pendulum": Case([(3,)], ActionSpec(1, ()), "pendulum_zoo"),
    "dqn_acrobot": Case([(6,)], ActionSpec(0, (3,)), "acrobot_zoo"),
    "ppo_ball": Case([(8,)], ActionSpec(2, ()), "ball_ppo"),
    "ppo_walker": Case([(243,)], ActionSpec(39, ()), "walker_ppo"),
    "ppo_lstm": Case([(49,)], ActionSpec(0, (5,)), "hallway_ppo"),
    "ppo_grid": Case([(3, 20, 20), (2,)], ActionSpec(3, (2,)), "forage_ppo"),
    "ppo_entities": Case([(12, 4), (2,)], ActionSpec(3, (2,)), "forage_ppo"),
    "ppo_camera": Case([(3, 40, 48)], ActionSpec(0, (4,)), "camera_ppo"),
    "poca_squad": Case([(3,)], ActionSpec(0, (3,)), "sacrifice_poca"),
}


class NotingStep(GradientStep):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.taken: list[Tensors] = []

    def __call__(self, tensors: Tensors, rate: float) -> dict[str, torch.Tensor]:
        self.taken.append(tensors)
        return super().__call__(tensors, rate)


def optimizer_for(case: Case, seed: int) -> Optimizer:
    spec = BehaviorSpec(tuple(ObservationSpec(str(shape), shape) for shape in case.shapes), case.actions)
    settings = BehaviorSettings.model_validate(behaviors(load_config(case.config))[0])
    if settings.is_auto:
        settings = resolve(settings, choices_for(spec, Situation(AGENTS), settings))
    torch.manual_seed(seed)
    return build_optimizer(
        Setup(spec, settings, torch.device("cpu"), np.random.default_rng(seed), lambda *_: None, "always")
    )


def collect(optimizer: Optimizer, collector: Collector, rng: np.random.Generator) -> None:
    """Steps of a game of noise, until an update is due. A quarter of the entities are padding."""
    while collector.transitions < max(optimizer.steps_until_update(), 1):
        seen = [rng.random((AGENTS, *each.shape), np.float32) for each in optimizer.actor.spec.observations]
        for entities in (each for each in seen if each.ndim == 3):
            entities[:, 3 * entities.shape[1] // 4 :] = 0
        endings = np.full(AGENTS, collector.time % EPISODE_STEPS == EPISODE_STEPS - 1, np.int8)
        steps = Steps(np.arange(AGENTS), seen, rng.random(AGENTS, np.float32), endings)
        if optimizer.setup.settings.algorithm.uses_groups:
            steps.groups, steps.group_rewards = 1 + np.arange(AGENTS) // GROUP_SIZE, steps.rewards
        collector.observe(steps)
        collector.act()
    optimizer.add(collector.flush())


def products_of(step: GradientStep, tensors: Tensors) -> Callable[[], None]:
    """The same products on operands of noise, by the same libraries."""
    calls, _, _ = recording.record(lambda: step.adam.gradients(step.module.forward(tensors)[0]).tensors)

    def noise(value: recording.Value) -> torch.Tensor:
        return torch.rand(value.tensor.shape).to(value.tensor.dtype)

    found = [(e.operator, recording.substitute(e.args, recording.Value, noise)) for e in calls if e.name in PRODUCTS]
    return Program(lambda: [_first(operator(*arguments)) for operator, arguments in found]).run


def _first(result: Any) -> torch.Tensor:
    return result if isinstance(result, torch.Tensor) else next(each for each in result if each is not None)


def seconds_of(function: Callable[[], None]) -> float:
    started = time.thread_time()
    function()
    return time.thread_time() - started


def trial(case: Case, seed: int, _: Path) -> Figures:
    """Updates and products take turns, so that both meet the machine in the same state."""
    optimizer, rng = optimizer_for(case, seed), np.random.default_rng(seed)
    collector = Collector(Policy(ActorBackend(optimizer.actor), rng), 0)
    products: dict[Any, Callable[[], None]] = {}
    optimizer.gradient_step = step = NotingStep(optimizer, optimizer.adam, "always")
    rounds: list[tuple[float, float]] = []
    started = time.perf_counter()
    while len(rounds) < 3 or time.perf_counter() - started < 2:
        collect(optimizer, collector, rng)
        whole, alone = seconds_of(partial(optimizer.learn, 1)), 0.0
        for tensors in (taken := step.taken):
            if (key := tuple(each.shape for each in tensors.values())) not in products:
                products[key] = products_of(step, tensors)
            alone += seconds_of(products[key])
        if taken:
            rounds.append((1e3 * whole / len(taken), 1e3 * alone / len(taken)))
        taken.clear()
    whole, alone = np.median(rounds[1:], 0).tolist()
    return {"Update, ms": whole, "Its products, ms": alone, "Times the products": whole / alone}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser, CASES, seeds=3)
    options = parser.parse_args()
    torch.set_num_threads(1)
    for name in options.cases:
        record("updates", name, {"config": CASES[name].config}, partial(trial, CASES[name]), options)


if __name__ == "__main__":
    main()
