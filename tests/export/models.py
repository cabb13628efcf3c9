"""Runs ONNX models, and holds them to the torch networks and to each other."""

from pathlib import Path

import numpy as np

from drillyard.system.onnx_graph import open_session
from tests.networks.actors import decide, observe


class Model:
    def __init__(self, source):
        self.session = open_session(source.read_bytes() if isinstance(source, Path) else source.SerializeToString())
        self.shapes = {tensor.name: tuple(tensor.shape[1:]) for tensor in self.session.get_inputs()}

    def __call__(self, **inputs):
        outputs = self.session.run(None, {name: np.asarray(inputs[name], np.float32) for name in self.shapes})
        return {tensor.name: values for tensor, values in zip(self.session.get_outputs(), outputs, strict=True)}

    def random_inputs(self, batch, seed=0):
        rng = np.random.default_rng(seed)
        inputs = {name: rng.uniform(-1, 1, (batch, *shape)) for name, shape in self.shapes.items()}
        return inputs | ({"action_masks": inputs["action_masks"] > -0.6} if "action_masks" in inputs else {})


def as_unity_fills(observations, runtime="sentis"):
    inputs = {}
    for index, values in enumerate(observations):
        if values.ndim == 3 and runtime == "barracuda":  # The numbers that give the entities once two axes are swapped.
            batch, most, features = values.shape
            values = values.reshape(batch, features, most).transpose(0, 2, 1)
        inputs[f"obs_{index}"] = values / 255 if values.dtype == np.uint8 else values
    return inputs


def assert_equals_actor(model, actor, batch, runtime="sentis"):
    """Over several steps, in which each of the two is fed its own memory."""
    rng, size = np.random.default_rng(batch), actor.memory_size
    memory, state = np.zeros((batch, size), np.float32) if size else None, np.zeros((batch, 1, size))
    for _ in range(4):
        observations = observe(actor.spec.observations, batch, rng)
        allowed = rng.random((batch, sum(actor.spec.actions.branches))) < 0.8
        (continuous, discrete), memory = decide(actor, observations, allowed, memory)
        outputs = model(**as_unity_fills(observations, runtime), action_masks=allowed, recurrent_in=state)
        if continuous is not None:
            expected = continuous.action_at(0 * continuous.mean).detach()
            assert expected.abs().min() < 1, "Clipped actions would be equal whatever the network does."
            np.testing.assert_allclose(outputs["deterministic_continuous_actions"], expected, rtol=0, atol=1e-5)
        if discrete is not None:
            np.testing.assert_array_equal(outputs["deterministic_discrete_actions"], discrete.log_probs.argmax(2))
        if size:
            state = outputs["recurrent_out"]
            np.testing.assert_allclose(state[:, 0], memory, rtol=0, atol=1e-5)
