"""Small actors, and inputs for them."""

import numpy as np
import torch

from drillyard.config.network import ActionLimits, NetworkSettings
from drillyard.networks.actor import Actor
from drillyard.specs import ActionSpec, BehaviorSpec, ObservationSpec

HYBRID = ActionSpec(2, (3, 5))


def sensor(*shape, name=None, goal=False):
    return ObservationSpec(name or "x".join(map(str, shape)), shape, "uint8" if len(shape) == 3 else "float32", goal)


def make_actor(sensors, actions=HYBRID, seed=0, kind="clipped", limits=None, **network):
    """With no tensor left at its starting value, since a bias of zero would hide that it was dropped."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        settings = NetworkSettings.model_validate({"hidden_units": 8, **network})
        actor = Actor(BehaviorSpec(tuple(sensors), actions), settings, kind, limits and ActionLimits(**limits))
        for name, parameter in actor.named_parameters():
            is_small = parameter.dim() == 1 or not name.startswith("body.")
            parameter.add_(torch.randn_like(parameter) * (0.2 if is_small else 0.01))
    actor.preprocessor.update(observe(actor.sensors, 50, np.random.default_rng(seed)))
    return actor


def observe(sensors, batch, rng):
    """As environments store them: pixels as bytes, and entities with rows of padding."""
    observations = []
    for spec in sensors:
        if spec.is_image:
            values = rng.integers(256, size=(batch, *spec.shape))
        elif spec.is_entities:
            values = rng.normal(size=(batch, *spec.shape)) * (rng.random((batch, spec.shape[0], 1)) < 0.6)
        else:
            values = rng.normal(0.5, 1.5, (batch, *spec.shape))
        observations.append(values.astype(spec.dtype))
    return observations


@torch.no_grad()
def decide(actor, observations, allowed=None, memory=None):
    """The distribution, and the memory afterwards."""
    if actor.traces:
        inputs = [torch.as_tensor(values) for values in (*observations, memory)]
        distribution, _ = actor(inputs, None if allowed is None else torch.as_tensor(allowed))
        return distribution, actor.traces(actor.preprocessor(inputs), inputs[-1])
    optional = (None if values is None else torch.as_tensor(values) for values in (allowed, memory))
    return actor([torch.as_tensor(values) for values in observations], *optional)
