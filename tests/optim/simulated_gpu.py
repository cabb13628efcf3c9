"""A CUDA device for machines without one. It computes on the CPU, and raises where a real one would.

`_Placement` sees Python's calls, and answers for `device`, `to` and `numpy`. `_Kernels` sees every operator below
them, those of backward passes too, and judges it. A graph replays the captured operators on the captured memory, so
whatever a capture freezes stays frozen. It knows nothing of cuDNN, of timing or of running out of memory.
"""

import threading
from contextlib import contextmanager
from types import SimpleNamespace
from weakref import WeakSet

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from drillyard.optim.recording import substitute
from drillyard.run.hardware import Learner

GPU, HOST = torch.device("cuda", 0), torch.device("cpu")
_COPIES = {"copy_", "_foreach_copy_"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}  # Their indices may be on the host.
_WITH_DROPOUT = {"lstm", "gru"}  # Tagged as random for it, though it is off.
_UPLOADS = {torch.tensor, torch.as_tensor}


class Stream:
    def __init__(self, device=None):
        self.waited_for = []

    def wait_stream(self, other):
        self.waited_for.append(other)


class SimulatedGpu(threading.local):
    """Threads share `storages` and `graphs`. Each has its own stream and capture, as on CUDA."""

    def __init__(self, storages, graphs):
        self.storages, self.graphs = storages, graphs
        self.stream, self.capture = Stream(), None
        self.allocates = False  # Whether an operator that reads no tensor puts its result here.

    def holds(self, tensor):
        return tensor.untyped_storage() in self.storages

    def moved(self, tensor, device):
        if self.holds(tensor) == (device.type == "cuda"):
            return tensor
        self.synchronize("a transfer")
        copy = tensor.clone()
        (self.storages.add if device.type == "cuda" else self.storages.discard)(copy.untyped_storage())
        return copy

    def synchronize(self, cause):
        if self.capture:
            self.capture.is_invalid = True
            raise RuntimeError(f"{cause} is not permitted during a capture")

    @contextmanager
    def in_this_thread(self):
        with _Placement(self), _Kernels(self):
            yield

    @contextmanager
    def on_stream(self, stream):
        before, self.stream = self.stream, stream
        try:
            yield
        finally:
            self.stream = before

    @contextmanager
    def capturing(self, graph, stream, capture_error_mode):
        """Like `torch.cuda.graph`, it stays on its stream when the capture turns out invalid."""
        before, self.stream, self.capture = self.stream, stream, graph.state
        try:
            yield
        finally:
            self.capture = None
            if graph.state.is_invalid:
                raise RuntimeError("the capture was invalidated")
            self.stream = before


class _Graph:
    def __init__(self, gpu):
        self._gpu, self._calls = gpu, []
        self.state = SimpleNamespace(calls=self._calls, is_invalid=False, replays=0)
        gpu.graphs.append(self.state)

    def replay(self):
        self.state.replays += 1
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            for operator, args, kwargs, results in self._calls:
                # An LSTM that was captured without gradients gives a workspace now, which nothing reads.
                for result, anew in zip(results, _tensors(operator(*args, **kwargs)), strict=False):
                    if result is not None:
                        result.copy_(anew)

    def __del__(self):
        if self._gpu.capture:
            self._gpu.capture.is_invalid = True


def _tensors(*values):
    found = []
    substitute(values, Tensor, found.append)
    return found


