"""An actor in ONNX Runtime, which runs a small network in a third of torch's time."""

from collections.abc import Sequence

import numpy as np
import torch

from drillyard.acting.onnx_backend import onnx_inputs
from drillyard.experience.chunk import Columns
from drillyard.export.model import acting_graph
from drillyard.networks.actor import Actor
from drillyard.system.onnx_graph import open_session, shared_value


class ActorSession:
    """It reads the actor's own memory, so new weights need no new session.

    A few layers write rearranged copies of their weights into a graph, as an LSTM does. `refresh` renews those.
    """

    def __init__(self, actor: Actor) -> None:
        self._actor = actor
        self._state = [*actor.parameters(), *actor.buffers()]
        self._addresses = [tensor.data_ptr() for tensor in self._state]
        graph = acting_graph(actor)
        tensors = {name: tensor.contiguous() for name, tensor in graph.tensors.items() if tensor.numel()}
        self._copies = {name: each for name, each in tensors.items() if each.data_ptr() not in self._addresses}
        self._weights = {name: shared_value(tensor.numpy()) for name, tensor in tensors.items()}
        self._session = open_session(graph.to_model("acting").SerializeToString(), self._weights)
        self._names = [output.name for output in self._session.get_outputs()]

    @property
    def is_stale(self) -> bool:
        """Whether a weight has been given other memory, as when behaviors begin to share a body."""
        return [tensor.data_ptr() for tensor in self._state] != self._addresses

    @torch.no_grad()
    def refresh(self) -> None:
        if self._copies:
            tensors = acting_graph(self._actor).tensors
            for name, copy in self._copies.items():
                copy.copy_(tensors[name])

    def run(self, observations: Sequence[np.ndarray], memory: np.ndarray | None) -> Columns:
        """What `Actor.raw_outputs` gives."""
        return dict(zip(self._names, self._session.run(self._names, onnx_inputs(observations, memory)), strict=True))
