"""Builds an ONNX graph node by node, and runs one. It does not import torch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

onnxruntime.disable_telemetry_events()  # For a program that loaded it before Drillyard could set its variable.

FLOAT, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64
# Of exported models, for the code that writes them and the code that reads them.
UNITY_MODEL_VERSION = 3
METADATA_KEY, METADATA_VERSION = "drillyard", 2


class GraphBuilder:
    """Values are named by strings. Any other operand becomes a constant."""

    def __init__(self, opset: int) -> None:
        self._opset = helper.make_opsetid("", opset)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, shape: Sequence[int | str], dtype: int = FLOAT) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def output(self, name: str, value: Any, shape: Sequence[int | str], dtype: int = FLOAT) -> None:
        self._nodes.append(helper.make_node("Identity", [self._named(value)], [name], name=name))
        self._outputs.append(helper.make_tensor_value_info(name, dtype, shape))

    def op(self, operator: str, *operands: Any, **attributes: Any) -> str:
        return self.op_with_outputs(operator, 1, *operands, **attributes)[0]

    def op_with_outputs(self, operator: str, count: int, *operands: Any, **attributes: Any) -> list[str]:
        name = f"{operator}_{len(self._nodes)}"
        outputs = [name, *(f"{name}_{index}" for index in range(1, count))]
        self._nodes.append(helper.make_node(operator, list(map(self._named, operands)), outputs, name, **attributes))
        return outputs

    def constant(self, values: np.ndarray) -> str:
        self._constants.append(numpy_helper.from_array(values, f"constant_{len(self._constants)}"))
        return self._constants[-1].name

    def prune(self) -> None:
        """Drops the nodes and constants that no output depends on. No node may be added afterwards."""
        needed, nodes = {output.name for output in self._outputs}, []
        for node in reversed(self._nodes):
            if not needed.isdisjoint(node.output):
                needed.update(node.input)
                nodes.append(node)
        self._nodes = nodes[::-1]
        self._constants = [constant for constant in self._constants if constant.name in needed]

    def to_model(self, name: str) -> onnx.ModelProto:
        graph = helper.make_graph(self._nodes, name, self._inputs, self._outputs, self._constants)
        version = helper.find_min_ir_version_for([self._opset])
        return helper.make_model(graph, opset_imports=[self._opset], ir_version=version)

    def _named(self, operand: Any) -> str:
        return operand if isinstance(operand, str) else self.constant(operand)


def open_session(
    model: bytes, weights: Mapping[str, onnxruntime.OrtValue] | None = None, threads: int = 1
) -> onnxruntime.InferenceSession:
    """The caller's thread is one of the `threads`.

    `weights` replace the constants of those names, and are read anew at each run. They must outlive the session.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Frees the cores for the game when idle.
    options.enable_mem_pattern = False  # It would allocate a step's memory a second time, and gains nothing.
    options.log_severity_level = 3
    if weights:  # Graph optimization and prepacking would each copy the weights, and so miss updates.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.disable_prepacking", "1")
        for name, values in weights.items():
            options.add_initializer(name, values)
    slower = ["SkipLayerNormFusion"]  # Its operator takes six times as long as the two that it replaces.
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], disabled_optimizers=slower)


def shared_value(values: np.ndarray) -> onnxruntime.OrtValue:
    """The same memory, as ONNX Runtime takes it."""
    assert values.flags.c_contiguous
    return onnxruntime.OrtValue.ortvalue_from_numpy(values)
