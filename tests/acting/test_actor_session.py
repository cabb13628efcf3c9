import numpy as np
import pytest
import torch

from drillyard.acting import actor_backend
from drillyard.acting.actor_backend import ActorBackend
from drillyard.envs.scenes import make_scene
from tests.helpers import make_optimizer

CASES = {
    "match": {"normalize": True, "layer_norm": True},
    "spot": {},
    "crowd": {},
    "obey": {},
    "remember": {"memory": {"memory_size": 8}},
    "bits": {"memory": {"memory_size": 8, "type": "gru"}},
}


@pytest.mark.parametrize("name", CASES)
def test_one_session_acts_with_each_new_set_of_weights(name, monkeypatch):
    opened, open_session = [], actor_backend.open_session
    monkeypatch.setattr(actor_backend, "open_session", lambda *given: opened.append(1) or open_session(*given))
    scene = make_scene(name, 0, {})
    (spec,), (steps,) = scene.specs.values(), scene.reset().values()
    network = {"hidden_units": 8, **CASES[name]}
    backend = ActorBackend(make_optimizer(spec, network_settings=network).actor)
    memory = np.ones((len(steps), 8), np.float32) if backend.memory_size else None
    for seed in (1, 2, 3):
        source = make_optimizer(spec, seed, network_settings=network).actor
        source.preprocessor.update([each * seed for each in steps.observations])
        with torch.no_grad():
            for parameter in source.parameters():
                parameter += 0.1 * torch.randn_like(parameter)
        backend.copy_from(source)
        state = None if memory is None else torch.from_numpy(memory)
        expected = source.raw_outputs(list(map(torch.from_numpy, steps.observations)), state)
        outputs = {
            key: torch.from_numpy(each) for key, each in backend._raw_outputs(steps.observations, memory).items()
        }
        torch.testing.assert_close(outputs, expected, atol=1e-4, rtol=1e-4)
    assert len(opened) == 1
