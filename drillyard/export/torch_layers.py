"""Standard torch layers as ONNX operators that every Unity runtime imports."""

from typing import Any

import torch
from torch import nn

from drillyard.errors import InputError
from drillyard.export.graph import Graph, writes

ACTIVATIONS = {"swish": nn.SiLU(), "relu": nn.ReLU(), "leaky_relu": nn.LeakyReLU(), "elu": nn.ELU(), "tanh": nn.Tanh()}


@writes(nn.Sequential)
def _sequential(graph: Graph, layers: nn.Sequential, value: str) -> str:
    for layer in layers:
        value = graph.module(layer, value)
    return value


@writes(nn.Identity)
def _identity(graph: Graph, _: nn.Module, value: str) -> str:
    return value


@writes(nn.Linear)
def _linear(graph: Graph, layer: nn.Linear, value: str) -> str:
    bias = torch.zeros(layer.out_features) if layer.bias is None else layer.bias
    return graph.op("Gemm", value, layer.weight, bias, alpha=1.0, beta=1.0, transB=1)


def linear_on_sets(graph: Graph, layer: Any, value: str) -> str:
    """For [batch, members, features], which Gemm does not take."""
    return graph.op("Add", graph.op("MatMul", value, layer.weight.T), layer.bias)


@writes(nn.Conv2d)
def _convolution(graph: Graph, layer: nn.Conv2d, value: str) -> str:
    if isinstance(layer.padding, str) or layer.padding_mode != "zeros":
        raise InputError("To be exported, a Conv2d needs its padding as numbers, and the padding_mode 'zeros'.")
    bias = torch.zeros(layer.out_channels) if layer.bias is None else layer.bias
    return graph.op("Conv", value, layer.weight, bias, dilations=layer.dilation, group=layer.groups, **_window(layer))


@writes(nn.MaxPool2d)
def _max_pool(graph: Graph, layer: nn.MaxPool2d, value: str) -> str:
    return graph.op("MaxPool", value, **_window(layer))


@writes(nn.AvgPool2d)
def _average_pool(graph: Graph, layer: nn.AvgPool2d, value: str) -> str:
    return graph.op("AveragePool", value, count_include_pad=int(layer.count_include_pad), **_window(layer))


def _window(layer: Any) -> dict[str, list[int]]:
    def pair(value: Any) -> list[int]:
        return [value, value] if isinstance(value, int) else list(value)

    return {"kernel_shape": pair(layer.kernel_size), "strides": pair(layer.stride), "pads": pair(layer.padding) * 2}


@writes(nn.Flatten)
def _flatten(graph: Graph, _: nn.Flatten, value: str) -> str:
    return graph.reshape(value, 0, -1)


@writes(nn.SiLU)
def swish(graph: Graph, _: nn.Module | None, value: str) -> str:
    return graph.op("Mul", value, graph.op("Sigmoid", value))


@writes(nn.ReLU, nn.Tanh, nn.Sigmoid)
def _without_parameters(graph: Graph, layer: nn.Module, value: str) -> str:
    return graph.op("Relu" if isinstance(layer, nn.ReLU) else type(layer).__name__, value)


@writes(nn.LeakyReLU)
def _leaky_relu(graph: Graph, layer: nn.LeakyReLU, value: str) -> str:
    return graph.op("LeakyRelu", value, alpha=float(layer.negative_slope))


@writes(nn.ELU)
def _elu(graph: Graph, layer: nn.ELU, value: str) -> str:
    return graph.op("Elu", value, alpha=float(layer.alpha))


@writes(nn.LayerNorm)
def _layer_norm(graph: Graph, layer: nn.LayerNorm, value: str) -> str:
    value = standardize(graph, value, axis=1, epsilon=layer.eps)
    for operator, parameter in (("Mul", layer.weight), ("Add", layer.bias)):
        value = value if parameter is None else graph.op(operator, value, parameter)
    return value


def standardize(graph: Graph, value: str, axis: int, epsilon: float = 1e-5) -> str:
    """Spelled out, because Barracuda has no LayerNormalization."""
    centered = graph.op("Sub", value, graph.op("ReduceMean", value, axes=[axis], keepdims=1))
    variance = graph.op("ReduceMean", graph.op("Mul", centered, centered), axes=[axis], keepdims=1)
    return graph.op("Div", centered, graph.op("Sqrt", graph.op("Add", variance, epsilon)))
