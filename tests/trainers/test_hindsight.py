from collections import Counter
from unittest import mock

import numpy as np
import pytest
import torch

import drillyard
from drillyard.config.hindsight import HindsightSettings
from drillyard.config.signals import SignalSettings
from drillyard.demos.demo_sources import write_dataset
from drillyard.experience.replay import Draw
from drillyard.specs import TERMINATED, TRUNCATED, ActionSpec, BehaviorSpec, ObservationSpec, Steps
from drillyard.trainers.hindsight import Goals
from tests.helpers import make_collector, make_optimizer, update_once

SPEC = BehaviorSpec(
    (ObservationSpec("achieved_goal", (1,)), ObservationSpec("desired_goal", (1,))), ActionSpec(0, (2,))
)


def learner(gamma=0.5, own=None, network=None, **hindsight):
    own = {"hindsight": {"tolerance": 0.1, **hindsight}, **(own or {})}
    signals, network = {"extrinsic": {"gamma": gamma}}, {"hidden_units": 8, **(network or {})}
    return make_optimizer(
        SPEC, trainer_type="dqn", hyperparameters=own, reward_signals=signals, network_settings=network
    )


def report(collector, *rows, reward=-7):
    """From (agent, achieved, desired, ending)."""
    agents, achieved, desired, endings = map(np.array, zip(*rows, strict=True))
    sensors = [np.float32(achieved)[:, None], np.float32(desired)[:, None]]
    collector.observe(Steps(agents, sensors, np.full(len(rows), reward, np.float32), np.int8(endings)).ends_first())
    collector.act()


def one_episode(optimizer, path, goal, ending=TRUNCATED):
    collector = make_collector(optimizer)
    for step, achieved in enumerate(path):
        report(collector, (0, achieved, goal, ending * (step == len(path) - 1)))
    optimizer.add(collector.flush())
    return optimizer


def sample(optimizer, starts, step=0):
    starts, replay = np.array(starts), optimizer.replay._own.replay
    with mock.patch.object(replay, "draw", return_value=Draw(replay.table.columns, starts, starts)):
        draw = optimizer.replay.draw(len(starts), step / optimizer.setup.settings.max_steps)
        return next(optimizer.batcher.batches([draw]))


def goals_of(drawn):
    return drawn.now["obs_1"][:, 0].numpy()


@pytest.mark.parametrize(
    ("mode", "weights"),
    [
        ("future_4", [1, 4, 0, 0, 0]),
        ("futureactual_2_2", [1, 2, 2, 0, 0]),
        ("futureachieved_1_0.5", [1, 1, 0, 0.5, 0]),
        ("rfaa_0_1_2_3", [0, 1, 2, 3, 0]),
        ("rfaab_1_4_3_1_1", [1, 4, 3, 1, 1]),
        ({"pursued": 2}, [0, 0, 0, 0, 2]),
    ],
)
def test_modes_mean_these_weights(mode, weights):
    assert HindsightSettings(mode=mode).mode.weights == weights


@pytest.mark.parametrize("mode", ["future", "future_4_1", "futur_4", "future_-1", "rfaab_1_4", "", "future_nan"])
def test_an_unknown_mode_is_an_error(mode):
    with pytest.raises(ValueError, match=r"unknown mode.*rfaab_REAL_FUTURE_DESIRED_ACHIEVED_PURSUED"):
        HindsightSettings(mode=mode)


@pytest.mark.parametrize(("step", "expected"), [(100, [0.1, 0.4, 0.3, 0.05, 0.15]), (99, [0, 1, 0, 0, 0])])
def test_the_sampled_mix_matches_the_weights_after_an_all_future_warm_up(step, expected):
    optimizer = learner(mode="rfaab_1_4_3_0.5_1.5", warm_up_steps=100, self_chosen_goals={"cutoff": None})
    collector = make_collector(optimizer)
    for ending in (0, TRUNCATED):  # A goal's thousands tell its kind, and the rest its episode.
        report(collector, *((episode, 1000 + episode, 2000 + episode, ending) for episode in range(500)))
    chunk = collector.flush()
    chunk.columns["obs_1"] += 1000
    optimizer.add(chunk)
    kinds, episodes = np.divmod(goals_of(sample(optimizer, [0] * 40000, step)), 1000)
    counts = Counter(zip(kinds.tolist(), (episodes == 0).tolist(), strict=True))
    shares = [counts[kind] / 40000 for kind in ((3, True), (1, True), (2, False), (1, False), (3, False))]
    assert shares == pytest.approx(expected, abs=0.01)


