"""A graph of opset 9, from operators that every Unity runtime imports.

torch's own exporter cannot write that opset. The writers of torch's standard layers are here too.
"""

from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from drillyard.errors import InputError
from drillyard.system.onnx_graph import FLOAT, GraphBuilder

OPSET = 9
Operand = str | float | np.ndarray | Tensor
ACTIVATIONS = {"swish": nn.SiLU(), "relu": nn.ReLU(), "leaky_relu": nn.LeakyReLU(), "elu": nn.ELU(), "tanh": nn.Tanh()}


class Graph(GraphBuilder):
    def __init__(self) -> None:
        super().__init__(OPSET)
        self.tensors: dict[str, Tensor] = {}  # By name, the constants that were given as tensors.
        self._weights: dict[nn.Parameter, str] = {}  # So that a network which is written twice is stored once.
        self._results: dict[tuple[str, ...], str] = {}

    def op(self, operator: str, *operands: Any, **attributes: Any) -> str:
        """The same work is done once, unless it draws random numbers."""
        names = list(map(self._named, operands))
        work = operator, *names, repr(attributes)
        if work not in self._results or operator.startswith(("Random", "Multinomial")):
            self._results[work] = super().op(operator, *names, **attributes)
        return self._results[work]

    def batch_input(self, name: str, shape: Sequence[int]) -> str:
        return self.input(name, ["batch", *shape])

    def module(self, module: nn.Module, *inputs: Any) -> Any:
        return write(module, self, *inputs)

    def reshape(self, value: str, *shape: int) -> str:
        return self.op("Reshape", value, np.array(shape, np.int64))

    def clip(self, value: str, low: np.ndarray, high: np.ndarray) -> str:
        """Clip is the operator that Unity's own models have, but it takes only one pair of bounds."""
        if np.ptp(low) == np.ptp(high) == 0:
            return self.op("Clip", value, min=float(low[0]), max=float(high[0]))
        return self.op("Min", self.op("Max", value, low), high)

    def mix(self, start: str, end: str, share: Operand) -> str:
        """start + share x (end - start). A share of 0 or 1 selects."""
        return self.op("Add", start, self.op("Mul", self.op("Sub", end, start), share))

    def is_below(self, value: str, bound: Operand) -> str:
        """1.0 or 0.0."""
        return self.op("Cast", self.op("Less", value, bound), to=FLOAT)

    def ones_like(self, value: str) -> str:
        return self.op("Add", self.op("Mul", value, 0.0), 1.0)

    def concatenate(self, values: Sequence[str], axis: int = 1) -> str:
        return values[0] if len(values) == 1 else self.op("Concat", *values, axis=axis)

    def split(self, value: str, sizes: Sequence[int], axis: int = 1) -> list[str]:
        """By Slice, which Unity's runtimes import more reliably than Split."""
        if len(sizes) == 1:
            return [value]
        ends = np.cumsum(sizes).tolist()
        pairs = zip(sizes, ends, strict=True)
        return [self.op("Slice", value, starts=[end - size], ends=[end], axes=[axis]) for size, end in pairs]

    def _named(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        if isinstance(operand, nn.Parameter) and operand in self._weights:
            return self._weights[operand]
        values = operand.numpy(force=True) if isinstance(operand, Tensor) else operand
        values = values if isinstance(values, np.ndarray) else np.array([values], np.float32)
        name = self.constant(values.astype(np.float32) if values.dtype.kind == "f" else values)
        if isinstance(operand, Tensor) and operand.dtype == torch.float32:
            self.tensors[name] = operand.detach()
        if isinstance(operand, nn.Parameter):
            self._weights[operand] = name
        return name


@singledispatch
def write(module: nn.Module, graph: Graph, *inputs: Any) -> Any:
    """Adds a module to the graph, and returns the name of its output. Each type of module registers its writer."""
    known = ", ".join(sorted(kind.__name__ for kind in write.registry if kind.__module__.startswith("torch")))
    raise InputError(
        f"A {type(module).__name__} cannot be exported as it is. These can: {known}. "
        "For others, write their operators in your encoder's to_onnx method."
    )


_SIMPLE_LAYERS: dict[type, Callable[[Any, Graph, str], str]] = {
    nn.Identity: lambda _, graph, value: value,
    nn.Flatten: lambda _, graph, value: graph.reshape(value, 0, -1),
    nn.ReLU: lambda _, graph, value: graph.op("Relu", value),
    nn.Tanh: lambda _, graph, value: graph.op("Tanh", value),
    nn.Sigmoid: lambda _, graph, value: graph.op("Sigmoid", value),
    nn.SiLU: lambda _, graph, value: graph.op("Mul", value, graph.op("Sigmoid", value)),
    nn.LeakyReLU: lambda layer, graph, value: graph.op("LeakyRelu", value, alpha=float(layer.negative_slope)),
    nn.ELU: lambda layer, graph, value: graph.op("Elu", value, alpha=float(layer.alpha)),
    nn.MaxPool2d: lambda layer, graph, value: graph.op("MaxPool", value, **_window(layer)),
}
for _kind, _writer in _SIMPLE_LAYERS.items():
    write.register(_kind, _writer)


@write.register
def _sequential(layers: nn.Sequential, graph: Graph, value: str) -> str:
    for layer in layers:
        value = graph.module(layer, value)
    return value


@write.register
def _linear(layer: nn.Linear, graph: Graph, value: str) -> str:
    bias = torch.zeros(layer.out_features) if layer.bias is None else layer.bias
    return graph.op("Gemm", value, layer.weight, bias, alpha=1.0, beta=1.0, transB=1)


def linear_on_sets(graph: Graph, layer: Any, value: str) -> str:
    """For [batch, members, features], which Gemm does not take."""
    return graph.op("Add", graph.op("MatMul", value, layer.weight.T), layer.bias)


@write.register
def _convolution(layer: nn.Conv2d, graph: Graph, value: str) -> str:
    if isinstance(layer.padding, str) or layer.padding_mode != "zeros":
        raise InputError("To be exported, a Conv2d needs its padding as numbers, and the padding_mode 'zeros'.")
    bias = torch.zeros(layer.out_channels) if layer.bias is None else layer.bias
    return graph.op("Conv", value, layer.weight, bias, dilations=layer.dilation, group=layer.groups, **_window(layer))


@write.register
def _average_pool(layer: nn.AvgPool2d, graph: Graph, value: str) -> str:
    return graph.op("AveragePool", value, count_include_pad=int(layer.count_include_pad), **_window(layer))


def _window(layer: Any) -> dict[str, list[int]]:
    def pair(value: Any) -> list[int]:
        return [value, value] if isinstance(value, int) else list(value)

    return {"kernel_shape": pair(layer.kernel_size), "strides": pair(layer.stride), "pads": pair(layer.padding) * 2}


@write.register
def _layer_norm(layer: nn.LayerNorm, graph: Graph, value: str) -> str:
    value = standardize(graph, value, axis=1, epsilon=layer.eps)
    for operator, parameter in (("Mul", layer.weight), ("Add", layer.bias)):
        if parameter is not None:
            value = graph.op(operator, value, parameter)
    return value


def standardize(graph: Graph, value: str, axis: int, epsilon: float = 1e-5) -> str:
    """Spelled out, because Barracuda has no LayerNormalization."""
    centered = graph.op("Sub", value, graph.op("ReduceMean", value, axes=[axis], keepdims=1))
    variance = graph.op("ReduceMean", graph.op("Mul", centered, centered), axes=[axis], keepdims=1)
    return graph.op("Div", centered, graph.op("Sqrt", graph.op("Add", variance, epsilon)))
