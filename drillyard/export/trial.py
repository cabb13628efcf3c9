"""Exports before training, so that a model that cannot be exported is found out before the night and not after."""

import numpy as np
import torch

from drillyard.errors import InputError
from drillyard.export.format import open_session
from drillyard.export.graph import Graph
from drillyard.export.model import build_model
from drillyard.networks.actor import Actor
from drillyard.specs import Runtime

_TOLERANCE = 1e-3  # Finds a wrong graph. Rounding differences are far smaller.


def try_export(actor: Actor, behavior: str, runtime: Runtime) -> None:
    """Checks each encoder's graph against its torch form, since users write both, then runs the whole model."""
    rng = np.random.default_rng(0)
    for index, encoder in actor.body.sensors.encoders.items():
        sensor = actor.spec.observations[int(index)]
        sample = rng.random((3, *sensor.shape), np.float32)
        with torch.no_grad():
            expected = encoder(torch.from_numpy(sample).to(next(actor.parameters()).device)).cpu().numpy()
        name = f"The encoder {type(encoder).__name__} of sensor '{sensor.name}'"
        try:
            graph = Graph()
            graph.output(
                "features", graph.module(encoder, graph.input("x", sensor.shape)), ["batch", expected.shape[1]]
            )
            (exported,) = open_session(graph.to_model("trial").SerializeToString()).run(None, {"x": sample})
        except Exception as error:
            raise InputError(f"{name} cannot be exported: {error}") from error
        if exported.shape != expected.shape or not np.allclose(exported, expected, _TOLERANCE, _TOLERANCE):
            raise InputError(f"{name} gives other numbers when exported. Make its to_onnx do what its forward does.")
    session = open_session(build_model(actor, behavior, runtime).SerializeToString())
    session.run(None, {tensor.name: np.zeros((1, *tensor.shape[1:]), np.float32) for tensor in session.get_inputs()})
