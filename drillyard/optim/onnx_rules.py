"""Torch's operators as ONNX nodes. A rule takes the graph and the arguments of the operator that it is listed under.

Shapes are those of the recording, so no rule computes one at run time.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from onnx import helper

from drillyard.optim.recording import Operation, Origin, Value
from drillyard.system.onnx_graph import GraphBuilder

_OPSET = 18
_STEEP = 1e30
_LEAST_FOR_A_PRODUCT = 1000  # Entries. Below that, the two Reshapes cost more than the sum.


def onnx_type(dtype: torch.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(torch.empty(0, dtype=dtype).numpy().dtype)


def has_rule(name: str, threads: int) -> bool:
    """ScatterND's threads add to the same row without a lock. In each other rule, an entry has one thread."""
    return name in RULES and (threads == 1 or name != "index_add")


class StepGraph(GraphBuilder):
    """Takes recorded values as operands. Those that no call of its own has made become its inputs."""

    def __init__(self) -> None:
        super().__init__(_OPSET)
        self.inputs: dict[str, Value] = {}
        self._names: dict[Value, str] = {}
        self._makers: dict[Value, Operation] = {}
        self._known: dict[Any, Any] = {}

    def op_with_outputs(self, operator: str, count: int, *operands: Any, **attributes: Any) -> list[str]:
        """What has been computed before is not computed again, so a decomposition may repeat the forward pass."""
        key = operator, (names := tuple(map(self._named, operands))), repr(attributes)
        if key not in self._known:
            self._known[key] = super().op_with_outputs(operator, count, *names, **attributes)
        return self._known[key]

    def constant(self, values: np.ndarray) -> str:
        if (key := (values.dtype, values.shape, values.tobytes())) not in self._known:
            self._known[key] = super().constant(values)
        return self._known[key]

    def add(self, call: Operation) -> None:
        assert call.results[0] is not None
        self.result = call.results[0].tensor  # As recorded, of the call that is being added.
        names = RULES[call.name](self, *call.args, **call.kwargs)
        for value, name in zip(call.results, [names] if isinstance(names, str) else names, strict=True):
            assert value is not None
            self._names[value], self._makers[value] = name, call

    def expose(self, value: Value) -> str:
        """Makes it an output, and returns that one's name."""
        name, tensor = self._names[value], value.tensor
        while name in self.inputs or any(output.name == name for output in self._outputs):
            name = self.op("Identity", name)
        self._outputs.append(helper.make_tensor_value_info(name, onnx_type(tensor.dtype), tensor.shape))
        return name

    def typed(self, operand: Value | float, dtype: torch.dtype | None = None) -> str:
        """In that type, or else the result's, since ONNX promotes nothing."""
        dtype = dtype or self.result.dtype
        if not isinstance(operand, Value):
            return self.constant(torch.tensor(operand, dtype=dtype).numpy())
        return self._named(operand) if operand.tensor.dtype == dtype else self.op("Cast", operand, to=onnx_type(dtype))

    def reshaped(self, operand: Value | str, shape: Sequence[int]) -> str:
        return self.op("Reshape", operand, _numbers(shape), allowzero=1)

    def product(self, first: Value, second: Value, *bias: Value, transposed: bool = False) -> str:
        """first @ second + bias, or (first @ second)^T. It reads transposed matrices where they lie."""
        pair = (second, first) if transposed else (first, second)
        (left, turn_left), (right, turn_right) = (self._untransposed(each, transposed) for each in pair)
        if left.tensor.dim() == 2:
            return self.op("Gemm", left, right, *bias, transA=int(turn_left), transB=int(turn_right))
        turn = partial(self.op, "Transpose", perm=[0, 2, 1])  # ONNX Runtime folds these into the product.
        return self.op("MatMul", turn(left) if turn_left else left, turn(right) if turn_right else right)

    def transposed(self, matrices: Value) -> str:
        """Without moving any entry, if they come from a transposition or a product."""
        source, turns = self._untransposed(matrices, True)
        if not turns:
            return self._named(source)
        if (maker := self._makers.get(source)) and maker.name in ("mm", "bmm"):
            return self.product(*maker.args, transposed=True)
        return self.op("Transpose", source, perm=_swapped(source, -2, -1))

    def serialized(self) -> bytes:
        """The model, without the nodes that the rules have made unnecessary."""
        self.prune()
        return self.to_model("step").SerializeToString()

    def _untransposed(self, matrices: Value, turns: bool) -> tuple[Value, bool]:
        while (
            (maker := self._makers.get(matrices)) and maker.name in ("t", "transpose") and _turns_matrices(*maker.args)
        ):
            matrices, turns = maker.args[0], not turns
        return matrices, turns

    def _named(self, operand: Any) -> str:
        if not isinstance(operand, Value):
            return super()._named(operand)
        if operand not in self._names:
            tensor = operand.tensor
            if operand.origin is Origin.CONSTANT:
                self._names[operand] = self.constant(tensor.numpy(force=True))
            else:
                self._names[operand] = self.input(f"in_{len(self.inputs)}", tensor.shape, onnx_type(tensor.dtype))
                self.inputs[self._names[operand]] = operand
        return self._names[operand]


