"""Who plays which episode, with players that can be told apart by their actions."""

import numpy as np
import pytest

from drillyard.acting.collector import Seat
from drillyard.acting.policy import Policy
from drillyard.acting.teams import BehaviorCollectors, Lineup
from drillyard.acting.tricks import Move, Trick, tricks_for
from drillyard.specs import TERMINATED, ActionSpec, BehaviorSpec, ObservationSpec, Steps, Team

SPEC = BehaviorSpec((ObservationSpec("", (1,)),), ActionSpec(0, (4,)))


def holding(choice):
    return Trick(SPEC, [Move((), (choice,))])


def reports(rng, has_groups):
    """Six pairs, whose members decide at random times. Gives each report, and the game of each deciding row."""
    games, is_playing = np.arange(6), np.zeros((6, 2), bool)
    for _ in range(600):
        is_over = is_playing.any(1) & (rng.random(6) < 0.2)
        ending = np.flatnonzero(is_playing & is_over[:, None])
        games, is_playing[is_over] = games + 6 * is_over, False
        deciding = rng.permutation(np.flatnonzero(rng.random(12) < 0.6))
        is_playing.flat[deciding] = True
        agents = np.r_[ending, deciding]
        endings = np.int8(TERMINATED) * (np.arange(len(agents)) < len(ending))
        zeros = np.zeros(len(agents), np.float32)
        steps = Steps(agents, [zeros[:, None]], zeros, endings)
        if has_groups:
            steps.groups, steps.group_rewards = 1 + agents // 2, zeros
        yield steps, [(games[agent // 2], 0 if has_groups else agent) for agent in deciding]


@pytest.mark.parametrize("has_groups", [False, True])
@pytest.mark.parametrize("both_sides", [False, True])
def test_each_episode_has_one_player_and_only_the_learners_are_kept(has_groups, both_sides):
    rng = np.random.default_rng(0)
    collectors, choices, counted = BehaviorCollectors(Policy(holding(0), rng)), {}, 0
    collectors.add(1, 0)
    for time, (steps, episodes) in enumerate(reports(rng, has_groups)):
        choice, against = 1 + time // 7 % 3, time // 100 % 2
        lineup = Lineup(Seat(against, str(choice)), holding(choice), 0.4, both_sides)
        for progress, collector in collectors.observe(Team("A", 1), steps, [], lineup):
            counted += 0 if progress.opponent else progress.transitions
            collector.order.release(progress.time)
        actions = collectors.by_team[1].act()
        for episode, chosen in zip(episodes, actions.discrete[:, 0] if episodes else (), strict=True):
            assert choices.setdefault(episode, (chosen, against, choice))[0] == chosen
        assert len(collectors.by_team[1].by_seat) <= 5
    as_opponent = [(chosen, drawn) for chosen, against, drawn in choices.values() if against == 0]
    assert all(chosen in (0, drawn) for chosen, drawn in as_opponent)
    assert np.mean([chosen > 0 for chosen, _ in as_opponent]) == pytest.approx(0.4, abs=0.1)
    assert not any(chosen for chosen, against, _ in choices.values() if against == 1)
    (chunk,) = collectors.take(flush=True)
    assert len(chunk.transitions) == counted
    assert not chunk.columns["discrete"][chunk.transitions].any()
    assert counted / (600 * 12 * 0.6) == pytest.approx(0.8 if both_sides else 0.5, abs=0.06)


def test_a_trick_alternates_and_obeys_masks():
    policy = Policy(Trick(SPEC, [Move((), (1,)), Move((), (3,))]), np.random.default_rng(0))
    assert [policy.act([0]) for _ in range(3)] == [1, 3, 1]
    assert policy.act([0], mask=[True, False, False, False]) == 0


@pytest.mark.parametrize(
    ("actions", "held", "last"),
    [
        (ActionSpec(0, (5,)), 5, "hold choice 4"),
        (ActionSpec(1, (2,)), 6, "hold continuous action -1 with choice 1"),
        (ActionSpec(4), 9, "hold continuous action [0, 0, 0, -1]"),
        (ActionSpec(0, (4672,)), 27, "hold choice 4492"),
    ],
)
def test_tricks_cover_a_small_space_and_sample_a_large_one(actions, held, last):
    names = [trick.name for trick in tricks_for(BehaviorSpec(SPEC.observations, actions))]
    assert len(set(names)) == held + 10
    assert names[held - 1] == last


def test_an_opening_is_followed_by_a_hold():
    trick = Trick(BehaviorSpec(SPEC.observations, ActionSpec(0, (3,))), [Move((), (2,)), Move((), (1,))], opening=2)
    logits = trick.run([], None, np.arange(5, dtype=np.float32)[:, None], None)["logits"]
    assert logits.argmax(1).tolist() == [2, 2, 1, 1, 1]
    assert trick.name == "choice 2 for 2 decisions, then hold choice 1"
