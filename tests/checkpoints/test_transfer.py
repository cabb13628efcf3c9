import numpy as np
import pytest
import torch

from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.checkpoints.transfer import transfer
from drillyard.config.behavior import BehaviorSettings
from drillyard.specs import ActionSpec
from tests.export.own_encoders import choice
from tests.networks.actors import HYBRID, decide, make_actor, observe, sensor


def moved(old_sensors, new_sensors, actions=HYBRID, **network):
    """The old actor, a new one that was given its weights, and the account of that."""

    def tensors(actor):
        return {f"actor.{name}": tensor for name, tensor in actor.state_dict().items()}

    network = {"normalize": True, "hidden_units": 8, **network}
    old, new = make_actor(old_sensors, **network), make_actor(new_sensors, actions, seed=1, **network)
    settings = BehaviorSettings.model_validate({"network_settings": network})
    result = transfer(Checkpoint("Agent", old.spec, settings, "sentis", 0, tensors(old)), new, tensors(new))
    new.load_state_dict({name.removeprefix("actor."): tensor for name, tensor in result.tensors.items()})
    return old, new, result


def stacked(frames, size):
    return sensor(frames * size, name=f"StackingSensor_size{frames}_VectorSensor_size{size}")


A, B, EYE = sensor(3, name="a"), sensor(3, name="b"), sensor(1, 20, 20, name="eye")
GOAL, LONGER_GOAL = sensor(2, name="goal", goal=True), sensor(4, name="goal", goal=True)
# The old sensors, the new ones, what the old ones see of the new observations, and the network's settings.
GROWTH = {
    "longer": ([A, B], [sensor(5, name="a"), B], lambda a, b: [a[:, :3], b], {}),
    "added in front": ([B, EYE], [A, B, EYE], lambda _, b, eye: [b, eye], {}),
    "added camera": ([B], [EYE, B], lambda _, b: [b], {}),
    "added entities": ([B], [sensor(4, 2), B], lambda _, b: [b], {}),
    "reordered": ([A, B], [B, A], lambda b, a: [a, b], {}),
    "newly stacked": ([sensor(2, name="VectorSensor_size2")], [stacked(3, 2)], lambda x: [x[:, 4:]], {}),
    "deeper stack": ([stacked(2, 2), A], [stacked(3, 2), A], lambda x, a: [x[:, 2:], a], {}),
    "longer frames": ([stacked(2, 2)], [stacked(2, 3)], lambda x: [x[:, [0, 1, 3, 4]]], {}),
    "unnamed frames": ([sensor(4, name="obs_0")], [stacked(2, 3)], lambda x: [x[:, [0, 1, 3, 4]]], {}),
    "richer entities": (
        [sensor(4, 5), A],
        [sensor(4, 6), sensor(4, name="a")],
        lambda e, a: [e[..., :5], a[:, :3]],
        {},
    ),
    "beside a goal": ([A, GOAL], [B, A, GOAL], lambda _, a, goal: [a, goal], {}),
    "longer goal": ([A, GOAL], [A, LONGER_GOAL], lambda a, goal: [a, goal[:, :2]], {}),
    "lone hyper layer": ([GOAL, A], [LONGER_GOAL, A], lambda goal, a: [goal[:, :2], a], {"num_layers": 1}),
    "beside an own encoder": ([B], [A, B], lambda _, b: [b], {"encoders": [choice("Gated", "b")]}),
    "beside an empty sensor": ([sensor(0), B], [sensor(0), A, B], lambda none, _, b: [none, b], {}),
}


@pytest.mark.parametrize("growth", GROWTH)
def test_with_grown_sensors_the_policy_acts_as_before(growth):
    old_sensors, new_sensors, as_before, network = GROWTH[growth]
    old, new, _ = moved(old_sensors, new_sensors, **network)
    observations = observe(new_sensors, 16, np.random.default_rng(5))
    torch.testing.assert_close(decide(new, observations)[0], decide(old, as_before(*observations))[0])


def test_with_grown_actions_the_old_ones_keep_their_distribution():
    old, new, result = moved([A], [A], ActionSpec(3, (4, 5, 2)))
    observations = observe([A], 16, np.random.default_rng(5))
    before, after = decide(old, observations)[0], decide(new, observations, np.arange(11) != 3)[0]
    torch.testing.assert_close(after.continuous.mean[:, :2], before.continuous.mean)
    torch.testing.assert_close(after.continuous.log_std[:2], before.continuous.log_std)
    torch.testing.assert_close(after.discrete.log_probs[:, :2].exp(), before.discrete.log_probs.exp())
    assert {name.split(".")[1] for name in result.resized} == {"continuous", "discrete"}
    assert not result.fresh


def test_a_larger_picture_keeps_its_convolutions_and_lists_the_layer_that_starts_afresh():
    old, new, result = moved([EYE], [sensor(1, 40, 40, name="eye")])
    assert torch.equal(new.body.sensors.encoders["0"].layers[0].weight, old.body.sensors.encoders["0"].layers[0].weight)
    assert result.fresh == ["actor.body.sensors.encoders.0.layers.5.weight"]