def _numbers(values: Sequence[int]) -> np.ndarray:
    return np.array(values, np.int64)


def _elementwise(operator: str, graph: StepGraph, *operands: Value | float) -> str:
    return graph.op(operator, *map(graph.typed, operands))


def _add(operator: str, graph: StepGraph, first: Value, second: Value | float, alpha: float = 1) -> str:
    scaled = graph.typed(second) if alpha == 1 else _elementwise("Mul", graph, second, alpha)
    return graph.op(operator, graph.typed(first), scaled)


def _compare(operator: str, graph: StepGraph, first: Value, second: Value | float) -> str:
    dtype = torch.result_type(first.tensor, second.tensor if isinstance(second, Value) else second)
    return graph.op(operator, graph.typed(first, dtype), graph.typed(second, dtype))


def _power(graph: StepGraph, x: Value, exponent: float) -> str:
    if exponent in (1, 2):
        return graph.op("Mul", x, x) if exponent == 2 else graph.typed(x)
    return _elementwise("Pow", graph, x, exponent)


def _clamp(graph: StepGraph, x: Value, min: Value | float | None = None, max: Value | float | None = None) -> str:
    """Max and Min pass NaN on, as torch does, so that a broken batch is skipped and not learned from."""
    result = graph.typed(x)
    for operator, bound in (("Max", min), ("Min", max)):
        result = result if bound is None else graph.op(operator, result, graph.typed(bound))
    return result


def _where(graph: StepGraph, mask: Value, first: Value, second: Value) -> str:
    if graph.result.dtype == torch.bool:  # ONNX Runtime's Where takes none.
        return graph.op("Or", graph.op("And", mask, first), graph.op("And", graph.op("Not", mask), second))
    return graph.op("Where", mask, graph.typed(first), graph.typed(second))


def _rectifier_backward(graph: StepGraph, gradient: Value, x: Value, threshold: float = 0, slope: float = 0) -> str:
    """By a product with a step from 0 to 1, since ONNX Runtime's Where takes several times as long."""
    assert threshold == 0
    gate = graph.op("HardSigmoid", x, alpha=_STEEP, beta=0.0)
    return graph.op("Mul", gradient, graph.op("Clip", gate, graph.typed(slope)) if slope else gate)


def _reduce(operator: str, graph: StepGraph, x: Value, dims: Sequence[int] | None = None, keep: bool = False) -> str:
    return graph.op(operator, graph.typed(x), *([_numbers(dims)] if dims else []), keepdims=int(keep))


def _sum(is_mean: bool, graph: StepGraph, x: Value, dims: Sequence[int] | None = None, keep: bool = False) -> str:
    """Over one axis as a product with ones, which takes a third of ReduceSum's time."""
    if len(dims or ()) != 1 or x.tensor.dtype != torch.float32 or x.tensor.numel() < _LEAST_FOR_A_PRODUCT:
        return _reduce("ReduceMean" if is_mean else "ReduceSum", graph, x, dims, keep)
    assert dims is not None
    size, *after = x.tensor.shape[dims[0] :]
    ones = np.full((1, size), 1 / size if is_mean else 1, np.float32)
    if math.prod(after) == 1:
        total = graph.op("Gemm", ones, graph.reshaped(x, [-1, size]), transB=1)
    else:
        total = graph.op("MatMul", ones, graph.reshaped(x, [-1, size, math.prod(after)]))
    return graph.reshaped(total, graph.result.shape)


def _reshape(graph: StepGraph, x: Value, *_: Any) -> str:
    return graph.typed(x) if x.tensor.shape == graph.result.shape else graph.reshaped(x, graph.result.shape)


def _permute(graph: StepGraph, x: Value, order: Sequence[int]) -> str:
    return graph.op("Transpose", x, perm=[axis % len(order) for axis in order]) if order else graph.typed(x)


def _swapped(x: Value, first: int, second: int) -> list[int]:
    order = list(range(x.tensor.dim()))
    order[first], order[second] = order[second], order[first]
    return order


def _turns_matrices(x: Value, first: int = 0, second: int = -1) -> bool:
    return x.tensor.dim() > 1 and _swapped(x, first, second) == _swapped(x, -2, -1)


def _transpose(graph: StepGraph, x: Value, first: int = 0, second: int = -1) -> str:
    return graph.transposed(x) if _turns_matrices(x, first, second) else _permute(graph, x, _swapped(x, first, second))


