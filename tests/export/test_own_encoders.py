import pytest
import torch

from drillyard import InputError
from tests.export.models import Model, assert_equals_actor
from tests.export.own_encoders import choice
from tests.run.tiny import Probe, saved, settings, train


def test_an_own_encoder_is_trained_resumed_and_exported(tmp_path):
    run, network = tmp_path / "run", {"encoders": [choice("Gated", "lamps")]}
    train(run, behavior=settings(network))
    before = saved(run).build_actor().body.sensors.encoders["1"].gate.weight
    result = train(run, behavior=settings(network, max_steps=256), resume=True)
    actor = saved(run).build_actor()
    assert 0 < torch.dist(actor.body.sensors.encoders["1"].gate.weight, before) < 0.1
    assert_equals_actor(Model(result.models["Match"]), actor, 5)


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (choice("Unexportable", "0"), "GELU cannot be exported.*to_onnx"),
        (choice("ExportsSomethingElse", "0"), "other numbers when exported"),
        (choice("ExportsAnUnknownOperator", "0"), "ExportsAnUnknownOperator.*cannot be exported"),
        (choice("Misshapen", "0"), r"must map \[batch"),
        (choice("MixesAgents", "0"), r"must map \[batch"),
        (choice("Gated", "0", depth=2), "unexpected keyword argument 'depth'"),
        (choice("Gated", "observaton"), "Did you mean 'observation'"),
        (choice("Gated"), "no image for the encoder"),
        (choice("Gatd", "0"), "Did you mean 'Gated'"),
        ({"type": "torch.nn:Linear", "sensors": ["0"]}, "must be a subclass of Encoder"),
    ],
)
def test_a_faulty_encoder_is_refused_before_the_first_step(tmp_path, encoder, message):
    env = Probe()
    with pytest.raises(InputError, match=message):
        train(tmp_path / "run", env, settings({"encoders": [encoder]}))
    assert not env.actions
    assert not any(tmp_path.iterdir())
