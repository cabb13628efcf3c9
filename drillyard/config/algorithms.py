"""What each `trainer_type` is. It lies here, so that a config is checked without loading torch."""

from collections.abc import Iterable
from dataclasses import dataclass

from drillyard.config.hyperparameters import (
    DQNHyperparameters,
    Hyperparameters,
    OnPolicyHyperparameters,
    PPOHyperparameters,
    SACHyperparameters,
    TD3Hyperparameters,
)
from drillyard.errors import suggest
from drillyard.system.plugins import import_object

AUTO = "auto"  # Stands for a row that is chosen when the behavior first reports. See auto.py.


@dataclass(frozen=True)
class Algorithm:
    optimizer: str  # MODULE:CLASS
    hyperparameters: type[Hyperparameters] | None = None  # None: the class's own, which takes importing it.
    continuous: bool = True  # The kinds of action that it can learn.
    discrete: bool = True
    uses_groups: bool = False  # Whether it shares out a group's rewards.
    entropy_setting: str = "beta"  # What to raise when its policy's entropy has collapsed.
    is_explorer: bool = False  # Whether it saves data sets by default, when it seeks only novelty.


ALGORITHMS = {
    "ppo": Algorithm("drillyard.trainers.ppo:PPO", PPOHyperparameters),
    "sac": Algorithm("drillyard.trainers.sac:SAC", SACHyperparameters, entropy_setting="the target entropy"),
    "poca": Algorithm("drillyard.trainers.poca:POCA", OnPolicyHyperparameters, uses_groups=True),
    "dqn": Algorithm("drillyard.trainers.dqn:DQN", DQNHyperparameters, continuous=False),
    "td3": Algorithm("drillyard.trainers.td3:TD3", TD3Hyperparameters, discrete=False, is_explorer=True),
}


def algorithm_of(trainer_type: str) -> Algorithm:
    """A row of the table, or one for a user's import path."""
    if trainer_type not in ALGORITHMS and ":" not in trainer_type:
        hint = suggest(trainer_type, [*ALGORITHMS, AUTO])
        raise ValueError(f"unknown trainer '{trainer_type}'. {hint} Name one of your own as MODULE:CLASS")
    return ALGORITHMS.get(trainer_type) or Algorithm(trainer_type)


def hyperparameters_of(trainer_type: str, keys: Iterable[str] = ()) -> type[Hyperparameters]:
    """Under `auto`, the `keys` that are written tell whose they are."""
    if trainer_type == AUTO:
        only_sac = SACHyperparameters.model_fields.keys() - OnPolicyHyperparameters.model_fields.keys()
        return OnPolicyHyperparameters if only_sac.isdisjoint(keys) else SACHyperparameters
    algorithm = algorithm_of(trainer_type)
    model = algorithm.hyperparameters or getattr(
        import_object(algorithm.optimizer, "trainer_type"), "Hyperparameters", None
    )
    if not (isinstance(model, type) and issubclass(model, Hyperparameters)):
        raise ValueError(
            f"'{trainer_type}' must be a subclass of drillyard.OffPolicyOptimizer or OnPolicyOptimizer, and its "
            "Hyperparameters a subclass of theirs"
        )
    return model
