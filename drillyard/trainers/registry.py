"""From a `trainer_type` to its algorithm. A built-in name only abbreviates an import path."""

from drillyard.system.plugins import import_subclass, user_errors
from drillyard.trainers.optimizer import Optimizer, Setup

BUILT_IN = {
    "ppo": "drillyard.trainers.ppo:PPO",
    "sac": "drillyard.trainers.sac:SAC",
    "poca": "drillyard.trainers.poca:POCA",
    "dqn": "drillyard.trainers.dqn:DQN",
    "td3": "drillyard.trainers.td3:TD3",
}


def optimizer_class(trainer_type: str) -> type[Optimizer]:
    found: type[Optimizer] = import_subclass(BUILT_IN.get(trainer_type, trainer_type), Optimizer, "trainer_type")
    return found


def build_optimizer(setup: Setup) -> Optimizer:
    with user_errors(f"the trainer '{setup.settings.trainer_type}'"):
        optimizer = optimizer_class(setup.settings.trainer_type)(setup)
        optimizer.prepare()
    return optimizer.to(setup.device)
