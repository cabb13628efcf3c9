import logging

import pytest
import torch

import drillyard
from tests.helpers import final_score, last_statistics

QUICK = {"batch_size": 64, "learning_rate": 0.005, "steps_per_update": 8, "init_entcoef": 0.02, "tau": 0.1}


def settings(hyperparameters=None, **network):
    return {
        "trainer_type": "sac",
        "hyperparameters": QUICK | (hyperparameters or {}),
        "network_settings": {"hidden_units": 32, **network},
        "reward_signals": {"extrinsic": {"gamma": 0.9}},
    }


def test_it_learns_masked_hybrid_actions(tmp_path):
    assert final_score(tmp_path, "match", 4000, **settings()) > 0.85


@pytest.mark.parametrize("n_steps", [6, 1])
def test_n_steps_credit_a_reward_that_slow_targets_would_take_long_to_pass_back(tmp_path, n_steps):
    own = {"n_steps": n_steps, "prioritized_replay": True, "tau": 1e-4, "steps_per_update": 10}
    entropy = {"discrete_target_entropy_scale": 0.4, "init_entcoef": 0.1}  # So that a guess stays near chance.
    score = final_score(tmp_path, "churn", 1800, {"delay": 5}, **settings(own | entropy))
    assert score > 0.9 if n_steps > 1 else score < 0.8


def test_bootstrapping_at_time_limits_changes_what_is_learned(tmp_path):
    assert final_score(tmp_path, "patience", 2000, **settings()) < 0.5
    final_score(tmp_path, "patience", 2000, {"limit_is_terminal": True}, summary_freq=500, **settings())
    # Stopping at once scores little more than chance, whose episodes last 1.5 steps.
    assert last_statistics(tmp_path / "ppo")["Environment/Episode Length"] < 1.3


def test_memory_solves_a_scene_that_stays_at_chance_without_it(tmp_path):
    memory = {"memory_size": 16, "sequence_length": 4}
    assert final_score(tmp_path, "remember", 3000, {"longest": 3}, **settings(memory=memory)) > 0.85
    assert final_score(tmp_path, "remember", 3000, {"longest": 3}, **settings()) < 0.5


@pytest.mark.parametrize("saves_buffer", [True, False])
def test_a_resume_keeps_the_coefficients_targets_and_pace(tmp_path, caplog, saves_buffer):
    def train(steps):
        config = {"default_settings": settings({"save_replay_buffer": saves_buffer}) | {"max_steps": steps}}
        drillyard.train(config, env="builtin:match", results_dir=tmp_path, seed=1, resume_or_start=True)
        return torch.load(tmp_path / "ppo/Match/checkpoint.pt", weights_only=True)["tensors"]

    caplog.set_level(logging.INFO)
    before = train(320)
    torch.testing.assert_close(train(336), before)
    assert ("Loaded 6" if saves_buffer else "refills it for 320 steps") in caplog.text
    assert (before["updates"], train(336 + 464)["updates"]) == (32, 32 + (56 if saves_buffer else 16))
