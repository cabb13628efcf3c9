"""A torch actor as a policy's backend."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np
import torch

from drillyard.acting.onnx_backend import onnx_inputs
from drillyard.acting.policy import Backend
from drillyard.checkpoints.checkpoint import Checkpoint
from drillyard.experience.chunk import Columns, observation_column
from drillyard.export.model import acting_graph
from drillyard.networks.actor import Actor
from drillyard.networks.distributions import CLIPPED_RANGE, HALF_LOG_TWO_PI, LOG_STD_RANGE
from drillyard.networks.heads import GaussianHead
from drillyard.networks.normalizer import Normalizer
from drillyard.optim import kernels
from drillyard.system.onnx_graph import open_session, shared_value


class ActorBackend(Backend):
    """Whoever changes the actor's weights or normalizers in place calls `refresh` before the next `run`."""

    def __init__(self, actor: Actor, behavior: str = "", checkpoint: Checkpoint | None = None) -> None:
        self.actor, self.checkpoint = actor, checkpoint
        self.behavior = behavior
        self.spec = actor.spec
        self.memory_size, self.is_greedy = actor.memory_size, actor.kind == "greedy"
        self.memory_column = observation_column(len(actor.sensors) - 1) if actor.traces else "memory"
        self.limiter = actor.limiter
        self._device = next(actor.parameters()).device
        self._session: ActorSession | None = None
        self.refresh()

    def __reduce__(self) -> tuple[Any, ...]:
        """A session cannot be sent to a worker, so it opens its own."""
        return ActorBackend, (self.actor, self.behavior)

    def weights(self) -> dict[str, torch.Tensor]:
        """A copy on the CPU. The normalizers' statistics are among them."""
        return {name: tensor.detach().cpu().clone() for name, tensor in self.actor.state_dict().items()}

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        self.actor.load_state_dict({name: torch.as_tensor(values) for name, values in weights.items()})
        self.refresh()

    @torch.no_grad()
    def copy_from(self, source: Actor) -> None:
        """`set_weights` for an actor in this process, at a tenth of the cost."""
        kernels.copy_all([*self.actor.parameters(), *self.actor.buffers()], [*source.parameters(), *source.buffers()])
        for own, other in zip(
            *(actor.preprocessor.normalizers.values() for actor in (self.actor, source)), strict=True
        ):
            own.moments = copy(other.moments)
        self.refresh()

    def refresh(self) -> None:
        if self._session and self._session.is_stale:
            self._session = None
        elif self._session:
            self._session.refresh()
        head = self.actor.continuous
        self._log_std = head.log_std.numpy(force=True).copy() if isinstance(head, GaussianHead) else None

    def moments(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        normalizers = self.actor.preprocessor.normalizers.items()
        sensed = (
            (int(i), n) for i, n in normalizers if isinstance(n, Normalizer) and int(i) < len(self.spec.observations)
        )
        return {index: (each.moments.mean, each.moments.std) for index, each in sensed}

    def run(
        self, observations: Sequence[np.ndarray], masks: np.ndarray | None, memory: np.ndarray | None, noise: Any
    ) -> Columns:
        """The continuous heads of networks/distributions.py, in numpy for speed."""
        outputs = self._raw_outputs(observations, memory)
        if (mean := outputs.pop("mean", None)) is None:
            return outputs
        if self.is_greedy:
            outputs["continuous"] = np.tanh(mean)
        elif self._log_std is None:
            outputs["continuous"] = np.tanh(mean + np.exp(outputs.pop("log_std").clip(*LOG_STD_RANGE)) * noise)
        else:
            outputs["raw_actions"] = mean + np.exp(self._log_std) * noise
            outputs["continuous"] = np.minimum(np.maximum(outputs["raw_actions"] / CLIPPED_RANGE, -1), 1)
            outputs["log_probs"] = (-HALF_LOG_TWO_PI - self._log_std) - 0.5 * noise * noise
        return outputs

    def _raw_outputs(self, observations: Sequence[np.ndarray], memory: np.ndarray | None) -> Columns:
        if self._device.type == "cpu":
            self._session = self._session or ActorSession(self.actor)
            return self._session.run(observations, memory)
        with torch.inference_mode():
            tensors = [torch.as_tensor(values, device=self._device) for values in observations]
            state = None if memory is None else torch.as_tensor(memory, device=self._device)
            return {name: values.numpy(force=True) for name, values in self.actor.raw_outputs(tensors, state).items()}


class ActorSession:
    """An actor in ONNX Runtime, which runs a small network in a third of torch's time.

    It reads the actor's own memory, so new weights need no new session. A few layers write rearranged copies of their
    weights into a graph, as an LSTM does. `refresh` renews those.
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
            for name, own in self._copies.items():
                own.copy_(tensors[name])

    def run(self, observations: Sequence[np.ndarray], memory: np.ndarray | None) -> Columns:
        """What `Actor.raw_outputs` gives."""
        return dict(zip(self._names, self._session.run(self._names, onnx_inputs(observations, memory)), strict=True))
