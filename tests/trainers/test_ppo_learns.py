"""Each feature solves a scene that is not solved without it."""

import pytest

from tests.helpers import final_score, last_statistics

QUICK = {"batch_size": 128, "buffer_size": 256, "learning_rate": 0.005, "num_epoch": 4, "beta": 0.001}


@pytest.fixture
def score(tmp_path):
    def train(scene, steps, options=None, hyperparameters=None, **network):
        return final_score(
            tmp_path,
            scene,
            steps,
            options,
            summary_freq=1000,
            hyperparameters=QUICK | (hyperparameters or {}),
            network_settings={"hidden_units": 32, **network},
            reward_signals={"extrinsic": {"gamma": 0.9}},
        )

    return train


@pytest.mark.parametrize("hyperparameters", [{}, {"shared_critic": True, "ratio": "joint", "max_grad_norm": 0.5}])
def test_it_learns_masked_hybrid_actions(score, hyperparameters):
    assert score("match", 8000, hyperparameters=hyperparameters) > 0.88


def test_it_credits_delayed_rewards_to_agents_that_come_and_go(score):
    assert score("churn", 5000) > 0.95


def test_normalization_solves_badly_scaled_observations(score):
    assert score("scales", 4000, normalize=True) > 0.9
    assert score("scales", 4000, normalize=False) < 0.7


def test_bootstrapping_at_time_limits_changes_what_is_learned(score, tmp_path):
    assert score("patience", 10_000) == pytest.approx(0.4, abs=0.05)
    score("patience", 10_000, {"limit_is_terminal": True})
    # Stopping at once scores little more than chance, whose episodes last 1.5 steps.
    assert last_statistics(tmp_path / "ppo")["Environment/Episode Length"] < 1.3


@pytest.mark.parametrize("cell", ["lstm", "gru", None])
def test_memory_solves_a_scene_that_stays_at_chance_without_it(score, cell):
    final = score("remember", 9000, memory=cell and {"memory_size": 16, "sequence_length": 8, "type": cell})
    assert final > 0.9 if cell else final < 0.5


def test_it_learns_from_pixels(score):
    assert score("spot", 2500, {"agents": 32}, {"learning_rate": 0.002}) > 0.9


def test_attention_finds_one_entity_among_several(score):
    assert score("crowd", 5000, {"agents": 64}, {"learning_rate": 0.001}) > 0.9


@pytest.mark.parametrize("conditioning", ["hyper", "none"])
def test_it_follows_goals(score, conditioning):
    assert score("obey", 6000, goal_conditioning_type=conditioning) > 0.8
