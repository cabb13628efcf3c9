"""Prints the agent steps a second that `mlagents_envs` makes with random actions. Run it in that package's own Python.

python step_mlagents_envs.py STEPS PLAYER ARGUMENT...
"""

import sys
import time

from mlagents_envs.environment import UnityEnvironment
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel
from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel

wanted, player, *arguments = sys.argv[1:]
engine = EngineConfigurationChannel()
engine.set_configuration_parameters(time_scale=20)
channels = [engine, StatsSideChannel()]  # Without the second it logs a warning for each statistic.
env = UnityEnvironment(player, base_port=6405, seed=1, additional_args=arguments, side_channels=channels)
env.reset()
((name, spec),) = env.behavior_specs.items()
steps, started = 0, time.perf_counter()
while steps < int(wanted):
    deciding, _ = env.get_steps(name)
    env.set_actions(name, spec.action_spec.random_action(len(deciding)))
    env.step()
    steps += len(deciding)
print(steps / (time.perf_counter() - started))
env.close()
