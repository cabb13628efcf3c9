"""`drillyard.load_policy`."""

import os
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from drillyard.analysis.networks import Network, OnnxNetwork
from drillyard.errors import InputError, suggest
from drillyard.files import user_path
from drillyard.specs import Actions, ObservationSpec


class Policy:
    """A trained policy that acts on numpy observations. It keeps each agent's memory between calls."""

    def __init__(self, network: Network, deterministic: bool = False, seed: int | None = None) -> None:
        self._network, self._deterministic = network, deterministic
        self._rng = np.random.default_rng(seed)
        self._memories: dict[Hashable, np.ndarray] = {}

    def act(self, observation: Any, mask: Any = None, agents: Sequence[Hashable] | None = None) -> Any:
        """The action for one observation, or the actions for a batch of them.

        Args:
            observation: An array, or with several sensors a list of arrays or a dictionary by sensor name, as
                Gymnasium gives it. An image may have its channels first or last, and be bytes or floats in 0..1.
            mask: For all branches' choices in a row, whether each is allowed.
            agents: For a batch, whose memory each row continues. By default the row's position.

        Returns:
            In the environment's own range: an array of continuous actions, or the choice in each branch (a plain
            number for a single branch), or for a policy with both the pair (continuous, discrete).
        """
        spec = self._network.spec
        converted = [_as_input(sensor, values) for sensor, values in _by_sensor(observation, spec.observations)]
        inputs, is_batch = [values for values, _ in converted], any(batched for _, batched in converted)
        count, choices = len(inputs[0]), sum(spec.actions.branches)
        agents = range(count) if agents is None else agents
        if {len(values) for values in (*inputs, agents)} != {count} or (
            mask is not None and np.size(mask) != count * choices
        ):
            raise InputError(
                f"Each sensor, `agents` and `mask` need a row for each agent, the mask one of {choices} entries."
            )
        allowed = None if mask is None else np.reshape(mask, (count, choices)).astype(bool)
        continuous, discrete = self._decide(inputs, allowed, agents)
        discrete = discrete + np.array(spec.actions.starts or 0)
        parts = [continuous] * bool(continuous.shape[1]) + [
            discrete[:, 0] if discrete.shape[1] == 1 else discrete
        ] * bool(choices)
        parts = parts if is_batch else [part[0] if part.ndim > 1 else part.item() for part in parts]
        return parts[0] if len(parts) == 1 else tuple(parts)

    def reset(self, agents: Sequence[Hashable] | None = None) -> None:
        """Forgets these agents' memories, or everyone's. Call it when an episode ends."""
        for agent in list(self._memories) if agents is None else agents:
            self._memories.pop(agent, None)

    def _decide(
        self, observations: Sequence[np.ndarray], allowed: np.ndarray | None, agents: Sequence[Hashable]
    ) -> Actions:
        """Continuous actions in the environment's own range, and choices from 0."""
        network, count = self._network, len(agents)
        actions, blank = network.spec.actions, np.zeros(network.memory_size, np.float32)
        inputs = [
            values / np.float32(255) if values.dtype == np.uint8 else np.ascontiguousarray(values)
            for values in observations
        ]
        allowed = np.ones((count, sum(actions.branches)), bool) if allowed is None else allowed
        memory = np.array([self._memories.get(agent, blank) for agent in agents], np.float32)
        noise = self._rng.standard_normal((count, actions.continuous_size), np.float32) * (not self._deterministic)
        outputs = network.run(inputs, allowed, memory, noise)
        if network.memory_size:
            self._memories.update(zip(agents, outputs.memory, strict=True))
        choices = np.zeros((count, len(actions.branches)), np.int64)
        for branch, (chances, is_open) in enumerate(
            zip(outputs.probabilities, actions.by_branch(allowed), strict=True)
        ):
            # ML-Agents' models leave a forbidden choice a chance of 1e-7.
            chances = chances * (is_open | ~is_open.any(1, keepdims=True))
            choices[:, branch] = (
                chances if self._deterministic else chances / self._rng.exponential(size=chances.shape)
            ).argmax(1)
        return Actions(outputs.continuous, choices)


