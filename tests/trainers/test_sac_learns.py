import logging

import pytest
import torch

import drillyard
from tests.helpers import final_score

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


def test_n_steps_and_priorities_credit_delayed_rewards(tmp_path):
    assert final_score(tmp_path, "churn", 2500, **settings({"n_steps": 3, "prioritized_replay": True})) > 0.9


def test_bootstrapping_at_time_limits_changes_what_is_learned(tmp_path):
    assert final_score(tmp_path, "patience", 3000, **settings()) < 0.5
    assert final_score(tmp_path, "patience", 2000, {"limit_is_terminal": True}, **settings()) > 0.7


def test_memory_solves_a_scene_that_stays_at_chance_without_it(tmp_path):
    memory = {"memory_size": 16, "sequence_length": 4}
    assert final_score(tmp_path, "remember", 3000, {"longest": 3}, **settings(memory=memory)) > 0.85
    assert final_score(tmp_path, "remember", 1500, {"longest": 3}, **settings()) < 0.5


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
