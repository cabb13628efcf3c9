"""One step of Adam on a module's loss, whose gradients are computed eagerly or by replaying a recording."""

import gc
import logging
from collections import Counter
from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor, nn

from drillyard.experience.batch import Tensors
from drillyard.optim import kernels
from drillyard.optim.adam import Adam, Gradients
from drillyard.optim.program import Program

log = logging.getLogger(__name__)

_STEPS_TO_REPAY = 40  # Recording takes about as long as this many eager steps on a small batch.
_ENTRIES_OF_A_SMALL_BATCH = 25_000
_MOST_RECORDINGS = 6


class GradientStep:
    """`module(tensors)` returns the loss and a dictionary of tensors to hand back, and has no other effect.

    That is the one definition, which the fast ways record. Each set of input shapes needs a recording of its own.
    When one is made depends on counts and not on the clock, since it rounds differently and a seed must repeat.
    """

    def __init__(self, module: nn.Module, adam: Adam, mode: str) -> None:
        """`mode` is "auto", "always" or "never"."""
        self.module = module
        self.adam = adam
        self.is_compiled = mode != "never"
        self._eager_steps = _STEPS_TO_REPAY if mode == "auto" else 0
        self._recordings: dict[Hashable, _Recording] = {}  # The one that was used last is last.
        self._sightings: Counter[Hashable] = Counter()

    def __call__(self, tensors: Tensors, rate: float) -> dict[str, Tensor]:
        if recording := self._recording_for(tensors) if self.is_compiled else None:
            gradients, outputs = recording.run(tensors)
            self.adam.apply_gradients(gradients, rate)
            return outputs
        loss, outputs = self.module.forward(tensors)
        self.adam.step(loss, rate)
        return {name: value.detach() for name, value in outputs.items()}

    def forget_recordings(self) -> None:
        """For when the module's loss has changed."""
        self._recordings.clear()

    def _recording_for(self, tensors: Tensors) -> "_Recording | None":
        shapes = (*tensors, *(tensor.shape for tensor in tensors.values()))
        recording = self._recordings.pop(shapes, None)
        if recording is None or recording.is_stale:
            self._sightings[shapes] += 1 + sum(map(torch.numel, tensors.values())) // _ENTRIES_OF_A_SMALL_BATCH
            if self._sightings[shapes] <= self._eager_steps:
                return None
            del self._sightings[shapes], recording  # Frees a stale one's memory first.
            try:
                recording = _Recording(self.module, self.adam, tensors)
            except Exception as error:  # Runtimes and drivers fail in countless ways, and none should end a run.
                log.warning(f"Updates run eagerly, because they could not be made faster: {str(error).strip()[:200]}")
                self.is_compiled = False
                return None
            if len(self._recordings) >= _MOST_RECORDINGS:
                del self._recordings[next(iter(self._recordings))]
                self._eager_steps = _STEPS_TO_REPAY  # Too many shapes, so even "always" records only common ones.
        self._recordings[shapes] = recording
        return recording


class _Recording:
    """Of the loss and its gradients, for one set of input shapes."""

    def __init__(self, module: nn.Module, adam: Adam, examples: Tensors) -> None:
        inputs = Tensors({name: each.clone(memory_format=torch.contiguous_format) for name, each in examples.items()})
        self._inputs = list(inputs.values())
        self._names: list[str] = []

        def differentiate() -> list[Tensor]:
            loss, outputs = module.forward(inputs)
            self._names, self._gradients = list(outputs), adam.gradients(loss)
            return [*outputs.values(), *self._gradients.tensors]

        self._state = [*module.parameters(), *module.buffers()]
        self._made_for = self._circumstances()
        device = self._inputs[0].device
        self._replay = CudaGraph(differentiate, device) if device.type == "cuda" else Program(differentiate)
        self._outputs = self._replay.outputs[: len(self._names)]
        self._gradients = self._gradients._replace(tensors=self._replay.outputs[len(self._names) :])

    @property
    def is_stale(self) -> bool:
        return self._circumstances() != self._made_for

    def run(self, tensors: Tensors) -> tuple[Gradients, dict[str, Tensor]]:
        """The gradients, which the next run overwrites, and the module's outputs."""
        kernels.copy_all(self._inputs, list(tensors.values()))
        self._replay.run()
        return self._gradients, {name: each.clone() for name, each in zip(self._names, self._outputs, strict=True)}

    def _circumstances(self) -> list[int]:
        """What a recording depends on. A weight's address changes when behaviors begin to share a body."""
        return [torch.get_num_threads(), *map(Tensor.data_ptr, self._state)]


class CudaGraph:
    """Replays a function's kernels on a GPU with one launch, as `Program` does on the CPU."""

    def __init__(self, function: Callable[[], Sequence[Tensor]], device: torch.device) -> None:
        self._graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(device)
        stream.wait_stream(torch.cuda.current_stream(device))
        was_collecting = gc.isenabled()
        gc.disable()  # A collection may free an earlier graph, and that invalidates a capture.
        try:
            with torch.cuda.stream(stream):  # A failed capture does not switch back from its stream, but this does.
                for _ in range(3):  # Libraries set themselves up on first use, which cannot be captured.
                    function()
                with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
                    self.outputs = [result.detach().contiguous() for result in function()]
        finally:
            if was_collecting:
                gc.enable()
            torch.cuda.current_stream(device).wait_stream(stream)

    def run(self) -> None:
        self._graph.replay()
