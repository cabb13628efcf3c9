"""What Unity's model loaders require, written without reference to the exporter."""

import numpy as np
import onnx

from tests.export.models import Model

FLOAT, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64
# A subset of what Barracuda, Sentis and the Inference Engine all import. Expand and Split import, but misbehave.
PORTABLE = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Sqrt", "Exp", "Log", "Neg", "Abs", "Min", "Max", "Clip", "Less", "Cast"),
    *("Sigmoid", "Tanh", "Relu", "LeakyRelu", "Elu", "Softmax", "ReduceMean", "ReduceSum", "ReduceMax", "ArgMax"),
    *("Gemm", "MatMul", "Conv", "MaxPool", "AveragePool", "LSTM", "Multinomial", "RandomNormalLike"),
    *("Concat", "Slice", "Reshape", "Transpose", "Squeeze", "Identity", "RandomUniformLike"),
}


def assert_unity_loads(model, spec, memory_size=0):
    onnx.checker.check_model(model, full_check=True)
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 9)]
    assert model.producer_name not in ("pytorch", "tf2onnx"), "These send Barracuda to its legacy importer."
    _check_tensors(model, spec, memory_size)
    _check_nodes(model.graph)


def _declared(tensors):
    types = {tensor.name: tensor.type.tensor_type for tensor in tensors}
    return {name: (t.elem_type, *(d.dim_param or d.dim_value for d in t.shape.dim)) for name, t in types.items()}


def _check_tensors(model, spec, memory_size):
    size, branches = spec.actions.continuous_size, spec.actions.branches
    inputs = {f"obs_{index}": (FLOAT, "batch", *sensor.shape) for index, sensor in enumerate(spec.observations)}
    constants, outputs = {"version_number": [3], "memory_size": [memory_size]}, {}
    if size:
        constants["continuous_action_output_shape"] = [size]
        outputs["continuous_actions"] = outputs["deterministic_continuous_actions"] = (FLOAT, "batch", size)
    if branches:
        inputs["action_masks"] = (FLOAT, "batch", sum(branches))
        constants["discrete_action_output_shape"] = [list(branches)]
        outputs["discrete_actions"] = outputs["deterministic_discrete_actions"] = (INT64, "batch", len(branches))
    if memory_size:
        inputs["recurrent_in"] = outputs["recurrent_out"] = (FLOAT, "batch", 1, memory_size)
    assert _declared(model.graph.input) == inputs
    assert _declared(model.graph.output) == outputs | {name: (FLOAT, *np.shape(v)) for name, v in constants.items()}

    # Older runtimes read the constants from the stored tensors, and newer ones from one run on zeros.
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    sources = {node.output[0]: node.input[0] for node in model.graph.node if node.op_type == "Identity"}
    results = Model(model)(**{name: np.zeros((1, *declared[2:])) for name, declared in inputs.items()})
    for name, value in constants.items():
        assert stored[sources[name]].tolist() == results[name].tolist() == value
    for name, declared in outputs.items():
        assert results[name].shape == (1, *declared[2:])
        assert np.isfinite(results[name]).all()


def _check_nodes(graph):
    varying = {tensor.name for tensor in graph.input}
    work = [(node.op_type, *node.input, str(node.attribute)) for node in graph.node]
    assert len(set(work)) == len(work), "Sentis 2.1 merges equal nodes, and fails if two outputs come from one."
    for node in graph.node:
        attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        assert node.op_type in PORTABLE
        if node.op_type == "Gemm":
            assert (attributes["alpha"], attributes["beta"], attributes.get("transA", 0)) == (1, 1, 0)
            assert len(node.input) == 3
            assert varying.isdisjoint(node.input[1:])
        elif node.op_type == "Softmax":
            assert "axis" in attributes, "The runtimes differ in their default."
        elif node.op_type == "Transpose":
            assert attributes["perm"] != [0, 2, 3, 1]
        elif node.op_type in ("RandomNormalLike", "Multinomial"):
            assert node.input[0] in varying, "Barracuda would draw once, on import."
        if varying.intersection(node.input):
            varying.update(node.output)
