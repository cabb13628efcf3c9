"""Replays a function's kernels on a GPU, with one launch."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


class CudaGraph:
    """The counterpart of `Program`."""

    def __init__(self, function: Callable[[], Sequence[Tensor]], device: torch.device) -> None:
        self._graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(device)
        stream.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.stream(stream):
            for _ in range(3):  # Libraries set themselves up on first use, which cannot be captured.
                function()
        torch.cuda.current_stream(device).wait_stream(stream)
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self.outputs = [result.detach().contiguous() for result in function()]

    def run(self) -> None:
        self._graph.replay()
