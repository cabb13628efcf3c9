"""Builds an opset-9 graph node by node. torch's own exporter cannot write that opset."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from torch import Tensor, nn

from drillyard.errors import InputError

OPSET, IR_VERSION = 9, 4
Operand = str | float | np.ndarray | Tensor
_WRITERS: dict[type[nn.Module], Callable[..., Any]] = {}


def writes(*module_types: type[nn.Module]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Registers a function (graph, module, *input names) that adds such a module to a graph."""

    def register(writer: Callable[..., Any]) -> Callable[..., Any]:
        _WRITERS.update(dict.fromkeys(module_types, writer))
        return writer

    return register


class Graph:
    """Values are named by strings. Any other operand becomes a constant."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, shape: Sequence[int]) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape]))
        return name

    def output(
        self, name: str, value: Operand, shape: Sequence[int | str], dtype: int = onnx.TensorProto.FLOAT
    ) -> None:
        self._nodes.append(helper.make_node("Identity", [self._named(value)], [name], name=name))
        self._outputs.append(helper.make_tensor_value_info(name, dtype, shape))

    def op(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        return self.op_with_outputs(operator, 1, *operands, **attributes)[0]

    def op_with_outputs(self, operator: str, count: int, *operands: Operand, **attributes: Any) -> list[str]:
        name = f"{operator}_{len(self._nodes)}"
        outputs = [name, *(f"{name}_{index}" for index in range(1, count))]
        self._nodes.append(helper.make_node(operator, list(map(self._named, operands)), outputs, name, **attributes))
        return outputs

    def module(self, module: nn.Module, *inputs: Any) -> Any:
        for module_type in type(module).__mro__:
            if module_type in _WRITERS:
                return _WRITERS[module_type](self, module, *inputs)
        known = ", ".join(sorted(kind.__name__ for kind in _WRITERS if kind.__module__.startswith("torch")))
        raise InputError(
            f"A {type(module).__name__} cannot be exported as it is. These can: {known}. "
            "For others, write their operators in your encoder's to_onnx method."
        )

    def reshape(self, value: str, *shape: int) -> str:
        return self.op("Reshape", value, np.array(shape, np.int64))

    def concatenate(self, values: Sequence[str], axis: int = 1) -> str:
        return values[0] if len(values) == 1 else self.op("Concat", *values, axis=axis)

    def split(self, value: str, sizes: Sequence[int], axis: int = 1) -> list[str]:
        """By Slice, which Unity's runtimes import more reliably than Split."""
        if len(sizes) == 1:
            return [value]
        ends = np.cumsum(sizes).tolist()
        pairs = zip(sizes, ends, strict=True)
        return [self.op("Slice", value, starts=[end - size], ends=[end], axes=[axis]) for size, end in pairs]

    def to_model(self, name: str) -> onnx.ModelProto:
        graph = helper.make_graph(self._nodes, name, self._inputs, self._outputs, self._constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)

    def _named(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        if isinstance(operand, Tensor):
            operand = operand.detach().cpu().numpy()
        values = operand if isinstance(operand, np.ndarray) else np.array([operand], np.float32)
        values = values.astype(np.float32) if values.dtype.kind == "f" else values
        self._constants.append(numpy_helper.from_array(values, f"constant_{len(self._constants)}"))
        return self._constants[-1].name
