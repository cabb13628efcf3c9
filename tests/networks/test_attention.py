import numpy as np
import pytest
import torch

from drillyard import InputError
from tests.networks.actors import decide, make_actor, sensor

SENSORS = [sensor(4, 3), sensor(2)]
ENTITIES = np.random.default_rng(0).normal(size=(5, 4, 3)).astype(np.float32)
OWN = np.random.default_rng(1).normal(size=(5, 2)).astype(np.float32)


@pytest.fixture(scope="module")
def mean_for():
    actor = make_actor(SENSORS)
    return lambda entities, own=OWN: decide(actor, [entities, own])[0].continuous.mean


def test_the_order_of_entities_does_not_matter(mean_for):
    torch.testing.assert_close(mean_for(ENTITIES[:, [2, 0, 3, 1]]), mean_for(ENTITIES))


@pytest.mark.parametrize("filler", [0, 0.05])
def test_padding_does_not_matter_wherever_it_lies(mean_for, filler):
    torch.testing.assert_close(mean_for(np.insert(ENTITIES, [0, 2, 2, 4], filler, axis=1)), mean_for(ENTITIES))


def test_each_entity_matters(mean_for):
    for row in range(4):
        assert not torch.allclose(mean_for(np.delete(ENTITIES, row, axis=1)), mean_for(ENTITIES), atol=1e-3)


def test_an_agent_is_not_affected_by_others_in_its_batch(mean_for):
    torch.testing.assert_close(mean_for(ENTITIES[:1], OWN[:1]), mean_for(ENTITIES)[:1])


def test_an_empty_set_encodes_to_zero_with_finite_gradients():
    encoder = make_actor(SENSORS).body.sensors.entities
    encoded = encoder([torch.zeros(5, 4, 3)], torch.from_numpy(OWN))
    encoded.sum().backward()
    assert not encoded.any()
    assert all(parameter.grad.isfinite().all() for parameter in encoder.parameters())


def test_a_goal_of_variable_length_is_refused_only_with_the_hypernetwork():
    sensors = [sensor(4, 3, name="targets", goal=True)]
    with pytest.raises(InputError, match=r"'targets'.*goal_conditioning_type"):
        make_actor(sensors)
    assert make_actor(sensors, goal_conditioning_type="none").body.hyper is None
