from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import gaussian_kde

from drillyard.specs import TRUNCATED
from drillyard.trainers.goal_choice import log_densities
from tests.helpers import batch_at, make_collector, make_optimizer
from tests.trainers.test_hindsight import SPEC, learner, one_episode, report

CROWD = [*np.linspace(0, 1, 60), *[5.0] * 6, *[-9.0] * 2]  # Dense near 0, sparse at 5 and sparsest at -9.


def test_the_density_is_scipys_up_to_a_constant():
    samples, points = np.random.default_rng(0).normal(1000, 30, (500, 1)), np.linspace(940, 1060, 300)[:, None]
    reference = gaussian_kde(samples[:, 0], 0.1 * samples.std() / samples.std(ddof=1)).logpdf(points[:, 0])
    assert np.ptp(log_densities(points, samples, 0.1) - reference) < 0.01


@pytest.mark.parametrize(("cutoff", "chosen"), [(None, -9), (-10, -9), (-6, 5), (-0.5, pytest.approx(0, abs=0.05))])
def test_the_goal_is_the_sparsest_within_reach_or_else_the_nearest_to_it(cutoff, chosen):
    chooser = one_episode(learner(self_chosen_goals={"cutoff": cutoff, "candidates": 500}), CROWD, 99).goal_chooser
    chooser._values = lambda observations: -1 - observations[1].abs()
    chooser.propose()
    assert chooser.proposal.goals.tolist() == [[chosen]]


def test_by_novelty_the_goal_is_the_state_that_rnd_has_not_learned():
    own = {"hindsight": {"tolerance": 0.1, "self_chosen_goals": {"by": "novelty", "cutoff": None, "candidates": 500}}}
    signals = {"extrinsic": {}, "rnd": {"strength": 0, "learning_rate": 0.01, "network_settings": {"hidden_units": 16}}}
    optimizer = make_optimizer(SPEC, trainer_type="dqn", hyperparameters=own, reward_signals=signals)
    one_episode(optimizer, [*[0.0, 9.0] * 20, 4.0, 0.0], 99)
    for _ in range(100):
        optimizer.signals.update(batch_at(optimizer, [0, 1]).now)
    optimizer.goal_chooser.propose()
    assert optimizer.exploration(0).goals.goals.tolist() == [[4.0]]


def test_the_cutoff_follows_the_success_rate_between_its_start_and_its_floor():
    chooser = learner(gamma=0.9, self_chosen_goals=True).goal_chooser
    chooser._longest_episode, chooser._lowest_value, cutoffs = 10, -99, []
    for successes in (0, 7, 10, 10, 10, 3, 0, 0, 0):
        for episode in range(10):
            chooser._count_outcome(episode < successes)
        cutoffs.append(chooser.cutoff.item())
    floor = -(1 - 0.9**8) / 0.1
    assert cutoffs == pytest.approx([-3, -4, -5, floor, floor, floor + 1, floor + 2, -3, -3])


def test_an_episode_keeps_its_goal_and_grows_restless_at_it():
    collector = make_collector(learner(self_chosen_goals={"restlessness": 0.25}))
    policy, restlessness = collector.policy, []
    act, policy.decide = policy.decide, lambda *given: restlessness.extend(given[3].tolist()) or act(*given)
    for goal, achieved, ending in ((1, 0, 0), (2, 1, 0), (2, 3, 0), (2, 1, 0), (2, 1, TRUNCATED), (2, 1, 0)):
        proposal = replace(policy.exploration.goals, goals=np.float32([[goal]]))
        policy.exploration = replace(policy.exploration, goals=proposal)
        report(collector, (0, achieved, 99, ending))
    columns = collector.flush().columns
    assert columns["obs_1"][:, 0].tolist() == [1, 1, 1, 1, 1, 2]
    assert (columns["desired"] == 99).all()
    assert restlessness == [0, 0.25, 0.25, 0.5, 0]


def test_reach_is_judged_without_the_shaping_and_the_strength():
    own = {"hindsight": {"tolerance": 0.1, "distance_shaping": 0.5, "self_chosen_goals": True}}
    signals = {"extrinsic": {"strength": 2}}
    chooser = make_optimizer(SPEC, trainer_type="dqn", hyperparameters=own, reward_signals=signals).goal_chooser
    chooser._values = lambda observations: torch.tensor([[2 * (-4 + 0.5 * 6)]])
    assert chooser._values_from([np.float32([1]), np.float32([99])], np.float32([[7]])).tolist() == [-4]
