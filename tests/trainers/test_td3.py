import numpy as np
import pytest

import drillyard
from drillyard.specs import ActionSpec, BehaviorSpec, ObservationSpec
from tests.helpers import final_score, make_collector, make_optimizer

SPEC = BehaviorSpec((ObservationSpec("x", (1,)),), ActionSpec(1))


def test_it_acts_at_random_until_its_first_update_and_then_with_noise():
    td3 = make_optimizer(SPEC, trainer_type="td3", hyperparameters={"exploration_noise": 0.2})
    states = [np.zeros((20000, 1), np.float32)]
    assert make_collector(td3).policy.decide(states, None, None)["continuous"].std() == pytest.approx(3**-0.5, 0.02)
    td3.updates += 1
    assert make_collector(td3).policy.decide(states, None, None)["continuous"].std() == pytest.approx(0.2, 0.02)


def test_discrete_actions_are_refused(tmp_path):
    with pytest.raises(drillyard.InputError, match=r"td3 cannot learn discrete actions.*Use ppo, sac, poca or dqn\."):
        final_score(tmp_path, "corridor", 100, trainer_type="td3")


def test_it_learns_and_its_model_and_checkpoint_play_without_noise(tmp_path):
    own = {"steps_per_update": 4, "learning_rate": 3e-3, "tau": 0.05, "buffer_init_steps": 500}
    settings = {"trainer_type": "td3", "hyperparameters": own, "network_settings": {"hidden_units": 32}}
    final_score(tmp_path, "balance", 6000, **settings)
    scores = [
        drillyard.evaluate(tmp_path / "ppo" / file, episodes=12, deterministic=deterministic).mean
        for file, deterministic in (("Balance.onnx", False), ("Balance.onnx", True), ("Balance/checkpoint.pt", False))
    ]
    assert scores[0] > 20
    assert scores == pytest.approx([scores[0]] * 3, rel=0.05)
