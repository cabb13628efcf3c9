"""`drillyard.load_policy`, and what else may stand for a policy."""

import os
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from drillyard.acting.inputs import read_masks, read_observation
from drillyard.acting.onnx_backend import Network, OnnxNetwork
from drillyard.checkpoints.manifest import Manifest
from drillyard.envs.masks import find_mask
from drillyard.errors import InputError, suggest
from drillyard.evaluation.player import Player
from drillyard.system.files import user_path

RANDOM = "random"


@dataclass(frozen=True)
class EvalPolicy:
    """The networks behind one argument of `evaluate` or `compare`."""

    name: str
    networks: Mapping[str, Network] | None  # By behavior. None acts at random.
    path: Path | None = None
    deterministic: bool = False

    def only_network(self, behavior: str | None) -> Network:
        if self.networks is None:
            raise InputError(f"'{RANDOM}' has no network. For a run of that name, write ./{RANDOM}.")
        if behavior is None and len(self.networks) == 1:
            return next(iter(self.networks.values()))
        if behavior is None or behavior not in self.networks:
            problem = f"has no behavior '{behavior}'" if behavior else "has several behaviors, so one must be named"
            raise InputError(f"{self.name} {problem}. {suggest(behavior or '', self.networks)}")
        return self.networks[behavior]

    def can_play(self, behavior: str, behaviors: Collection[str]) -> bool:
        """A lone model plays under any name, since files get renamed, unless its own behavior is there too."""
        if self.networks is None or behavior in self.networks:
            return True
        return len(self.networks) == 1 and next(iter(self.networks)) not in behaviors


class Policy:
    """A trained policy that acts on numpy observations, and keeps each agent's memory. `load_policy` makes one."""

    def __init__(self, contestant: EvalPolicy, seed: int | None) -> None:
        self._contestant = contestant
        self._player = Player(contestant.only_network(None), contestant.deterministic, seed)

    def act(self, observation: Any, mask: Any = None, agents: Sequence[Hashable] | None = None) -> Any:
        """The action for one observation, or the actions for a batch of them.

        Args:
            observation: An array, or with several sensors a list of arrays or a dictionary by sensor name, as
                Gymnasium gives it. It is read as it was in training. An image of another shape may have its channels
                first or last, and one of bytes may also come as floats in 0..1.
            mask: The allowed choices, in any form that training takes. By default a dictionary's "action_mask".
            agents: For a batch, whose memory each row continues. By default the row's position.

        Returns:
            In the environment's own range: an array of continuous actions, or the choice in each branch (a plain
            number for a single branch), or for a policy with both the pair (continuous, discrete).
        """
        spec = self._player.network.spec
        inputs, is_batch = read_observation(observation, spec.observations)
        count, choices = len(inputs[0]), sum(spec.actions.branches)
        agents = range(count) if agents is None else agents
        if len(agents) != count or not count:
            raise InputError(f"The observation has {count} row(s) for {len(agents)} agent(s). Each needs one.")
        mask = find_mask(observation) if mask is None and choices else mask
        allowed = None if mask is None else read_masks(mask, spec.actions, count, is_batch)
        continuous, discrete = self._player.decide(inputs, allowed, agents)
        parts = [continuous] if spec.actions.continuous_size else []
        if choices:
            discrete = discrete + np.array(spec.actions.starts or 0)
            parts.append(discrete[:, 0] if discrete.shape[1] == 1 else discrete)
        parts = parts if is_batch else [part[0] if part.ndim > 1 else part.item() for part in parts]
        return parts[0] if len(parts) == 1 else tuple(parts)

    def reset(self, agents: Sequence[Hashable] | None = None) -> None:
        """Forgets these agents' memories, or everyone's. Call it when an episode ends."""
        self._player.forget(self._player.memories if agents is None else agents)


PolicySource = str | os.PathLike[str] | Policy


def load_policy(
    path: str | os.PathLike[str], *, behavior: str | None = None, deterministic: bool = False, seed: int | None = None
) -> Policy:
    """Loads an ONNX model, a checkpoint or a run folder, from Drillyard or `mlagents-learn`.

    Only a checkpoint needs torch. `behavior` chooses among the models of a run that has several.
    """
    contestant = eval_policy_of(path)
    network = contestant.only_network(behavior)
    return Policy(replace(contestant, networks={network.behavior: network}, deterministic=deterministic), seed)


def eval_policy_of(policy: PolicySource) -> EvalPolicy:
    """Also of a torch actor, which only the project itself and plugins get hold of."""
    if isinstance(policy, Policy):
        return policy._contestant
    if policy == RANDOM:
        return EvalPolicy(RANDOM, None)
    if isinstance(policy, str | os.PathLike):
        return EvalPolicy(os.fspath(policy), _load_networks(user_path(policy)), user_path(policy))
    from drillyard.acting.torch_backend import TorchNetwork
    from drillyard.networks.actor import Actor

    if not isinstance(policy, Actor):
        raise InputError(f"A policy is a path, or what load_policy returns, and not a {type(policy).__name__}.")
    return EvalPolicy("the actor", {"": TorchNetwork(policy, "")})


def _load_networks(path: Path) -> dict[str, Network]:
    """By behavior. A run folder stands for the models at its top, which are what a game would be given."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a run's folder, a .pt checkpoint or an .onnx model.")
    if path.is_file() and path.suffix.lower() in (".nn", ".sentis"):
        raise InputError(f"{path} is in a format that only Unity reads. Give the .onnx model that it was made from.")
    if path.is_file() and path.suffix.lower() == ".onnx":
        models = [path]
    else:
        models = [Path(f"{folder}.onnx") for folder in Manifest(path).folders.values()]
    if models and all(map(Path.is_file, models)):
        return {network.behavior: network for network in map(OnnxNetwork, models)}
    from drillyard.acting.torch_backend import TorchNetwork
    from drillyard.checkpoints.finding import find_checkpoints, open_checkpoint

    checkpoints = map(open_checkpoint, find_checkpoints(path).values())
    return {each.behavior: TorchNetwork(each.build_actor(), each.behavior) for each in checkpoints}
