"""Prints the agent steps a second that `mlagents_envs` makes with random actions. Run it in that package's own Python.

python step_mlagents_envs.py STEPS PLAYER ARGUMENT...
"""

import sys
import time

from mlagents_envs.environment import UnityEnvironment

wanted, player, *arguments = sys.argv[1:]
env = UnityEnvironment(player, base_port=6405, seed=1, additional_args=arguments)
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
