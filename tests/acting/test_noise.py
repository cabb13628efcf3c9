import numpy as np
import pytest
import torch

from drillyard.specs import GOES_ON, TERMINATED
from tests.helpers import ONE_NUMBER, make_collector, make_optimizer, steps_of


def actions_over_time(hold, steps=300, agents=20, ends=False):
    """[steps, agents] of each kind, from a policy that ignores what it sees."""
    sac = make_optimizer(ONE_NUMBER, trainer_type="sac", hyperparameters={"noise_hold": hold})
    for parameter in sac.actor.parameters():
        torch.nn.init.zeros_(parameter)
    collector, taken = make_collector(sac), []
    for step in range(steps):
        order = np.random.default_rng(step).permutation(agents)
        rows = [(i, 0, 0, end) for end in ([TERMINATED] * (ends and step > 0) + [GOES_ON]) for i in order]
        collector.observe(steps_of(*rows))
        collector.flush()
        taken.append(np.hstack(collector.act())[np.argsort(order)])
    return np.moveaxis(taken, 2, 0)


@pytest.mark.parametrize(("hold", "ends", "repeats"), [(1, False, 0), (8, False, 0.56), (8, True, 0)])
def test_each_agent_holds_its_noise_within_an_episode_and_acts_as_randomly_as_ever(hold, ends, repeats):
    """With chances in proportion to k ** -1.5 up to 8, a hold lasts 2.27 steps on average."""
    continuous, discrete = actions_over_time(hold, ends=ends)
    is_held = continuous[1:] == continuous[:-1]
    assert is_held.mean() == pytest.approx(repeats, abs=0.03)
    assert (discrete[1:] == discrete[:-1])[is_held].all()
    assert np.arctanh(continuous).std() == pytest.approx(1, abs=0.06)
    assert discrete.mean() == pytest.approx(0.5, abs=0.04)
