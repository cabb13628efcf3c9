import json

import numpy as np
import pytest
import torch

from drillyard.export.model import build_model
from drillyard.specs import ActionSpec, BehaviorSpec
from tests.export.contract import assert_unity_loads
from tests.export.models import Model, assert_equals_actor
from tests.export.own_encoders import choice
from tests.networks.actors import decide, make_actor, sensor

VECTOR, GOAL = sensor(5), sensor(2, goal=True)
LSTM, GRU = ({"memory_size": 6, "type": cell} for cell in ("lstm", "gru"))
NETWORKS = {
    "continuous": ([VECTOR], {"actions": ActionSpec(1)}),
    "one branch": ([VECTOR], {"actions": ActionSpec(0, (4,))}),
    "equal branches": ([VECTOR], {"actions": ActionSpec(0, (3, 3))}),
    "branch of one": ([VECTOR], {"actions": ActionSpec(1, (1, 2))}),
    "normalized vectors": ([VECTOR, sensor(1), sensor(7)], {"normalize": True}),
    "narrow clip": ([VECTOR], {"normalize": True, "normalize_clip": 1}),
    "empty sensor": ([sensor(0), VECTOR], {"normalize": True}),
    "simple": ([sensor(3, 20, 28), VECTOR], {}),
    "nature_cnn": ([sensor(1, 44, 36)], {"vis_encode_type": "nature_cnn"}),
    "resnet": ([VECTOR, sensor(3, 16, 23)], {"vis_encode_type": "resnet"}),
    "small": ([sensor(4, 10, 10), sensor(2, 1, 3), sensor(3, 20, 15)], {"vis_encode_type": "small"}),
    "shrunk": ([sensor(3, 31, 50), VECTOR, sensor(1, 6, 6)], {"vis_encode_type": "small", "image_side": 12}),
    "pooled entities alone": ([sensor(4, 3)], {"entity_encoder": "pooled"}),
    "pooled sets": ([sensor(4, 3), VECTOR, sensor(2, 6)], {"entity_encoder": "pooled", "normalize": True}),
    "match3": ([sensor(4, 5, 7), sensor(1, 6, 5)], {"vis_encode_type": "match3"}),
    "fully_connected": ([sensor(2, 3, 4)], {"vis_encode_type": "fully_connected"}),
    "entities alone": ([sensor(4, 3)], {}),
    "one entity": ([sensor(1, 3), VECTOR], {}),
    "two sets": ([sensor(4, 3), VECTOR, sensor(2, 6)], {"normalize": True}),
    "hyper": ([VECTOR, GOAL], {}),
    "hyper as the only layer": ([GOAL, VECTOR, sensor(3, goal=True)], {"num_layers": 1}),
    "hyper from an image": ([VECTOR, sensor(1, 20, 20, goal=True)], {}),
    "goal without hyper": ([VECTOR, GOAL], {"goal_conditioning_type": "none"}),
    "lstm": ([VECTOR], {"memory": LSTM}),
    "traces": ([VECTOR, sensor(1, 20, 20), GOAL], {"traces": [0.5, 0.9], "normalize": True, "entries": {"5": [1, 2]}}),
    "traced image": ([sensor(1, 30, 27)], {"traces": [0.5], "trace_images": True, "image_side": 10}),
    "gru": ([VECTOR], {"memory": GRU}),
    **{name: ([VECTOR, GOAL], {"activation": name}) for name in ("relu", "leaky_relu", "elu", "tanh")},
    "layer norm": ([VECTOR, GOAL], {"layer_norm": True}),
    "widths": ([VECTOR, GOAL], {"hidden_units": [9, 4, 7], "weight_init": "orthogonal", "memory": GRU}),
    "own layers": ([sensor(3, 8, 9), VECTOR], {"encoders": [choice("Pooled", channels=6)]}),
    "own forward": ([VECTOR, GOAL], {"encoders": [choice("Gated", "0", "1")], "normalize": True}),
    "own entities": ([sensor(4, 3), VECTOR], {"encoders": [choice("Flat", "4x3")]}),
    "greedy": ([VECTOR], {"kind": "greedy", "memory": GRU}),
    "hidden entries": ([VECTOR, sensor(1, 20, 20)], {"normalize": True, "entries": {"5": [0, 3], "1": []}}),
    "everything": ([sensor(4, 3), sensor(3, 20, 24), GOAL, VECTOR], {"normalize": True, "memory": LSTM}),
}
CASES = [
    (name, runtime)
    for name, (sensors, _) in NETWORKS.items()
    for runtime in ("sentis", "barracuda")
    if runtime == "sentis" or any(spec.is_entities for spec in sensors)
]


@pytest.mark.parametrize(("name", "runtime"), CASES)
def test_the_model_meets_unitys_contract_and_equals_the_network(name, runtime):
    sensors, network = NETWORKS[name]
    actor = make_actor(sensors, **network)
    model = build_model(actor, "Agent", runtime)
    traced = {"traces": 2 * 7, "traced image": 2 * 4 * 4}
    assert_unity_loads(model, actor.spec, traced.get(name, network.get("memory", {}).get("memory_size", 0)))
    for batch in (1, 2, 13):
        assert_equals_actor(Model(model), actor, batch, runtime)


def test_the_two_runtimes_read_entities_differently():
    actor = make_actor([sensor(4, 3)])
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_equals_actor(Model(build_model(actor, "Agent", "barracuda")), actor, 8, "sentis")


def test_the_model_normalizes_values_near_1800_as_the_network_does():
    actor = make_actor([sensor(2)], ActionSpec(2), normalize=True)
    readings = np.random.default_rng(0).normal((1800, 0), (0.5, 500), (5000, 2)).astype(np.float32)
    moments = actor.preprocessor.normalizers["0"].moments
    moments.count[:] = moments.squares[:] = 0
    actor.preprocessor.update([readings])
    continuous = decide(actor, [readings])[0].continuous
    exported = Model(build_model(actor, "Agent", "sentis"))(obs_0=readings)["deterministic_continuous_actions"]
    np.testing.assert_allclose(exported, continuous.action_at(torch.zeros(2)).detach(), rtol=0, atol=1e-5)


def test_the_model_records_its_behavior_and_the_order_of_its_actions():
    actor = make_actor([VECTOR], ActionSpec(1, (2,), (0.0,), (4.0,), (-1,), ("throttle", "gear")))
    properties = {entry.key: entry.value for entry in build_model(actor, "Vélo", "sentis").metadata_props}
    description = json.loads(properties["drillyard"])
    assert description["behavior"] == "Vélo"
    assert BehaviorSpec.from_dict(description["spec"]) == actor.spec
