"""The algorithms by `trainer_type`."""

from drillyard.trainers.optimizer import Optimizer
from drillyard.trainers.ppo import PPO

OPTIMIZERS: dict[str, type[Optimizer]] = {"ppo": PPO}
