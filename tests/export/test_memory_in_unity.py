"""Unity runs a model once more for an agent whose episode has ended, and keeps that memory for its next episode."""

import gymnasium
import numpy as np
import onnx
import pytest

from drillyard.acting.collector import Collector
from drillyard.export.model import build_model
from tests.export.contract import assert_unity_loads
from tests.export.models import Model
from tests.helpers import ONE_NUMBER, feed, make_collector, make_optimizer
from tests.networks.actors import HYBRID, make_actor, sensor
from tests.run.tiny import settings, train


@pytest.mark.parametrize("network", [{"traces": [0.8]}, {"memory": {"memory_size": 8}}, {"memory": {"type": "gru"}}])
def test_a_row_of_zeros_leaves_a_blank_memory_and_no_other_row_does(network):
    actor = make_actor([sensor(3), sensor(1, 20, 20)], HYBRID, normalize=True, **network)
    assert_unity_loads(model := build_model(actor, "Agent", "sentis"), actor.spec, actor.memory_size)
    vectors, memories = np.zeros((3, 3)), np.zeros((3, 1, actor.memory_size))
    vectors[1, 2], memories[2, 0, 0] = -0.01, 0.5
    masks = np.ones((3, sum(HYBRID.branches)))
    given = Model(model)(obs_0=vectors, obs_1=np.zeros((3, 1, 20, 20)), recurrent_in=memories, action_masks=masks)
    assert given["recurrent_out"].any((1, 2)).tolist() == [False, True, True]


FIRST, OTHER, LAST = [1] * 6 + [0], [2] * 6 + [0], [1] * 7


class Count(gymnasium.Env):
    """Press at the first of four steps only. The second looks like it, and the last nearly so."""

    observation_space, action_space = gymnasium.spaces.Box(0, 9, (7,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return np.float32(FIRST), {}

    def step(self, action):
        reward, self.age = float(action == (self.age == 0)), self.age + 1
        return np.float32([FIRST, FIRST, OTHER, LAST, LAST][self.age]), reward, self.age == 4, False, {}


def test_in_training_half_of_the_episodes_start_from_what_a_last_observation_leaves():
    policy = make_collector(make_optimizer(ONE_NUMBER, network_settings={"traces": [0.5]})).policy
    collector = Collector(policy, 0, trains=True)
    feed(collector, [(0, 1, 0, 0)], *[[(0, 4, 0, 0)], [(0, 9, 0, 1), (0, 1, 0, 0)]] * 100)
    columns = collector.flush().columns
    first = columns["obs_1"][columns["step"] == 0, 0]
    assert set(first.tolist()) == {0, 2} and 35 < (first == 2).sum() < 65


def test_a_trained_model_ignores_what_its_last_observation_leaves(tmp_path):
    quick = {"learning_rate": 0.02, "num_epoch": 4, "buffer_size": 128}
    signals = {"extrinsic": {"gamma": 0.1}}
    behavior = settings({"traces": [0.1]}, quick, max_steps=1500, summary_freq=1500, reward_signals=signals)
    model = Model(onnx.load(train(tmp_path / "a", Count(), behavior).models["Count"]))

    def run(observation, memory):
        given = model(obs_0=np.array([observation]), recurrent_in=memory, action_masks=np.ones((1, 2)))
        return given["deterministic_discrete_actions"].item(), given["recurrent_out"]

    blank = np.zeros((1, 1, 7))
    first, after = run(FIRST, blank)
    assert (first, run(FIRST, after)[0]) == (1, 0)
    leftover = run(LAST, blank)[1]
    first, after = run(FIRST, leftover)
    assert (first, run(FIRST, after)[0]) == (1, 0)
