"""Unity runs a model once more for an agent whose episode has ended, and keeps that memory for its next episode."""

import gymnasium
import numpy as np
import onnx
import pytest

from drillyard.acting.policy import Exploration
from tests.export.models import Model
from tests.helpers import ONE_NUMBER, feed, make_collector, make_optimizer
from tests.run.tiny import settings, train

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


def first_memories(first_seen, trains=True):
    optimizer = make_optimizer(ONE_NUMBER, network_settings={"memory": {"memory_size": 2}})
    for weights in optimizer.actor.parameters():
        weights.data += 0.1  # Biases start at 0, and zeros would then leave nothing.
    collector = make_collector(optimizer)
    if not trains:
        collector.policy.exploration = Exploration()
    feed(collector, [(0, first_seen, 0, 0)], *[[(0, 4, 0, 0)], [(0, 9, 0, 1), (0, first_seen, 0, 0)]] * 400)
    columns = collector.flush().columns
    return columns["memory"][columns["step"] == 0, 0], collector.policy


def left_by(policy, seen):
    return policy.decide([np.float32([[seen]])], None, np.zeros((1, 2), np.float32))["memory_after"][0, 0]


def test_in_training_half_of_the_episodes_start_from_what_zeros_or_a_last_observation_leave():
    memories, policy = first_memories(1)
    shares = [(memories == each).mean() for each in (0, left_by(policy, 0), left_by(policy, 4))]
    assert shares == pytest.approx([0.5, 0.25, 0.25], abs=0.06)


def test_an_episode_that_starts_with_zeros_is_not_trained_to_miscount_its_steps():
    memories, policy = first_memories(0)
    assert set(memories.tolist()) == {0, left_by(policy, 4)}


def test_a_policy_that_only_plays_starts_every_episode_blank():
    assert not first_memories(1, trains=False)[0].any()


def test_a_trained_model_ignores_what_a_finished_row_leaves(tmp_path):
    quick = {"learning_rate": 0.01, "num_epoch": 4, "buffer_size": 128}
    signals = {"extrinsic": {"gamma": 0.1}}
    behavior = settings({"traces": [0.1]}, quick, max_steps=3000, summary_freq=3000, reward_signals=signals)
    model = Model(onnx.load(train(tmp_path / "a", Count(), behavior).models["Count"]))

    def run(observation, memory):
        given = model(obs_0=np.array([observation]), recurrent_in=memory, action_masks=np.ones((1, 2)))
        return given["deterministic_discrete_actions"].item(), given["recurrent_out"]

    blank = np.zeros((1, 1, 7))
    for memory in (blank, run(LAST, blank)[1], run([0] * 7, blank)[1]):
        first, after = run(FIRST, memory)
        assert (first, run(FIRST, after)[0]) == (1, 0)
