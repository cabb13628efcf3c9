import numpy as np
import pytest
import torch

from drillyard.config.signals import SignalSettings
from drillyard.reward_signals.rarity import RewardRarity, RunningCosts
from drillyard.reward_signals.scales import SCALES
from drillyard.specs import GOES_ON, TERMINATED, TRUNCATED
from tests.helpers import ONE_NUMBER, feed, make_collector, make_optimizer


def chunks(*episodes):
    """One for each episode, which is its rewards and its ending."""
    collector = make_collector(make_optimizer(ONE_NUMBER))
    for rewards, ending in episodes:
        endings = [GOES_ON] * (len(rewards) - 1) + [ending]
        feed(collector, [(0, 0, 0, GOES_ON)], *([(0, 0, *step)] for step in zip(rewards, endings, strict=True)))
        yield collector.flush()


TIME_OUT = ([-0.01] * 20, TRUNCATED)
GAMES = {
    "nothing": ([([0] * 20, TRUNCATED)], True),
    "a time penalty": ([TIME_OUT], True),
    "a time penalty, with a timer of its own": ([([-0.01] * 20, TERMINATED)], True),
    "a few falls": ([TIME_OUT, ([-0.01] * 9 + [-1], TERMINATED)], True),
    "a goal that pays": ([TIME_OUT, ([-0.01] * 9 + [1], TERMINATED)], False),
    "a goal that only ends the cost": ([TIME_OUT, ([-0.01] * 10, TERMINATED)], False),
    "a cost that varies": ([(-np.arange(1, 21), TRUNCATED)], False),
    "pay for living": ([([1] * 20, TERMINATED)], False),
    "penalties to avoid": ([([0, 0, -1] * 30, TRUNCATED)], False),
}


@pytest.mark.parametrize("name", GAMES)
def test_which_games_have_rare_rewards(name):
    episodes, is_rare = GAMES[name]
    rarity, costs = RewardRarity(), RunningCosts(ONE_NUMBER.actions)
    for chunk in chunks(*episodes * 12):
        rarity.observe(chunk, costs)
    assert rarity.share > 0.9 if is_rare else rarity.share == 0


def test_rewards_that_have_stopped_coming_are_rare_again():
    rarity = RewardRarity()
    paid, unpaid = chunks(([1] * 20, TRUNCATED), ([0] * 200, TRUNCATED))
    for chunk in [paid] + [unpaid] * 300:
        rarity.observe(chunk, RunningCosts(ONE_NUMBER.actions))
    assert rarity.share > 0.85


def test_a_cost_of_effort_is_no_reward():
    rarity, costs = RewardRarity(), RunningCosts(ONE_NUMBER.actions)
    for chunk in chunks(*[([0] * 50, TRUNCATED)] * 12):
        columns = chunk.columns
        columns["reward"] = -0.1 * columns["continuous"][:, 0] ** 2 - 0.02 * columns["discrete"][:, 0]
        rarity.observe(chunk, costs)
    assert rarity.share == 1


def scaled(kind, episodes, reward):
    scale = SCALES[kind](SignalSettings(gamma=0.9, reward_normalization=kind, reward_clip=1000))
    for chunk in chunks(*episodes):
        scale.update(chunk, chunk.columns["reward"])
    restored = SCALES[kind](SignalSettings(gamma=0.9, reward_normalization=kind, reward_clip=1000))
    restored.load_state_dict(scale.state_dict())
    return restored(torch.tensor(reward)).item()


def test_a_first_reward_stays_within_the_bound():
    episodes = [([0] * 200, TRUNCATED)] * 10 + [([0] * 9 + [7], TERMINATED)]
    assert scaled("return", episodes, 7.0) > 40
    assert scaled("bounded", episodes, 7.0) == pytest.approx(5)


def test_a_bonus_keeps_its_weight_as_it_shrinks():
    episodes = [([100] * 200, TRUNCATED)] * 5 + [([1] * 200, TRUNCATED)] * 60
    assert scaled("recent", episodes, 1.0) == pytest.approx(0.1, rel=0.01)