class _Placement(TorchFunctionMode):
    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        gpu, kwargs = self._gpu, kwargs or {}
        if function == Tensor.device.__get__:
            return GPU if gpu.holds(args[0]) else HOST
        if function is Tensor.to:
            device, dtype, *_ = torch._C._nn._parse_to(*args[1:], **kwargs)
            if len(args) > 1 and isinstance(args[1], Tensor) and gpu.holds(args[1]):
                device = GPU
            converted = args[0].to(dtype or args[0].dtype)
            return gpu.moved(converted, device) if device else converted
        if function is Tensor.cpu:
            return gpu.moved(args[0], HOST)
        if function in (Tensor.numpy, Tensor.__array__) and gpu.holds(args[0]):
            if not kwargs.get("force"):
                raise TypeError("a tensor on the GPU cannot become an array")
            return gpu.moved(args[0].detach(), HOST).numpy()
        if function is Tensor.tolist:
            return gpu.moved(args[0], HOST).tolist()
        if device := kwargs.get("device"):
            device, kwargs = torch.device(device), kwargs | {"device": HOST}
            if function in _UPLOADS:
                return gpu.moved(function(*args, **kwargs), device)
        gpu.allocates = device.type == "cuda" if device else any(map(gpu.holds, _tensors(args, kwargs)))
        try:
            result = function(*args, **kwargs)
            is_copy = function in (Tensor.__deepcopy__, Tensor.new_tensor)  # These bypass the operators.
            return gpu.moved(result, GPU) if is_copy and gpu.allocates else result
        finally:
            gpu.allocates = False


class _Kernels(TorchDispatchMode):
    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # Skipping it would first import it, which takes seconds.

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        gpu, kwargs, name = self._gpu, kwargs or {}, operator.overloadpacket.__name__
        with torch._C.DisableTorchFunction():
            inputs = _tensors(args, kwargs)
            if name == "set_" or not (any(map(gpu.holds, inputs)) if inputs else gpu.allocates):
                return operator(*args, **kwargs)
            self._judge(operator, name, args, inputs)
            frozen = gpu.capture and substitute((args, kwargs), Tensor, Tensor.detach)
            made = operator(*args, **kwargs)
            read = {each.untyped_storage() for each in inputs}
            fresh = [None if each.untyped_storage() in read else each.detach() for each in _tensors(made)]
            gpu.storages.update(each.untyped_storage() for each in fresh if each is not None)
            if frozen and torch.Tag.inplace_view not in operator.tags:
                gpu.capture.calls.append((operator, *frozen, fresh))
            return made

    def _judge(self, operator, name, args, inputs):
        gpu = self._gpu
        if torch.Tag.nondeterministic_seeded in operator.tags and name not in _WITH_DROPOUT:
            # No checkpoint holds the device's generator, and a failed capture leaves it unusable.
            raise RuntimeError(f"{name} draws random numbers on the GPU")
        strangers = [each for each in inputs if not gpu.holds(each)]
        if name in _INDEXING:
            indices = _tensors(args[1])
            if any(not gpu.holds(each) or each.dtype == torch.bool for each in indices):
                gpu.synchronize("a mask, or an index on the host,")
            strangers = [each for each in strangers if not any(each is index for index in indices)]
        elif {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags):
            gpu.synchronize(name)
        if strangers and name in _COPIES:
            gpu.synchronize("a transfer")
        elif any(
            each.dim() or name == "_fused_adam_" or (name.endswith("_") and each is args[0]) for each in strangers
        ):
            raise RuntimeError(f"{name} got tensors on both the GPU and the CPU")


@contextmanager
def simulated_gpu(monkeypatch):
    """Until it ends, "cuda" names the simulated device, also in the learner's thread."""
    gpu, start = SimulatedGpu(WeakSet(), []), Learner.start
    stand_ins = {
        "is_available": lambda: True,
        "mem_get_info": lambda device: (10**10, 10**10),
        "Stream": Stream,
        "current_stream": lambda device: gpu.stream,
        "stream": gpu.on_stream,
        "CUDAGraph": lambda: _Graph(gpu),
        "graph": gpu.capturing,
    }
    with monkeypatch.context() as patch, gpu.in_this_thread():
        for name, stand_in in stand_ins.items():
            patch.setattr(torch.cuda, name, stand_in)
        patch.setattr(Learner, "start", lambda self, work, threads: start(self, gpu.in_this_thread()(work), threads))
        yield gpu
