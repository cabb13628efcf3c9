"""Sequences keep their length, and their loss stays finite, however the agents and episodes fall."""

import numpy as np
import pytest

import drillyard
from tests.helpers import ONE_NUMBER, batch_at, feed, make_collector, make_optimizer
from tests.rivals import serve
from tests.run.tiny import saved

NETWORK = {"hidden_units": 8, "memory": {"sequence_length": 4, "memory_size": 8}}


@pytest.mark.parametrize("trainer", ["ppo", "poca"])
def test_a_rollout_holds_a_whole_sequence_of_each_of_many_agents(trainer):
    sizes = {"batch_size": 8, "buffer_size": 32}
    optimizer = make_optimizer(ONE_NUMBER, trainer_type=trainer, hyperparameters=sizes, network_settings=NETWORK)
    collector, steps_each = make_collector(optimizer), -1
    while optimizer.steps_until_update() > 0:
        feed(collector, [(agent, 0, 0, 0) for agent in range(40)])
        optimizer.add(collector.flush())
        steps_each += 1
    assert steps_each == 4


@pytest.mark.parametrize("is_prioritized", [False, True])
def test_exactly_the_starts_with_a_step_after_their_burn_in_are_drawn(is_prioritized):
    own = {"batch_size": 8, "burn_in": 3, "prioritized_replay": is_prioritized}
    optimizer = make_optimizer(ONE_NUMBER, trainer_type="sac", hyperparameters=own, network_settings=NETWORK)
    collector, lengths = make_collector(optimizer), (2, 7, 8, 13)
    for step in range(14):  # A chunk for each step, so that a burn-in is never whole when its start arrives.
        feed(collector, [(length, 100 * length + step, 0, step == length) for length in lengths if step <= length])
        optimizer.add(collector.flush())
    rows, columns = optimizer.replay.draw(500, 0).starts, optimizer.replay.table.columns
    assert set(columns["obs_0"][rows, 0]) == {200, 700, 800, 804, 1300, 1304, 1308}
    assert np.all(batch_at(optimizer, rows).tensors["weights"].view(500, -1).sum(1).numpy() > 0)


def test_the_buffer_counts_the_padding_of_sequences_as_in_mlagents(tmp_path, monkeypatch):
    """Episodes of 2 steps fill a quarter of a sequence of 8."""
    serve(monkeypatch, pairs=1, rounds=2)
    own = {"hyperparameters": {"buffer_size": 256, "batch_size": 64, "num_epoch": 1}, "max_steps": 256 + 4 * 64}
    network = {"hidden_units": 8, "memory": {"sequence_length": 8, "memory_size": 8}}
    config = {"default_settings": own | {"network_settings": network}}
    result = drillyard.train(config, env="builtin:throws", results_dir=tmp_path)
    assert saved(result.run_folder, "Throws").state["policy_version"] == 5