def test_future_goals_run_from_the_next_state_to_the_last_with_half_weight_at_both_ends():
    optimizer = one_episode(learner(mode={"future": 1}), range(6), 9)
    counts = np.bincount(goals_of(sample(optimizer, [1] * 30000)).astype(int), minlength=10)
    assert counts / 30000 == pytest.approx([0, 0, 1 / 6, 1 / 3, 1 / 3, 1 / 6, 0, 0, 0, 0], abs=0.01)


@pytest.mark.parametrize("seed", range(6))
def test_a_future_goal_never_crosses_an_episodes_end_also_after_the_ring_wraps_or_is_reloaded(seed, tmp_path):
    own, rng = {"buffer_size": 53, "save_replay_buffer": True, "n_steps": 2}, np.random.default_rng(seed)
    optimizer = learner(own=own, mode={"future": 1})
    collector, places, episodes = make_collector(optimizer), {}, iter(range(1000, 10**6, 1000))

    def check(optimizer):
        table = optimizer.replay.table
        starts = np.flatnonzero(table.filled()["next"] >= 0).repeat(5)
        drawn = sample(optimizer, starts)
        here, goals = drawn.now["obs_0"][:, 0].numpy(), goals_of(drawn)
        assert (goals // 1000 == here // 1000).all()
        assert (goals > here).all()
        assert (drawn.later["obs_1"][:, 0].numpy() == goals).all()

    for _ in range(300):
        rows = []
        for agent in np.flatnonzero(rng.random(4) < [1, 0.7, 0.3, 0.03]).tolist():
            ending = agent in places and rng.random() < 0.15
            places[agent] = places[agent] + 1 if agent in places else next(episodes)
            rows.append((agent, places.pop(agent) if ending else places[agent], -1, ending * TRUNCATED))
        report(collector, *rows)
        if collector.transitions > rng.integers(8):
            optimizer.add(collector.flush())
            check(optimizer)
    assert optimizer.replay.table.written > 8 * 53
    assert sum(map(len, optimizer.replay._own.episodes._paths.values())) < 4 * 53
    optimizer.save_experience(tmp_path.joinpath)
    (resumed := learner(own=own, mode={"future": 1})).resume_experience(tmp_path, 1000)
    check(resumed)


@pytest.mark.parametrize(
    ("options", "goal", "ending", "returns", "discounts"),
    [
        ({}, 2, TRUNCATED, [-1, 0, -1], [0.5, 0.5, 0.5]),
        ({"episodes_end": "first_success"}, 2, TRUNCATED, [-1, 0, -1], [0.5, 0, 0.5]),
        ({}, 3, TERMINATED, [-1, -1, 0], [0.5, 0.5, 0.5]),
        ({}, 9, TERMINATED, [-1, -1, -2], [0.5, 0.5, 0]),
        ({"distance_shaping": 2}, 2, TRUNCATED, [-1 - 1 + 4, 0 - 0 + 2, -1 - 1 + 0], [0.5, 0.5, 0.5]),
        ({"distance_shaping": 1}, 9, TERMINATED, [-1 - 4 + 9, -1 - 3.5 + 8, -2 + 7], [0.5, 0.5, 0]),
        ({"own": {"n_steps": 3}}, 2, TRUNCATED, [-1.25, -0.5, -1], [0.125, 0.25, 0.5]),
        ({"own": {"n_steps": 3}, "episodes_end": "first_success"}, 2, TRUNCATED, [-1, 0, -1], [0, 0, 0.5]),
    ],
)
def test_rewards_and_endings_are_recomputed_as_worked_by_hand(options, goal, ending, returns, discounts):
    drawn = sample(one_episode(learner(mode={"real": 1}, **options), range(4), goal, ending), [0, 1, 2])
    assert drawn.tensors["returns"][:, 0].tolist() == pytest.approx(returns)
    assert drawn.tensors["discounts"][:, 0].tolist() == pytest.approx(discounts)


def test_an_end_at_the_environments_goal_is_no_end_for_another_goal_and_the_buffer_is_untouched():
    optimizer = one_episode(learner(mode={"achieved": 1}), range(4), 3, TERMINATED)
    before = {name: column.copy() for name, column in optimizer.replay.table.columns.items()}
    drawn = sample(optimizer, [2] * 50)
    assert (drawn.tensors["discounts"] == 0.5).all()
    assert drawn.tensors["returns"][:, 0].tolist() == ((goals_of(drawn) == 3) - 1).tolist()
    assert all((column == before[name]).all() for name, column in optimizer.replay.table.columns.items())


@pytest.mark.parametrize(("reward", "success", "cost"), [(1, None, -1), (0, None, -2), (-1, 1, -1), (1, 0, -2)])
def test_an_end_just_outside_the_tolerance_is_no_failure_if_the_environment_calls_it_a_win(reward, success, cost):
    optimizer = learner(mode={"real": 1})
    report(collector := make_collector(optimizer), (0, 0, 3, 0))
    last = Steps(np.array([0]), [np.float32([[2.8]]), np.float32([[3]])], np.float32([reward]), np.int8([TERMINATED]))
    last.successes = None if success is None else np.float32([success])
    collector.observe(last)
    optimizer.add(collector.flush())
    assert sample(optimizer, [0]).tensors["returns"].item() == cost


def test_the_reward_at_the_goal_is_asked_of_real_goals_and_a_dense_one_has_no_successes():
    def cosine(achieved, goals):
        return (achieved * goals).sum(1) + 4

    def goals_with(**settings):
        return Goals(SPEC, HindsightSettings(**settings), SignalSettings(), cosine)

    ones, others = np.ones((3, 1), np.float32), np.float32([[1], [0.5], [-1]])
    assert goals_with().rewards(ones, others).tolist() == [0, -0.5, -2]
    with pytest.raises(drillyard.InputError, match="compute_reward is dense"):
        goals_with(episodes_end="first_success").rewards(ones, others)


def test_a_sequence_has_one_goal_throughout():
    network = {"memory": {"sequence_length": 3, "memory_size": 4}}
    drawn = sample(one_episode(learner(network=network, mode={"future": 1}), range(6), 9), [0, 3] * 20)
    goals, is_real = goals_of(drawn).reshape(40, 3), drawn.tensors["weights"].reshape(40, 3)
    assert (goals == goals[:, :1]).all()
    assert is_real[:2].tolist() == [[1, 1, 1], [1, 1, 0]]
    assert drawn.tensors["returns"].reshape(40, 3)[::2].tolist() == ((goals[::2] == [1, 2, 3]) - 1).tolist()


def test_demonstrations_fill_their_share_of_each_batch_with_their_own_mode(tmp_path):
    write_dataset(one_episode(learner(), range(100, 104), 500).replay.table, "Expert", SPEC, tmp_path / "expert.npz")
    shown = {"demo_path": str(tmp_path / "expert.npz"), "share": 0.25, "mode": {"real": 1}}
    own = {"batch_size": 40, "prioritized_replay": True}
    optimizer, seen = one_episode(learner(own=own, mode={"future": 1}, demonstrations=shown), range(4), 9), []
    step, optimizer.gradient_step = (
        optimizer.gradient_step,
        lambda tensors, rate: seen.append(tensors) or step(tensors, rate),
    )
    update_once(optimizer, 0.0)
    is_shown, goals = seen[0]["obs_0"][:, 0] >= 100, seen[0]["obs_1"][:, 0]
    assert (len(goals), is_shown.sum()) == (40, 10)
    assert (goals[is_shown] == 500).all()
    assert (goals[~is_shown] <= 3).all()
    assert seen[0]["later/masks"].all()


def test_the_goals_normalizer_covers_the_achieved_goals_that_will_take_its_place():
    optimizer = one_episode(learner(network={"normalize": True}), [-50, 0, 50, 0] * 3, 9)
    optimizer.learn(0)
    _, goal = optimizer.actor.preprocessor([torch.zeros(1, 1), torch.tensor([[50.0]])])
    assert 1 < goal < 2.5


def test_the_networks_see_only_the_chosen_entries():
    spec = BehaviorSpec((ObservationSpec("a", (3,)), ObservationSpec("b", (2,))), ActionSpec(1))
    actor = make_optimizer(spec, network_settings={"entries": {"a": [0, 2], "b": []}}).actor
    assert [each.tolist() for each in actor.preprocessor([torch.ones(1, 3), torch.ones(1, 2)])] == [
        [[1, 0, 1]],
        [[0, 0]],
    ]
    with pytest.raises(drillyard.InputError, match=r"entry 3 of sensor 'a', whose shape is \[3\]"):
        make_optimizer(spec, network_settings={"entries": {"a": [3]}})
