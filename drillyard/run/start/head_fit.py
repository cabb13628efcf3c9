"""Fits a continuous head that came from an actor which bounds its actions the other way.

A clipped actor acts clip(draw / 3) and the others tanh(draw). `transfer` has scaled the head, which matches the two
near 0. But 1 would become 0.76, and a policy that needs its full strength would fail.
"""

import torch

from drillyard.experience.batch import in_blocks
from drillyard.networks.actor import Actor
from drillyard.networks.distributions import CLIPPED_RANGE
from drillyard.run.start.previews import Play

_TRIALS = 4
_FULL_STRENGTH = 0.995  # tanh never gives 1.
_RIDGE = 1e-5  # Holds the head where the trials have shown nothing.


@torch.no_grad()
def fit_head(actor: Actor, play: Play) -> None:
    """By least squares on the features of real observations."""
    layer = actor.output_layers["mean"]
    blocks = [
        batch
        for chunk in [play(actor) for _ in range(_TRIALS)]
        for batch in in_blocks(chunk.columns, chunk.transitions, layer.weight.device)
    ]
    features = torch.cat([actor.body(actor.preprocessor(each.observations), each.get("memory"))[0] for each in blocks])
    means = layer(features).cpu().double()
    if actor.kind == "clipped":
        actions = (means / CLIPPED_RANGE).tanh()
        targets, weights = CLIPPED_RANGE * actions, torch.ones_like(means)
    else:
        actions = means.clamp(-_FULL_STRENGTH, _FULL_STRENGTH)
        targets, weights = (
            actions.atanh(),
            (1 - actions.square()).square() + 0.02,
        )  # By what an error does to the action.
    inputs = torch.nn.functional.pad(features.cpu().double(), (0, 1), value=1)
    for action in range(layer.out_features):
        weighted = inputs.T * weights[:, action] / len(inputs)
        normal = weighted @ inputs
        change = torch.linalg.solve(
            normal + _RIDGE * normal.diag().mean() * torch.eye(len(normal)), weighted @ (targets - means)[:, action]
        )
        layer.weight[action] += change[:-1].to(layer.weight)
        layer.bias[action] += change[-1].to(layer.bias)
