import math
from collections import defaultdict

import numpy as np
import pytest
import torch

from drillyard.config.signals import NGUSettings
from drillyard.reward_signals.novelty import episodic_rewards
from tests.helpers import CPU, final_score
from tests.reward_signals.building import SMALL, ignore, make_constant, random_chunks, signal_of, signals_of, walk

SWISH_OF_ONE = 1 / (1 + math.exp(-1))


def constant_curiosity(**settings):
    """Its 8 features are 0, it predicts 0.25 for each, and it guesses 0 and even odds for the action."""
    signal = signal_of("curiosity", learning_rate=0, **settings)
    for module, output in ((signal.body, 0), (signal.inverse, 0), (signal.predictor, 0.25)):
        make_constant(module, output)
    return signal


def test_curiositys_losses_match_a_worked_example():
    logged = {tag: value.item() for tag, value in constant_curiosity().update(walk(0, 1, 2)).items()}
    expected = {"Losses/Curiosity Forward Loss": 0.25, "Losses/Curiosity Inverse Loss": 0.5**2 + math.log(2)}
    assert logged == pytest.approx(expected)


@pytest.mark.parametrize(("strength", "expected"), [(1, 0.25), (10, 0.1), (0, 0.25)])
def test_curiosity_pays_nothing_until_it_has_learned_and_then_at_most_one_over_strength(strength, expected):
    signal, batch = constant_curiosity(strength=strength), walk(0, 1)
    assert signal.rewards(batch).item() == 0
    signal.update(batch)
    assert signal.rewards(batch).item() == pytest.approx(expected)


def test_rnds_reward_and_loss_are_the_summed_squared_error():
    signal, batch = signal_of("rnd"), walk(0, 1)
    make_constant(signal.target, 1)
    make_constant(signal.predictor, 0)
    assert signal.rewards(batch).item() == pytest.approx(8 * SWISH_OF_ONE**2)
    assert signal.update(batch)["Losses/RND Loss"].item() == pytest.approx(8 * SWISH_OF_ONE**2)


def test_rnd_loses_interest_in_what_it_has_seen_and_its_target_stays():
    signal, seen = signal_of("rnd", learning_rate=0.01), walk(-1, 1, 0)
    before, target = signal.rewards(seen).sum(), [tensor.clone() for tensor in signal.target.parameters()]
    for _ in range(100):
        signal.update(seen)
    assert signal.rewards(seen).sum() < min(before, signal.rewards(walk(4, 0))) / 20
    torch.testing.assert_close(list(signal.target.parameters()), target)


def test_rnd_normalizes_and_clips_its_observations_unasked():
    signal = signal_of("rnd")
    signal.observe(walk(999, 1001, 0))
    near, far, farther = signal.rewards(walk(1001, 2000, 9000, 0)).tolist()
    assert near != far == farther


@pytest.mark.parametrize(
    ("distances", "settings", "expected"),
    [
        ([0, 0, 0, 0.01], {}, 1 / 2.001),  # Within the cluster distance, each counts as a visit.
        ([2.016, np.inf], {"kernel_epsilon": 1 / 3, "pseudo_count": 0.5}, 1),
        ([0] * 65, {}, 0),
    ],
)
def test_the_episodic_reward_matches_worked_examples(distances, settings, expected):
    assert episodic_rewards(np.array([distances]), 2, NGUSettings(**settings)).item() == pytest.approx(expected)


@pytest.mark.parametrize(("stds", "multiplier"), [(-3, 1), (1.5, 2.5), (9, 5)])
def test_ngus_multiplier_is_the_standardized_rnd_error_clipped(stds, multiplier):
    signal = signal_of("ngu")
    make_constant(signal.lifelong.target, 1)
    make_constant(signal.lifelong.predictor, 0)
    signal.errors.moments.update(8 * SWISH_OF_ONE**2 - 2 * stds + np.array([-2.0, 2.0]))
    assert signal.rewards(walk(0, 1), torch.tensor([3.0])).item() == pytest.approx(3 * multiplier)


@pytest.mark.parametrize(("seed", "capacity"), [(0, 1000), (1, 1000), (2, 3)])
def test_ngu_matches_a_slow_reference_with_agents_that_reset_at_different_times(seed, capacity):
    signals = signals_of(ngu=SMALL | {"neighbours": 2, "memory_capacity": capacity, "kernel_epsilon": 0.1})
    memories, all_distances, longest = {}, [], 0

    def embedded(observation):
        return signals.by_name["ngu"].embed(walk(observation, 0))[0].detach().double().numpy()

    for chunk, finished in random_chunks(seed):
        chunk.columns["obs_0"] = np.sin(names := chunk.columns["obs_0"])
        signals.score(chunk, CPU, ignore)
        # The running mean distance moves once for each round: a round is the next step of every episode.
        rounds, depth, expected = defaultdict(list), {}, {}
        for before, _, _, after in finished:
            depth[after] = depth.get(before, -1) + 1
            rounds[depth[after]].append((before, after))
        for steps in rounds.values():
            nearest = {}
            for before, after in steps:
                memory, state = memories.pop(before, [embedded(np.sin(before))]), embedded(np.sin(after))
                nearest[before] = sorted(np.square(state - other).sum() for other in memory[-capacity:])[:2]
                memories[after], longest = [*memory, state], max(longest, len(memory))
                all_distances += nearest[before]
            for before, distances in nearest.items():
                kernels = [0.1 / (max(distance / np.mean(all_distances) - 0.008, 0) + 0.1) for distance in distances]
                expected[before] = 1 / (math.sqrt(sum(kernels)) + 0.001)
        rows = chunk.transitions
        assert dict(zip(names[rows, 0], chunk.columns["note_ngu"][rows], strict=True)) == pytest.approx(expected, 1e-3)
    assert longest > 5


def test_ngu_remembers_only_the_episodes_that_are_going_on():
    signals, episodes = signals_of(ngu=SMALL), set()
    for chunk, _ in random_chunks(0):
        signals.score(chunk, CPU, ignore)
        episodes |= set(chunk.columns["episode"].tolist())
        assert set(filter(signals.by_name["ngu"]._memory.knows, episodes)) <= set(chunk.columns["episode"][chunk.held])
    assert len(episodes) > 30


def test_a_bonus_finds_a_reward_that_chance_does_not(tmp_path):
    small = {"hidden_units": 32}
    settings = {
        "hyperparameters": {"batch_size": 256, "buffer_size": 512, "learning_rate": 0.01},
        "network_settings": small,
    }
    ngu = {"gamma": 0.9, "strength": 0.05, "reward_normalization": "return", **SMALL}
    without, helped = (
        final_score(
            tmp_path,
            "corridor",
            14_000,
            {"rooms": 16, "agents": 64},
            reward_signals={"extrinsic": {"gamma": 0.95}, **bonus},
            **settings,
        )
        for bonus in ({}, {"ngu": ngu})
    )
    assert without < 0.1 < 0.7 < helped
