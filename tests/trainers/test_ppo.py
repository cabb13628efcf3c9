import math

import numpy as np
import pytest
import torch

from drillyard.specs import GOES_ON, TERMINATED, TRUNCATED
from tests.helpers import ONE_NUMBER, feed, make_collector, make_optimizer, play

MEMORY = {"hidden_units": 16, "memory": {"memory_size": 8, "sequence_length": 3}}


def returns_with_constant_value(value, ending, **settings):
    """Of a three-step episode with rewards 1, 2 and 4."""
    signals = {"extrinsic": {"gamma": 0.5, "strength": 2}}
    ppo = make_optimizer(ONE_NUMBER, reward_signals=signals, hyperparameters={"lambd": 1}, **settings)
    torch.nn.init.zeros_(ppo.values["extrinsic"].weight)
    torch.nn.init.constant_(ppo.values["extrinsic"].bias, value)
    collector = make_collector(ppo)
    feed(collector, [(0, 0, 0, GOES_ON)], [(0, 0, 1, GOES_ON)], [(0, 0, 2, GOES_ON)], [(0, 0, 4, ending)])
    ppo.add(collector.flush())
    assert ppo.reported["Policy/Extrinsic Reward"] == ([14] if ending else [])
    with torch.no_grad():
        return ppo.estimate(ppo.table.filled())["returns"][:3, 0].tolist()


def test_a_real_end_has_no_future_but_a_time_limit_and_an_open_episode_bootstrap():
    assert returns_with_constant_value(16, TERMINATED) == [6, 8, 8]
    assert returns_with_constant_value(16, TRUNCATED) == returns_with_constant_value(16, GOES_ON) == [8, 12, 16]


def test_time_horizon_is_the_longest_trace():
    assert returns_with_constant_value(32, TERMINATED, time_horizon=2) == [12, 20, 8]


@pytest.mark.parametrize(
    ("scene", "network"),
    [
        ("match", {"normalize": True}),
        ("remember", MEMORY | {"normalize": True}),
        ("remember", {"memory": {"memory_size": 8, "sequence_length": 4, "type": "gru"}}),
        ("spot", {}),
        ("crowd", {}),
        ("obey", {}),
    ],
)
def test_the_ratio_is_one_before_any_step_of_any_update(scene, network):
    frozen = {"learning_rate": 0, "batch_size": 24, "buffer_size": 24, "num_epoch": 1}
    ppo = play(scene, 30, options={"agents": 4}, hyperparameters=frozen, network_settings={"hidden_units": 8} | network)
    ppo.learn(0)
    assert ppo.reported["Policy/Approx KL"][0] < 1e-9


@pytest.mark.parametrize("shared", [False, True])
def test_a_recurrent_critics_values_do_not_depend_on_where_a_rollout_was_cut(shared):
    frozen = {"learning_rate": 0, "batch_size": 6, "buffer_size": 6, "shared_critic": shared}

    def last_values(cut):
        ppo = make_optimizer(ONE_NUMBER, hyperparameters=frozen, network_settings=MEMORY)
        collector = make_collector(ppo)
        for step in range(6):
            feed(collector, [(0, step, 0, GOES_ON), (1, -step, 0, GOES_ON)])
            ppo.add(collector.flush())
            if step == cut:
                ppo.learn(0)
        with torch.no_grad():
            return ppo.estimate(ppo.table.filled())["returns"][-2:]

    np.testing.assert_allclose(last_values(cut=3), last_values(cut=None), atol=1e-6)


@pytest.mark.parametrize("transitions", [1, 2, 5])
def test_every_remainder_of_a_batch_gives_finite_weights(transitions):
    ppo = make_optimizer(ONE_NUMBER, hyperparameters={"batch_size": 4, "buffer_size": transitions})
    collector = make_collector(ppo)
    feed(collector, *([(0, step, 1, GOES_ON)] for step in range(transitions + 1)))
    ppo.add(collector.flush())
    ppo.learn(0)
    assert ppo.adam.steps == 3
    assert all(parameter.isfinite().all() for parameter in ppo.parameters())


def test_schedules_fall_linearly_to_their_floors():
    ppo = play("match", 3, max_steps=100, hyperparameters={"learning_rate": 0.01, "epsilon": 0.3, "beta": 0.1})
    ppo.learn(50)
    logged = [ppo.reported[f"Policy/{name}"][0] for name in ("Learning Rate", "Epsilon", "Beta")]
    assert logged == pytest.approx([0.005, 0.2, 0.050005])


def test_entropy_is_the_mean_over_continuous_actions_plus_the_sum_over_branches():
    ppo = play("balance", 3, hyperparameters={"learning_rate": 0})
    ppo.learn(0)
    assert ppo.reported["Policy/Entropy"] == pytest.approx([1.419], abs=1e-3)
    ppo = make_optimizer(ONE_NUMBER, hyperparameters={"learning_rate": 0})
    feed(collector := make_collector(ppo), [(0, 0, 0, GOES_ON)], [(0, 0, 0, GOES_ON)])
    ppo.add(collector.flush())
    ppo.learn(0)
    assert ppo.reported["Policy/Entropy"] == pytest.approx([1.419 + math.log(2)], abs=1e-3)


@pytest.mark.parametrize(("ratio", "expected"), [("per_action", 0.0), ("joint", (1.15**2 - 1.2) / 2)])
def test_the_joint_ratio_is_clipped_where_its_parts_are_not(ratio, expected):
    ppo = make_optimizer(ONE_NUMBER, hyperparameters={"learning_rate": 0, "num_epoch": 1, "ratio": ratio})
    feed(collector := make_collector(ppo), [(0, 0, 0, 0), (1, 0, 0, 0)], [(0, 0, 1, 1), (1, 0, -1, 1)])
    chunk = collector.flush()
    chunk.columns["log_probs"] -= math.log(1.15)
    ppo.add(chunk)
    ppo.learn(0)
    assert ppo.reported["Losses/Policy Loss"] == pytest.approx([expected], abs=1e-5)


def test_the_normalizer_counts_each_transition_once():
    ppo = play("balance", 11, network_settings={"normalize": True, "hidden_units": 8})
    moments = ppo.actor.preprocessor.normalizers["0"].moments
    assert moments.count[0] == 0
    ppo.learn(0)
    ppo.play_on(10)
    ppo.learn(0)
    assert moments.count[0] == 12 * 20