def _slice(graph: StepGraph, x: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> str:
    start, end, step = slice(start, end, step).indices(x.tensor.shape[dim])
    return graph.op("Slice", x, *(_numbers([each]) for each in (start, end, dim, step)))


def _split(graph: StepGraph, x: Value, size: int, dim: int = 0) -> list[str]:
    return [_slice(graph, x, dim, start, start + size) for start in range(0, x.tensor.shape[dim], size)]


def _select(graph: StepGraph, x: Value, dim: int, index: int) -> str:
    return graph.op("Gather", x, np.array(index, np.int64), axis=dim)


def _index_add(graph: StepGraph, x: Value, dim: int, index: Value, rows: Value) -> str:
    swap = partial(graph.op, "Transpose", perm=_swapped(x, 0, dim))
    return swap(graph.op("ScatterND", swap(x), graph.reshaped(index, [-1, 1]), swap(rows), reduction="add"))


def _concatenate(graph: StepGraph, parts: Sequence[Value], dim: int = 0) -> str:
    names = [graph.typed(part) for part in parts if part.tensor.numel()]
    return names[0] if len(names) == 1 else graph.op("Concat", *names, axis=dim)


def _vector_product(graph: StepGraph, first: Value, second: Value) -> str:
    rows = graph.reshaped(first, [-1, len(second.tensor)])
    return graph.reshaped(graph.op("MatMul", rows, graph.reshaped(second, [-1, 1])), graph.result.shape)


def _layer_norm(graph: StepGraph, x: Value, shape: Sequence[int], weight: Any, bias: Any, epsilon: float) -> list[str]:
    affine = [weight or np.ones(shape, np.float32), *([bias] if bias else [])]
    return graph.op_with_outputs("LayerNormalization", 3, x, *affine, axis=-len(shape), epsilon=epsilon)


_ELEMENTWISE = {
    **{name: name.capitalize() for name in ("abs", "div", "exp", "log", "mul", "neg", "relu", "sqrt")},
    **{name: name.capitalize() for name in ("reciprocal", "sigmoid", "tanh")},
    "minimum": "Min",
    "maximum": "Max",
    "logical_and": "And",
    "bitwise_not": "Not",  # Only ever of masks. ONNX Runtime refuses the graph otherwise.
}
_COMPARISONS = {"eq": "Equal", "gt": "Greater", "ge": "GreaterOrEqual", "lt": "Less", "le": "LessOrEqual"}

RULES: dict[str, Callable[..., str | list[str]]] = {
    **{name: partial(_elementwise, operator) for name, operator in _ELEMENTWISE.items()},
    **{name: partial(_compare, operator) for name, operator in _COMPARISONS.items()},
    **dict.fromkeys(("view", "_unsafe_view", "squeeze", "unsqueeze"), _reshape),
    **dict.fromkeys(("clone", "_to_copy"), lambda graph, x, **_: graph.typed(x)),
    **dict.fromkeys(("t", "transpose"), _transpose),
    **dict.fromkeys(("split", "unsafe_split"), _split),
    **dict.fromkeys(("mv", "dot"), _vector_product),
    "add": partial(_add, "Add"),
    "sub": partial(_add, "Sub"),
    "sum": partial(_sum, False),
    "mean": partial(_sum, True),
    "amin": partial(_reduce, "ReduceMin"),
    "amax": partial(_reduce, "ReduceMax"),
    "pow": _power,
    "clamp": _clamp,
    "where": _where,
    "index_add": _index_add,
    "elu": lambda graph, x, alpha=1: graph.op("Elu", x, alpha=float(alpha)),
    "leaky_relu": lambda graph, x, slope=0.01: graph.op("LeakyRelu", x, alpha=slope),
    "leaky_relu_backward": lambda graph, gradient, x, slope, _: _rectifier_backward(graph, gradient, x, slope=slope),
    "threshold_backward": _rectifier_backward,
    "_softmax": lambda graph, x, dim, _: graph.op("Softmax", x, axis=dim),
    "_log_softmax": lambda graph, x, dim, _: graph.op("LogSoftmax", x, axis=dim),
    "native_layer_norm": _layer_norm,
    "argmax": lambda graph, x, dim, keep=False: graph.op("ArgMax", x, axis=dim, keepdims=int(keep)),
    "mm": lambda graph, first, second: graph.product(first, second),
    "bmm": lambda graph, first, second: graph.product(first, second),
    "addmm": lambda graph, bias, first, second: graph.product(first, second, bias),
    "_foreach_norm": lambda graph, parts, *_: [graph.op("ReduceL2", part, keepdims=0) for part in parts],
    "linalg_vector_norm": lambda graph, x: graph.op("ReduceL2", x, keepdims=0),
    "permute": _permute,
    "expand": lambda graph, x, _: graph.op("Expand", x, _numbers(graph.result.shape)),
    "slice": _slice,
    "select": _select,
    "unbind": lambda graph, x, dim=0: [_select(graph, x, dim, index) for index in range(x.tensor.shape[dim])],
    "cat": _concatenate,
    "index_select": lambda graph, x, dim, index: graph.op("Gather", x, index, axis=dim),
    "gather": lambda graph, x, dim, index: graph.op("GatherElements", x, index, axis=dim),
    "scatter_add": lambda graph, x, dim, *rest: graph.op("ScatterElements", x, *rest, axis=dim, reduction="add"),
}
