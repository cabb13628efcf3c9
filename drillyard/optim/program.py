"""Replays a recording on the CPU.

An eager step of a small network is nearly all dispatch. ONNX Runtime runs hundreds of small operators in one call,
without the interpreter's lock or a compiler. What it lacks stays with torch: convolutions and the fused LSTM, for
their backward passes. So a program is a list of stages that take turns, and exchange values through fixed buffers.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from drillyard.optim import kernels
from drillyard.optim.onnx_rules import StepGraph, has_rule
from drillyard.optim.recording import Operation, Origin, Value, record, substitute
from drillyard.system.onnx_graph import open_session, shared_value


class Program:
    """`run` computes `outputs` anew, from the present values of the function's tensors."""

    def __init__(self, function: Callable[[], Sequence[Tensor]]) -> None:
        calls, results, expected = record(function)
        self._buffers: dict[Value, Tensor] = {}
        groups = _stages(calls)
        read_by = [{value for call in group for value in call.reads} for group in groups]
        self._stages: list[Callable[[], None]] = []
        for index, group in enumerate(groups):
            wanted = set(results).union(*read_by[index + 1 :])
            made = [value for call in group for value in call.results if value and value in wanted]
            if group:
                self._stages.append((self._torch_stage if index % 2 else self._onnx_stage)(group, made))
        self.outputs = [self._buffer(value) for value in results]
        self.run()
        _check(expected, self.outputs)

    def run(self) -> None:
        for stage in self._stages:
            stage()

    def _buffer(self, value: Value) -> Tensor:
        if value not in self._buffers:
            tensor = value.tensor.detach()
            self._buffers[value] = tensor.new_empty(tensor.shape) if value.origin is Origin.COMPUTED else tensor
        return self._buffers[value]

    def _onnx_stage(self, calls: list[Operation], made: list[Value]) -> Callable[[], None]:
        graph = StepGraph()
        for call in calls:
            graph.add(call)
        outputs = {graph.expose(value): value for value in made}
        session = open_session(graph.serialized(), threads=torch.get_num_threads())
        binding = session.io_binding()
        for bind, values in ((binding.bind_ortvalue_input, graph.inputs), (binding.bind_ortvalue_output, outputs)):
            for name, value in values.items():
                bind(name, shared_value(self._buffer(value).numpy()))
        return partial(session.run_with_iobinding, binding)

    def _torch_stage(self, calls: list[Operation], made: list[Value]) -> Callable[[], None]:
        own = {value for call in calls for value in call.results}
        given = {value: self._buffer(value) for call in calls for value in call.reads if value not in own}
        buffers = [self._buffer(value) for value in made]

        def run() -> None:
            tensors: dict[Any, Tensor] = dict(given)
            for call in calls:
                args, kwargs = substitute((call.args, call.kwargs), Value, tensors.__getitem__)
                result = call.operator(*args, **kwargs)
                tensors.update(zip(call.results, [result] if isinstance(result, Tensor) else result, strict=True))
            kernels.copy_all(buffers, [tensors[value] for value in made])

        return run


def _stages(calls: list[Operation]) -> list[list[Operation]]:
    """Even ones are for ONNX Runtime, and odd ones for torch. Each call joins the first that can have its arguments."""
    stage_of: dict[Value | None, int] = defaultdict(int)
    stages: list[list[Operation]] = []
    for call in calls:
        stage = max(stage_of[value] for value in call.reads)
        stage += (stage + (not has_rule(call.name, torch.get_num_threads()))) % 2
        stages += [[] for _ in range(stage + 1 - len(stages))]
        stages[stage].append(call)
        stage_of.update(dict.fromkeys(call.results, stage))
    return stages


def _check(expected: Sequence[Tensor], computed: Sequence[Tensor]) -> None:
    """Finds a wrong graph before it changes any weight.

    It goes by norms, since rounding can switch one ReLU in one row, which moves a few entries by some percent.
    """
    for first, second in zip(expected, computed, strict=True):
        if (first - second).float().norm() > 2e-2 * first.float().norm() + 1e-5 * first.numel() ** 0.5:
            raise ValueError("its results differ from those of the eager step")
