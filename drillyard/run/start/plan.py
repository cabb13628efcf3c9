"""How new networks start from old ones. A resume, a start from another run and a revision differ only in their plan."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.checkpoints.transfer import Alignment, Transfer, transfer
from drillyard.experience.batch import in_blocks
from drillyard.experience.chunk import Columns
from drillyard.networks.actor import Actor
from drillyard.networks.distributions import CLIPPED_RANGE
from drillyard.specs import BehaviorSpec
from drillyard.trainers.off_policy import OffPolicyOptimizer
from drillyard.trainers.optimizer import Optimizer

_FULL_STRENGTH = 0.995  # tanh never gives 1.
_RIDGE = 1e-5  # Holds the head where the observations have shown nothing.
_REPLAYED_ROWS = 2000

Observe = Callable[[Actor], Iterable[Columns]]  # Gives rows like those that an actor would see.


@dataclass(frozen=True)
class StartPlan:
    checkpoint: Checkpoint
    source: Path | None = None  # The file of another run. Its counters, Adam and scale of rewards are then not kept.
    alignment: Alignment | None = None  # Where the sensors were edited, if that is known.
    experience: Optimizer | Path | None = None  # The optimizer that holds it, or the folder that it was saved in.


def carry_over(plan: StartPlan, optimizer: Optimizer, observe: Observe | None = None, learns: bool = True) -> Transfer:
    """Gives a new optimizer all that the plan keeps. Without `observe`, the plan's own experience is looked at."""
    checkpoint, actor, blank = plan.checkpoint, optimizer.actor, optimizer.state_dict()
    if plan.source:
        checkpoint = replace(checkpoint, tensors={n: t for n, t in checkpoint.tensors.items() if not is_of_the_task(n)})
    moved = transfer(checkpoint, actor, blank, plan.alignment)
    if moved.fresh or moved.resized:  # Adam's count of steps must agree with all of its moments.
        moved.tensors |= {name: tensor for name, tensor in blank.items() if re.search(r"adam\.|\.latest$", name)}
    optimizer.load_state_dict(moved.tensors)
    was_clipped = checkpoint.settings.hyperparameters.policy_kind == "clipped"
    if actor.continuous and checkpoint.spec.actions.continuous_size and was_clipped != (actor.kind == "clipped"):
        _fit_head(actor, observe or partial(_replayed, plan.experience))
    if plan.source:
        optimizer.reset_targets()
        optimizer.warm_start(moved.fresh, checkpoint.step if checkpoint.settings.replay else None)
    elif isinstance(plan.experience, Optimizer):
        actor.preprocessor.continue_from(plan.experience.actor.preprocessor)
        optimizer.inherit_experience(plan.experience, checkpoint.step)
    elif learns:
        if checkpoint.is_from_mlagents or moved.fresh:
            optimizer.warm_start(moved.fresh, None)
        optimizer.resume_experience(plan.experience, checkpoint.step)
    return moved


def fitted_actor(checkpoint: Checkpoint, spec: BehaviorSpec, alignment: Alignment) -> Actor:
    """The checkpoint's actor alone, for a scene that may have been edited."""
    with torch.random.fork_rng(devices=[]):
        actor = Actor.of(spec, checkpoint.settings)
    tensors = transfer(checkpoint, actor, actor.state_dict(prefix="actor."), alignment).tensors
    actor.load_state_dict({name.removeprefix("actor."): tensor for name, tensor in tensors.items()})
    return actor


def is_of_the_task(name: str) -> bool:
    """Adam's moments, weights beside the model's, an adapted rate and the scale of rewards are of one task."""
    return bool(re.search(r"adam\.|\.latest$|^rate_factor$|^signals\.(scales|joint_scale)\.", name))


def _replayed(experience: Optimizer | Path | None, _: Actor) -> list[Columns]:
    if not isinstance(experience, OffPolicyOptimizer) or not len(table := experience.replay.table):
        return []
    rows = np.arange(0, len(table), max(len(table) // _REPLAYED_ROWS, 1))
    return [{name: column[rows] for name, column in table.columns.items()}]


@torch.no_grad()
def _fit_head(actor: Actor, observe: Observe) -> None:
    """Fits a continuous head that came from an actor which bounds its actions the other way, by least squares.

    A clipped actor acts clip(draw / 3) and the others tanh(draw). `transfer` has scaled the head, which matches the two
    near 0. But 1 would become 0.76, and a policy that needs its full strength would fail.
    """
    layer = actor.output_layers["mean"]
    blocks = [
        batch
        for columns in observe(actor)
        for batch in in_blocks(columns, np.flatnonzero(columns["next"] >= 0), layer.weight.device)
    ]
    if not blocks:
        return
    features = torch.cat([actor.body(actor.preprocessor(each.observations), each.get("memory"))[0] for each in blocks])
    means = layer(features).cpu().double()
    if actor.kind == "clipped":
        actions = (means / CLIPPED_RANGE).tanh()
        targets, weights = CLIPPED_RANGE * actions, torch.ones_like(means)
    else:
        actions = means.clamp(-_FULL_STRENGTH, _FULL_STRENGTH)
        # Weighted by what an error does to the action.
        targets, weights = actions.atanh(), (1 - actions.square()).square() + 0.02
    inputs = torch.nn.functional.pad(features.cpu().double(), (0, 1), value=1)
    for action in range(layer.out_features):
        weighted = inputs.T * weights[:, action] / len(inputs)
        normal = weighted @ inputs
        change = torch.linalg.solve(
            normal + _RIDGE * normal.diag().mean() * torch.eye(len(normal)), weighted @ (targets - means)[:, action]
        )
        layer.weight[action] += change[:-1].to(layer.weight)
        layer.bias[action] += change[-1].to(layer.bias)
