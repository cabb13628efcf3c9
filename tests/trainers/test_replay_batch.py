import numpy as np
import pytest

from drillyard.experience.chunk import keys
from drillyard.specs import GOES_ON, TERMINATED, TRUNCATED
from tests.helpers import ONE_NUMBER, batch_at, feed, make_collector, make_optimizer


def sampled(starts, ending, rewards=(1, 2, 4), network=None, **hyperparameters):
    """From one episode whose observations count its steps, and the start of the next."""
    sac = make_optimizer(
        ONE_NUMBER,
        trainer_type="sac",
        hyperparameters=hyperparameters,
        reward_signals={"extrinsic": {"gamma": 0.5}},
        network_settings=network or {},
    )
    reports = [[(0, step, reward, GOES_ON)] for step, reward in enumerate((0, *rewards[:-1]))]
    last = [(0, len(rewards), rewards[-1], ending)]
    feed(collector := make_collector(sac), *reports, last, *([(0, 50, 99, 0)] for _ in range(3) if ending))
    sac.add(collector.flush())
    sample = batch_at(sac, starts)
    seen_later = sample.later["obs_0"][sample.tensors.get("bootstraps", slice(None))]
    return sample, [
        column[:, 0].tolist() for column in (sample.tensors["returns"], sample.tensors["discounts"], seen_later)
    ]


@pytest.mark.parametrize(("ending", "future"), [(TERMINATED, 0), (TRUNCATED, 1), (GOES_ON, 1)])
def test_n_step_returns_stop_at_an_episodes_end_and_bootstrap_unless_it_terminated(ending, future):
    _, (returns, discounts, seen_later) = sampled([0, 1, 2], ending, n_steps=2)
    assert returns == [2, 4, 4]
    assert discounts == [0.25, 0.25 * future, 0.5 * future]
    assert seen_later == [2, 3, 3]


def test_sequences_are_padded_at_the_end_and_burn_in_only_after_an_episodes_start():
    network = {"memory": {"sequence_length": 2, "memory_size": 4}}
    sample, (returns, _, seen_later) = sampled(
        [0, 2, 4], TRUNCATED, (1, 2, 4, 8, 16, 32), network, burn_in=1, n_steps=2
    )
    learned = sample.tensors["weights"].numpy() == 1
    assert learned.reshape(3, 3).tolist() == [[True, True, True], [False, True, True], [False, True, False]]
    assert sample.now["obs_0"][learned, 0].tolist() == [0, 1, 2, 3, 4, 5]
    assert np.array(returns)[learned].tolist() == [2, 4, 8, 16, 32, 32]
    assert np.array(seen_later)[learned].tolist() == [2, 3, 4, 5, 6, 6]
    assert sample.now.gather(keys("critic_memory"))["critic_memory"].any(1).tolist() == [False, True, True]
