"""An exported model as a policy's backend, so that evaluation plays the very file that the game gets."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from drillyard.acting.policy import Backend
from drillyard.errors import InputError
from drillyard.experience.chunk import Columns
from drillyard.specs import ActionSpec, BehaviorSpec, ObservationSpec
from drillyard.system.onnx_graph import METADATA_KEY, METADATA_VERSION, UNITY_MODEL_VERSION, open_session

_NOISE, _CHOICE_NOISE = "drillyard_noise", "drillyard_choice_noise"


def onnx_inputs(observations: Sequence[np.ndarray], memory: np.ndarray | None) -> Columns:
    inputs = {
        f"obs_{index}": values / np.float32(255) if values.dtype == np.uint8 else values
        for index, values in enumerate(observations)
    }
    return inputs if memory is None else inputs | {"recurrent_in": memory[:, None]}


class OnnxBackend(Backend):
    """Any model of Unity's version 3, from Drillyard or from ML-Agents."""

    applies_masks = True

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        try:
            self._source = path, content or path.read_bytes()
            self._prepare(onnx.load_from_string(self._source[1]), path)
        except InputError:
            raise
        except Exception as error:  # protobuf and ONNX Runtime have many ways to refuse a file.
            raise InputError(f"{path} is damaged, or is not an ONNX policy: {str(error).splitlines()[0]}") from error

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker may be on another machine, so it gets the file's content."""
        return OnnxBackend, self._source

    def run(
        self, observations: Sequence[np.ndarray], masks: np.ndarray | None, memory: np.ndarray | None, noise: Any
    ) -> Columns:
        actions, count = self.spec.actions, len(observations[0])
        inputs = onnx_inputs(observations, memory)
        for name in self._swapped:  # Undoes the swap that the model makes for Barracuda.
            _, most, features = inputs[name].shape
            inputs[name] = np.ascontiguousarray(inputs[name].reshape(count, features, most).transpose(0, 2, 1))
        allowed = np.ones((count, sum(actions.branches))) if masks is None else masks
        inputs |= {"action_masks": allowed.astype(np.float32), _NOISE: noise}
        if self.remembers_actions:  # Without noise for its choices, it remembers the likeliest.
            whole = np.zeros((count, actions.encoded_size), np.float32)
            if noise is not None:
                whole[:, : noise.shape[1]] = noise
            inputs[_NOISE], *by_branch = np.split(
                whole, np.cumsum([actions.continuous_size, *actions.branches])[:-1], 1
            )
            inputs |= {f"{_CHOICE_NOISE}_{branch}": each for branch, each in enumerate(by_branch)}
        values = self._session.run(self._wanted, {name: inputs[name] for name in self._inputs})
        given, outputs = dict(zip(self._wanted, values, strict=True)), {}
        if actions.continuous_size:
            outputs["continuous"] = actions.from_own_range(given["continuous_actions"])
        if self._logits:
            outputs["logits"] = np.hstack([given[name] for name in self._logits])
        elif actions.branches:  # Exported with no sampling at all.
            choices = given["discrete_actions"].reshape(count, -1) - np.array(actions.starts or 0)
            outputs["logits"] = np.hstack([np.eye(n)[row] for n, row in zip(actions.branches, choices.T, strict=True)])
        if memory is not None:  # Some of ML-Agents' models declare a memory, and have no output for it.
            outputs["memory_after"] = given.get("recurrent_out", memory).reshape(memory.shape)
        return outputs

    def moments(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        return self._moments

    def _prepare(self, model: onnx.ModelProto, path: Path) -> None:
        graph = model.graph
        outputs = {value.name for value in graph.output}
        if any(tensor.data_location for tensor in graph.initializer):
            raise InputError(f"{path} keeps its weights in other files, as no model for Unity does.")
        stored = {tensor.name for tensor in graph.initializer}
        shapes = {
            v.name: tuple(d.dim_value for d in v.type.tensor_type.shape.dim[1:])
            for v in graph.input
            if v.name not in stored
        }
        if "version_number" not in outputs | stored:
            raise InputError(f"{path} has no version_number, so it is not a policy from Drillyard or ML-Agents.")
        constants = _constants(model, shapes) if "obs_0" in shapes and "version_number" in outputs else {}
        if (version := int(constants.get("version_number", [0])[0])) > UNITY_MODEL_VERSION:
            raise InputError(f"{path} is a model of version {version}, and this Drillyard reads version 3. Upgrade it.")
        if version < UNITY_MODEL_VERSION:
            raise InputError(
                f"{path} is not a model of version 3. ML-Agents wrote another format before release 17 (2021), with "
                "other inputs and outputs. Export it again from its checkpoint, or retrain."
            )
        self.memory_size = int(constants.get("memory_size", [0])[0])
        ours = json.loads({entry.key: entry.value for entry in model.metadata_props}.get(METADATA_KEY, "{}"))
        self.behavior, self.spec = _describe(ours, path, shapes, constants)
        self.remembers_actions = bool(self.memory_size) and any(
            ours.get(key) is not None for key in ("action_limits", "handicap")
        )
        entities = {f"obs_{index}" for index, sensor in enumerate(self.spec.observations) if sensor.is_entities}
        self._swapped = {
            node.input[0] for node in graph.node if node.op_type == "Transpose" and node.input[0] in entities
        }
        self._moments = _moments(graph, len(self.spec.observations))
        self._logits = _take_out_randomness(graph, self.spec.actions)
        if self.remembers_actions:
            _draw_choices_by_noise(graph)
        sampled = {"continuous_actions", "recurrent_out"} | (set() if self._logits else {"discrete_actions"})
        self._wanted = [*sorted(sampled & outputs), *self._logits]
        self._session = open_session(model.SerializeToString())
        self._inputs = [value.name for value in self._session.get_inputs()]
        self.is_greedy = not self._logits and _NOISE not in self._inputs


def _constants(model: onnx.ModelProto, shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
    """Read as Unity reads them: by running the model once on zeros."""
    session = open_session(model.SerializeToString())
    values = session.run(None, {name: np.zeros((1, *shape), np.float32) for name, shape in shapes.items()})
    return {output.name: value.ravel().tolist() for output, value in zip(session.get_outputs(), values, strict=True)}


def _describe(
    ours: dict[str, Any], path: Path, shapes: dict[str, tuple[int, ...]], constants: dict[str, Any]
) -> tuple[str, BehaviorSpec]:
    if ours:
        if ours["version"] > METADATA_VERSION:
            raise InputError(f"A newer Drillyard exported {path}. Upgrade to read it.")
        return ours["behavior"], BehaviorSpec.from_dict(ours["spec"])
    sensors: list[ObservationSpec] = []
    while (name := f"obs_{len(sensors)}") in shapes:
        sensors.append(ObservationSpec(name, shapes[name]))
    size = int(constants.get("continuous_action_output_shape", [0])[0])
    branches = tuple(map(int, constants.get("discrete_action_output_shape", ())))
    return path.stem, BehaviorSpec(tuple(sensors), ActionSpec(size, branches))


def _moments(graph: onnx.GraphProto, sensors: int) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """A normalizer is a Sub and then a Mul, or in ML-Agents' models a Div, by stored numbers."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    binary = (node for node in graph.node if len(node.input) == 2 and node.input[1] in stored)
    readers = {(node.op_type, node.input[0]): node for node in binary}
    moments = {}
    for index in range(sensors):
        shift = readers.get(("Sub", f"obs_{index}"))
        if shift and (scale := readers.get(("Mul", shift.output[0])) or readers.get(("Div", shift.output[0]))):
            mean, factor = (onnx.numpy_helper.to_array(stored[node.input[1]]) for node in (shift, scale))
            moments[index] = mean, factor if scale.op_type == "Div" else 1 / factor
    return moments


def _take_out_randomness(graph: onnx.GraphProto, actions: ActionSpec) -> list[str]:
    """Makes the noise an input, and what each Multinomial reads an output. Returns the names of those."""
    for node in graph.node:
        if node.op_type == "RandomNormalLike":
            node.CopyFrom(onnx.helper.make_node("Identity", [_NOISE], list(node.output)))
            graph.input.append(
                onnx.helper.make_tensor_value_info(_NOISE, onnx.TensorProto.FLOAT, [None, actions.continuous_size])
            )
        elif node.op_type == "RandomUniformLike":  # A level's errors.
            node.attribute.append(onnx.helper.make_attribute("seed", 0.0))
    logits = [node.input[0] for node in graph.node if node.op_type == "Multinomial"]
    graph.output.extend(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in logits)
    return logits


def _draw_choices_by_noise(graph: onnx.GraphProto) -> None:
    """As `Policy` does, and from its Gumbel noise, so that the choice which the model remembers is the one made."""
    draws = [index for index, node in enumerate(graph.node) if node.op_type == "Multinomial"]
    for branch, index in reversed(list(enumerate(draws))):
        node, noise = graph.node[index], f"{_CHOICE_NOISE}_{branch}"
        noisy = onnx.helper.make_node("Add", [node.input[0], noise], [f"{noise}_added"])
        node.CopyFrom(onnx.helper.make_node("ArgMax", noisy.output, list(node.output), axis=1, keepdims=1))
        graph.node.insert(index, noisy)
        graph.input.append(onnx.helper.make_tensor_value_info(noise, onnx.TensorProto.FLOAT, [None, None]))