def load_policy(
    path: str | os.PathLike[str], *, behavior: str | None = None, deterministic: bool = False, seed: int | None = None
) -> Policy:
    """Loads an ONNX model, a checkpoint or a run folder, from Drillyard or `mlagents-learn`.

    Only a checkpoint needs torch. `behavior` chooses among the models of a run that has several.
    """
    return Policy(only_network(load_networks(path), behavior, str(path)), deterministic, seed)


def only_network(networks: Mapping[str, Network], behavior: str | None, source: str) -> Network:
    if behavior is None and len(networks) == 1:
        return next(iter(networks.values()))
    if behavior is None or behavior not in networks:
        problem = f"has no behavior '{behavior}'" if behavior else "has several behaviors, so one must be named"
        raise InputError(f"{source} {problem}. {suggest(behavior or '', networks)}")
    return networks[behavior]


def load_networks(source: str | os.PathLike[str]) -> dict[str, Network]:
    """By behavior. A run folder stands for the models at its top, which are what a game would be given."""
    path = user_path(source)
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a run's folder, a .pt checkpoint or an .onnx model.")
    models = [path] if path.suffix.lower() == ".onnx" and path.is_file() else _run_models(path)
    if models:
        return {network.behavior: network for network in map(OnnxNetwork, models)}
    from drillyard.analysis.torch_network import TorchNetwork
    from drillyard.checkpoints.finding import find_checkpoints, open_checkpoint

    checkpoints = map(open_checkpoint, find_checkpoints(path).values())
    return {each.behavior: TorchNetwork(each.build_actor(), each.behavior) for each in checkpoints}


def _run_models(folder: Path) -> list[Path]:
    return [model for model in sorted(folder.glob("*.onnx")) if model.with_suffix("").is_dir()]


def _by_sensor(observation: Any, sensors: Sequence[ObservationSpec]) -> list[tuple[ObservationSpec, Any]]:
    def leaves(value: Any, prefix: str) -> dict[str, Any]:
        if not isinstance(value, Mapping | tuple):
            return {prefix: value}
        parts = value.items() if isinstance(value, Mapping) else enumerate(value)
        return {name: leaf for key, part in parts for name, leaf in leaves(part, f"{prefix}.{key}".lstrip(".")).items()}

    names = [sensor.name for sensor in sensors]
    if set(names) <= (named := leaves(observation, "")).keys():
        return [(sensor, named[sensor.name]) for sensor in sensors]
    if isinstance(observation, list | tuple) and len(observation) == len(sensors) > 1:
        return list(zip(sensors, observation, strict=True))
    if len(sensors) == 1 and not isinstance(observation, Mapping):
        return [(sensors[0], observation)]
    raise InputError(f"The policy has the sensors {names}. Give a list in that order, or a dictionary with those keys.")


def _as_input(sensor: ObservationSpec, given: Any) -> tuple[np.ndarray, bool]:
    """[n, *shape], and whether it came as a batch."""
    values, shape = np.asarray(given), sensor.shape
    if sensor.is_vector and values.ndim == 0 and values.dtype.kind in "iu" and 0 <= values < shape[0] > 1:
        values = np.eye(shape[0])[values]  # A Discrete observation.
    elif sensor.is_image and values.shape[-3:] != shape:
        is_flat = shape[0] == 1 and values.shape[-2:] == shape[1:]
        values = np.expand_dims(values, -3) if is_flat else np.moveaxis(values, -1, -3) if values.ndim >= 3 else values
    values = values if sensor.is_image and values.dtype == np.uint8 else values.astype(np.float32)
    if values.shape[1:] == shape:
        return values, True
    if values.shape == shape or (sensor.is_vector and values.size == shape[0]):
        return values.reshape(1, *shape), False
    raise InputError(f"Sensor '{sensor.name}' has the shape {shape}, but the observation has {np.shape(given)}.")
