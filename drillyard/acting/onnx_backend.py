"""A trained network as a pure function, whether it comes from an ONNX file or from torch.

Its randomness is taken out: the continuous noise is an input, and discrete actions come as probabilities. So acting can
be seeded, and two networks can be compared exactly.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from drillyard.errors import InputError
from drillyard.export.format import METADATA_KEY, METADATA_VERSION, UNITY_MODEL_VERSION, open_session
from drillyard.specs import ActionSpec, BehaviorSpec, ObservationSpec

_NOISE = "drillyard_noise"


class Outputs(NamedTuple):
    continuous: np.ndarray  # [n, actions] in the environment's own range, for the noise that was given.
    probabilities: list[np.ndarray]  # [n, choices] for each branch.
    memory: np.ndarray  # [n, memory size]


def as_floats(observations: np.ndarray) -> np.ndarray:
    return observations / np.float32(255) if observations.dtype == np.uint8 else np.ascontiguousarray(observations)


class Network(ABC):
    behavior: str
    spec: BehaviorSpec
    memory_size = 0

    def moments(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """The mean and deviation of each sensor that it normalizes."""
        return {}

    @abstractmethod
    def run(
        self, observations: Sequence[np.ndarray], allowed: np.ndarray, memory: np.ndarray, noise: np.ndarray
    ) -> Outputs:
        """Observations are float32, with images in 0..1. Arguments that do not apply have no columns."""


class RandomNetwork(Network):
    """Uniform over the allowed choices and the continuous range."""

    def __init__(self, behavior: str, spec: BehaviorSpec) -> None:
        self.behavior, self.spec = behavior, spec

    def run(
        self, observations: Sequence[np.ndarray], allowed: np.ndarray, memory: np.ndarray, noise: np.ndarray
    ) -> Outputs:
        from scipy.special import erf

        weights = [branch + 1e-30 for branch in self.spec.actions.by_branch(allowed)]
        uniform = self.spec.actions.to_own_range(erf(noise / np.sqrt(2)))
        return Outputs(uniform, [branch / branch.sum(1, keepdims=True) for branch in weights], memory)


class OnnxNetwork(Network):
    """Any model of Unity's version 3, from Drillyard or from ML-Agents."""

    def __init__(self, path: Path) -> None:
        try:
            model = onnx.load(path, load_external_data=False)
            self._prepare(model, path)
        except InputError:
            raise
        except Exception as error:  # protobuf and ONNX Runtime have many ways to refuse a file.
            raise InputError(f"{path} is damaged, or is not an ONNX policy: {str(error).splitlines()[0]}") from error

    def run(
        self, observations: Sequence[np.ndarray], allowed: np.ndarray, memory: np.ndarray, noise: np.ndarray
    ) -> Outputs:
        feed = {f"obs_{index}": values for index, values in enumerate(observations)}
        for name in self._swapped:  # Undoes the swap that the model makes for Barracuda.
            count, most, features = feed[name].shape
            feed[name] = np.ascontiguousarray(feed[name].reshape(count, features, most).transpose(0, 2, 1))
        feed |= {"action_masks": allowed.astype(np.float32), "recurrent_in": memory[:, None], _NOISE: noise}
        values = self._session.run(self._wanted, {name: feed[name] for name in self._inputs})
        given = dict(zip(self._wanted, values, strict=True))
        weights = [np.exp(given[name] - given[name].max(1, keepdims=True)) for name in self._logits]
        probabilities = [branch / branch.sum(1, keepdims=True) for branch in weights]
        if self.spec.actions.branches and not self._logits:  # Exported with no sampling at all.
            choices = given["discrete_actions"].reshape(len(memory), -1).T
            choices = choices - np.array(self.spec.actions.starts or [0])[:, None]
            probabilities = [np.eye(n)[row] for n, row in zip(self.spec.actions.branches, choices, strict=True)]
        after = given.get("recurrent_out", memory).reshape(memory.shape)
        return Outputs(given.get("continuous_actions", noise), probabilities, after)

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
        self.behavior, self.spec = _describe(model, path, shapes, constants)
        entities = {f"obs_{index}" for index, sensor in enumerate(self.spec.observations) if sensor.is_entities}
        self._swapped = {
            node.input[0] for node in graph.node if node.op_type == "Transpose" and node.input[0] in entities
        }
        self._moments = _moments(graph, len(self.spec.observations))
        self._logits = _take_out_randomness(graph, self.spec.actions)
        sampled = {"continuous_actions", "recurrent_out"} | (set() if self._logits else {"discrete_actions"})
        self._wanted = [*sorted(sampled & outputs), *self._logits]
        self._session = open_session(model.SerializeToString())
        self._inputs = [value.name for value in self._session.get_inputs()]


def _constants(model: onnx.ModelProto, shapes: dict[str, tuple[int, ...]]) -> dict[str, Any]:
    """Read as Unity reads them: by running the model once on zeros."""
    session = open_session(model.SerializeToString())
    values = session.run(None, {name: np.zeros((1, *shape), np.float32) for name, shape in shapes.items()})
    return {output.name: value.ravel().tolist() for output, value in zip(session.get_outputs(), values, strict=True)}


def _describe(
    model: onnx.ModelProto, path: Path, shapes: dict[str, tuple[int, ...]], constants: dict[str, Any]
) -> tuple[str, BehaviorSpec]:
    if ours := next((json.loads(entry.value) for entry in model.metadata_props if entry.key == METADATA_KEY), None):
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
    logits = [node.input[0] for node in graph.node if node.op_type == "Multinomial"]
    graph.output.extend(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in logits)
    return logits
