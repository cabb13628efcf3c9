"""How `auto` spends the time of a game's steps on SAC's updates, and its memory on the buffer."""

import math

import numpy as np
import torch

from drillyard.auto.evidence import USUAL_STEP_MS, Choices, Evidence
from drillyard.config.behavior import BehaviorSettings
from drillyard.networks.actor import Actor
from drillyard.networks.body import multiplications
from drillyard.specs import BehaviorSpec

BATCH_SIZE = 64
THINNING = 3  # Times fewer updates, where steps are cheap or soon outdated.
_MOST_REPLAY_STEPS, _MOST_REPLAY_BYTES, _FEWEST_REPLAY_STEPS = 500_000, 250_000_000, 10_000
# In the actor's multiplications for one row: what an update costs beside them, and what a usual step pays for.
_OVERHEAD, _PER_STEP = 35_000, 70_000
_STEP_MS = (0.2, USUAL_STEP_MS, 7.0, 28.0)  # What a time is rounded to, so that a seed nearly always repeats.
_FEWEST_USUAL_STEPS, _FEWEST_STEPS_PER_UPDATE = 1.5, 0.5


def at_usual_speed(spec: BehaviorSpec, settings: BehaviorSettings) -> Choices:
    """As many updates as a slow laptop fits into the game's time, and as many steps as fit into the buffer's bytes."""
    with torch.random.fork_rng(devices=[]):
        actor = Actor.of(spec, settings)
    step_bytes = sum(math.prod(sensor.shape) * np.dtype(sensor.dtype).itemsize for sensor in actor.sensors)
    own = settings.hyperparameters
    # An update that leaves the actor out costs more than half. That is what bodies get beyond other games.
    batches = own.batch_size / BATCH_SIZE / getattr(own, "policy_delay", 1)
    cost = _OVERHEAD + multiplications(actor) * batches
    return {
        "buffer_size": max(min(_MOST_REPLAY_STEPS, _MOST_REPLAY_BYTES // step_bytes), _FEWEST_REPLAY_STEPS),
        "steps_per_update": max(round(2 * cost / _PER_STEP) / 2, _FEWEST_USUAL_STEPS * max(batches, 1)),
    }


def rounded_step_ms(measured: float) -> float:
    return min(_STEP_MS, key=lambda each: abs(math.log(each / measured)))


def at_speed(choices: Choices, evidence: Evidence) -> Choices:
    """A slow game gets more updates, and then larger ones. A fast one gets fewer, and so takes more steps."""
    written, own = evidence.written_settings, evidence.written.get("hyperparameters", {})
    if "steps_per_update" in own:
        return {}
    usual = choices["hyperparameters"]["steps_per_update"]
    # A limit makes steps scarce, and not time. Against rivals updates are already few.
    is_steps_limited = evidence.written.get("max_steps", "auto") != "auto"
    if evidence.step_ms < USUAL_STEP_MS and not (is_steps_limited or choices.get("self_play")):
        return {"steps_per_update": THINNING * usual}
    # Another size of batch builds new networks, which would no longer share their body.
    growth = 2 if evidence.step_ms == _STEP_MS[-1] and not (written.shared_body or "batch_size" in own) else 1
    steps = max(round(growth * usual * min(USUAL_STEP_MS / evidence.step_ms, 1), 2), _FEWEST_STEPS_PER_UPDATE)
    return {"steps_per_update": steps, "batch_size": growth * choices["hyperparameters"]["batch_size"]}
