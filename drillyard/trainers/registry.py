"""The algorithms by `trainer_type`."""

from drillyard.trainers.optimizer import Optimizer
from drillyard.trainers.poca import POCA
from drillyard.trainers.ppo import PPO
from drillyard.trainers.sac import SAC

OPTIMIZERS: dict[str, type[Optimizer]] = {"ppo": PPO, "sac": SAC, "poca": POCA}
