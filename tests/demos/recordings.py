"""Demonstrations for tests: files laid out as Unity writes them, and scripted experts of the built-in scenes."""

import numpy as np

from drillyard.demos.demo_file import write_demo
from drillyard.demos.demonstrations import Demonstrations
from drillyard.envs.scenes import make_scene
from drillyard.envs.unity.decoding import add_records, brain_parameters
from drillyard.envs.unity.encoding import varint
from drillyard.envs.unity.schema import message_class
from drillyard.evaluation.recording import record
from drillyard.specs import TERMINATED, ActionSpec, BehaviorSpec, ObservationSpec, Steps

CHOICE = BehaviorSpec((ObservationSpec("x", (1,)),), ActionSpec(0, (9,)))
# Observation, then the choice, reward and ending that led to it. From observation n the agent chooses n.
TWO_EPISODES = [(1, [0], 0, 0), (2, [1], 0.5, 0), (3, [2], 1, 1), (4, [0], 0, 0), (5, [4], 2, 2)]


def framed(message):
    return varint(message.ByteSize()) + message.SerializeToString()


def unity_bytes(records=TWO_EPISODES, spec=CHOICE, count=None, field="discrete_actions", package=(4, 1, 0)):
    seen, actions, rewards, endings = zip(*records, strict=True)
    observations = np.array(seen, spec.observations[0].dtype).reshape(len(records), *spec.observations[0].shape)
    infos = message_class("unity_rl_output", "UnityRLOutputProto").ListAgentInfoProto().value
    add_records(
        infos, Steps(np.full(len(records), 77), [observations], np.float32(rewards), np.int8(endings)), spec, package
    )
    pair = message_class("agent_info_action_pair", "AgentInfoActionPairProto")
    pairs = [pair(agent_info=info, action_info={field: action}) for info, action in zip(infos, actions, strict=True)]
    metadata = message_class("demonstration_meta", "DemonstrationMetaProto")(
        api_version=1, demonstration_name="test", number_steps=len(records) if count is None else count
    )
    return framed(metadata).ljust(33, b"\0") + b"".join(
        map(framed, [brain_parameters("Toy?team=0", spec.actions), *pairs])
    )


def random_demo(path, scene, episodes=4, options=None):
    write_demo(path, record("random", f"builtin:{scene}", episodes, False, 0, None, env_kwargs=options))
    return str(path)


def write_episodes(path, behavior, spec, episodes):
    """Each episode is a list of (observations, continuous, discrete). Its last observation is repeated to close it."""
    rows = [row for episode in episodes for row in (*episode, episode[-1])]
    is_final = np.concatenate([np.arange(len(episode) + 1) == len(episode) for episode in episodes])
    seen, continuous, discrete = zip(*rows, strict=True)
    columns = {f"obs_{index}": np.float32(values) for index, values in enumerate(zip(*seen, strict=True))}
    columns |= {"continuous": np.float32(continuous), "discrete": np.array(discrete, np.int64)}
    columns |= {"reward": np.zeros(len(rows), np.float32), "ending": np.int8(np.roll(is_final, -1) * TERMINATED)}
    write_demo(path, Demonstrations.from_rows("expert", behavior, spec, columns, is_final, len(spec.actions.branches)))
    return str(path)


def match_expert(path, episodes=256):
    """Copies the dials and the lamps."""
    scene = make_scene("match", 5, {"agents": episodes})
    ((dials, lamps),) = (steps.observations for steps in scene.reset().values())
    choices = np.stack([lamps[:, :3].argmax(1), lamps[:, 3:].argmax(1)], 1)
    steps = [[((dials[i], lamps[i]), dials[i], choices[i])] for i in range(episodes)]
    return write_episodes(path, "Match", scene.specs["Match"], steps)
