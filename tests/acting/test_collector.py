import gc
import tracemalloc

import numpy as np
import pytest

from drillyard.envs.pool import GENERATION_SHIFT
from drillyard.errors import RunError
from drillyard.specs import GOES_ON, TERMINATED, TRUNCATED
from tests.helpers import ONE_NUMBER, feed, make_collector, make_optimizer, steps_of, sums_of, transitions_in


@pytest.fixture
def collector():
    return make_collector(make_optimizer(ONE_NUMBER))


def test_a_reward_belongs_to_the_action_before_it_and_a_first_reward_only_to_the_score(collector):
    feed(collector, [(7, 1, 99, GOES_ON)], [(7, 2, 0.5, GOES_ON)])
    episodes = collector.observe(steps_of((7, 3, 0.25, TRUNCATED), (7, 4, 99, GOES_ON)))
    assert sums_of(episodes) == [(99.75, 0, 2)]
    assert transitions_in(collector.flush().columns) == [(1, 0.5, GOES_ON, 2), (2, 0.25, TRUNCATED, 3)]


def test_one_step_episodes_count_and_get_ids_of_their_own(collector):
    feed(collector, [(0, 1, 0, GOES_ON)], [(0, 2, 1, TERMINATED), (0, 3, 0, GOES_ON)])
    assert sums_of(collector.observe(steps_of((0, 4, 2, TERMINATED)))) == [(2, 0, 1)]
    assert collector.act() is None
    assert collector.flush().columns["episode"].tolist() == [0, 0, 1, 1]


def test_the_end_of_an_unknown_agent_is_passed_over(collector):
    assert collector.observe(steps_of((5, 1, 1, TERMINATED), (6, 2, 0, GOES_ON))) == []
    assert len(collector.act().continuous) == 1
    assert collector.flush().columns["obs_0"].tolist() == [[2]]


def test_the_stored_action_is_the_one_that_was_sent_also_across_a_flush(collector):
    collector.observe(steps_of((0, 1, 0, GOES_ON), (1, 2, 0, GOES_ON)))
    collector.flush()
    sent = collector.act()
    collector.observe(steps_of((1, 3, 0, GOES_ON)))
    columns = collector.flush().columns
    np.testing.assert_array_equal(columns["continuous"][:2], sent.continuous)
    np.testing.assert_array_equal(columns["discrete"][:2], sent.discrete)
    assert columns["next"].tolist() == [-1, 2, -1]


def test_a_lost_worker_costs_only_its_own_open_decisions(collector):
    other = 1 << GENERATION_SHIFT
    feed(collector, [(0, 1, 0, GOES_ON), (other, 2, 0, GOES_ON)], [(0, 3, 1, GOES_ON), (other, 4, 1, GOES_ON)])
    collector.forget(generation=0)
    feed(collector, [(other, 5, 1, GOES_ON)])
    chunk = collector.flush()
    assert transitions_in(chunk.columns) == [(1, 1, 0, 3), (2, 1, 0, 4), (4, 1, 0, 5)]
    assert chunk.columns["obs_0"][chunk.held].tolist() == [[5]]


def test_each_agent_has_its_own_memory_which_is_blank_at_an_episodes_start():
    network = {"hidden_units": 8, "memory": {"memory_size": 4, "sequence_length": 2}}
    together, alone = (make_collector(make_optimizer(ONE_NUMBER, network_settings=network)) for _ in range(2))
    feed(together, [(0, 1, 0, 0), (1, -3, 0, 0)], [(1, 5, 0, 0)], [(0, 2, 0, 0), (1, 6, 0, 1), (1, 7, 0, 0)])
    feed(alone, [(0, 1, 0, 0)], [(0, 2, 0, 0)])
    columns = together.flush().columns
    memory_at = dict(zip(columns["obs_0"][:, 0], columns["memory"], strict=True))
    np.testing.assert_allclose(memory_at[2], alone.flush().columns["memory"][1], atol=1e-6)
    assert memory_at[2].any()
    assert not memory_at[1].any()
    assert not memory_at[7].any()


def test_memory_stays_flat_when_every_episode_has_a_new_agent(collector):
    def play(first, count):
        for agent in range(first, first + count):
            collector.observe(steps_of((agent - 1, 0, 1, TERMINATED), (agent, 0, 0, GOES_ON)))
            collector.order.release(collector.time)
            if agent % 10 == 0:
                collector.flush()
        gc.collect()
        # By file, since threads that other tests have left also allocate.
        own = [tracemalloc.Filter(True, f"*drillyard?{package}?*") for package in ("acting", "experience")]
        return sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces(own).traces)

    tracemalloc.start()
    try:
        before, after = play(1, 200), play(201, 1000)
    finally:
        tracemalloc.stop()
    assert before
    assert after - before < 10_000


def test_an_action_that_is_not_finite_is_never_sent(collector):
    collector.policy.backend.actor.continuous.mean.bias.data.fill_(np.nan)
    collector.observe(steps_of((0, 1, 0, GOES_ON)))
    with pytest.raises(RunError, match="not finite"):
        collector.act()
