"""`drillyard.load_policy`, and what else may stand for a policy."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from drillyard.acting.onnx_backend import OnnxBackend
from drillyard.acting.policy import Backend, Policy, RandomBackend
from drillyard.checkpoints.manifest import Manifest
from drillyard.errors import InputError, suggest
from drillyard.specs import BehaviorSpec
from drillyard.system.files import user_path
from drillyard.system.plugins import distrusting

RANDOM = "random"


@dataclass(frozen=True)
class EvalPolicy:
    """The networks behind one argument of `evaluate` or `compare`."""

    name: str
    networks: Mapping[str, Backend] | None  # By behavior. None acts at random.
    path: Path | None = None
    deterministic: bool = False
    kinds: Mapping[str, Callable[..., Policy]] = field(default_factory=dict)  # By behavior, in place of `Policy`.

    def only_network(self, behavior: str | None) -> Backend:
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

    def backend_for(self, behavior: str, specs: Mapping[str, BehaviorSpec], given: BehaviorSpec) -> Backend:
        """Refuses if it cannot play that behavior of an environment. `given` describes the steps that it would get."""
        if self.networks is None:
            return RandomBackend(specs[behavior])
        if not self.can_play(behavior, specs):
            raise InputError(
                f"{self.name} has no model for behavior '{behavior}', only for {', '.join(map(repr, self.networks))}. "
                "Give a run's folder that has them all, or score one with --behavior."
            )
        network = self.networks.get(behavior) or self.only_network(None)
        network.spec.refuse_other_keys(specs[behavior], self.name)
        if not network.spec.fits(given):
            raise InputError(
                f"{self.name} does not fit the environment: it has {network.spec}, and '{behavior}' has {given}."
            )
        return network


PolicySource = str | os.PathLike[str] | Policy


def load_policy(
    path: str | os.PathLike[str], *, behavior: str | None = None, deterministic: bool = False, seed: int | None = None
) -> Policy:
    """Loads an ONNX model, a checkpoint or a run folder, from Drillyard or `mlagents-learn`.

    Only a checkpoint needs torch. `behavior` chooses among the models of a run that has several.
    """
    policy = Policy(eval_policy_of(path).only_network(behavior), np.random.default_rng(seed), deterministic)
    policy.path = user_path(path)
    if checkpoint := policy.backend.checkpoint:
        from drillyard.trainers.saved_critic import SavedCritic

        policy.critic = SavedCritic(checkpoint)
    return policy


def eval_policy_of(policy: PolicySource) -> EvalPolicy:
    """Also of a torch actor, which only the project itself and plugins get hold of."""
    if isinstance(policy, Policy):
        return EvalPolicy(
            str(policy.path), {policy.backend.behavior: policy.backend}, policy.path, policy.deterministic
        )
    if policy == RANDOM or (isinstance(policy, str) and policy.lower() == RANDOM and not Path(policy).exists()):
        return EvalPolicy(RANDOM, None)
    if isinstance(policy, str | os.PathLike):
        return EvalPolicy(os.fspath(policy), _load_networks(user_path(policy)), user_path(policy))
    from drillyard.acting.actor_backend import ActorBackend
    from drillyard.networks.actor import Actor

    if not isinstance(policy, Actor):
        raise InputError(f"A policy is a path, or what load_policy returns, and not a {type(policy).__name__}.")
    return EvalPolicy("the actor", {"": ActorBackend(policy, "")})


def _load_networks(path: Path) -> dict[str, Backend]:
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
        return {network.behavior: network for network in map(OnnxBackend, models)}
    from drillyard.acting.actor_backend import ActorBackend
    from drillyard.checkpoints.store import find_checkpoints, open_checkpoint

    with distrusting(path):
        checkpoints = map(open_checkpoint, find_checkpoints(path).values())
        return {each.behavior: ActorBackend(each.build_actor(), each.behavior, each) for each in checkpoints}
