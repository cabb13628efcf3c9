import json
import threading

import pytest

import drillyard
from drillyard.envs.scenes.basics import Match
from drillyard.trainers.on_policy import OnPolicyOptimizer
from tests.helpers import final_score

OWN = {
    "ppo": {"batch_size": 128, "buffer_size": 256, "learning_rate": 0.005, "num_epoch": 4},
    "sac": {"batch_size": 64, "learning_rate": 0.005, "steps_per_update": 8, "init_entcoef": 0.02, "tau": 0.1},
}


def settings(trainer="ppo"):
    return {
        "trainer_type": trainer,
        "hyperparameters": OWN[trainer],
        "network_settings": {"hidden_units": 32},
        "threaded": True,
    }


@pytest.mark.parametrize(("trainer", "steps", "most_lag"), [("ppo", 10_000, 1), ("sac", 4000, 2)])
def test_it_learns_with_a_bounded_lag(tmp_path, trainer, steps, most_lag):
    assert (
        final_score(tmp_path, "match", steps, summary_freq=1000, checkpoint_interval=2000, **settings(trainer)) > 0.83
    )
    lines = (tmp_path / "ppo/Match/statistics.jsonl").read_text(encoding="utf-8").splitlines()
    assert 0 < max(json.loads(line)["values"].get("Policy/Lag", 0) for line in lines) <= most_lag
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("drillyard")]


def test_the_game_steps_on_during_an_update_but_only_for_one_buffer(tmp_path, monkeypatch):
    class Counting(Match):
        steps = 0

        def advance(self, actions):
            Counting.steps += self.count
            if Counting.steps == 512:
                has_run_ahead.set()
            return super().advance(actions)

    def slow_learn(optimizer, step):
        has_run_ahead.wait(30)
        threading.Event().wait(0.2)
        seen.append(Counting.steps)
        learn(optimizer, step)

    has_run_ahead, seen, learn = threading.Event(), [], OnPolicyOptimizer.learn
    monkeypatch.setattr(OnPolicyOptimizer, "learn", slow_learn)
    drillyard.train(
        {"default_settings": settings() | {"max_steps": 600}}, env=lambda: Counting(0), results_dir=tmp_path
    )
    assert seen[0] == 512


@pytest.mark.parametrize("max_steps", [256, 100_000])
def test_an_error_in_the_learner_fails_the_run(tmp_path, monkeypatch, max_steps):
    monkeypatch.setattr(OnPolicyOptimizer, "learn", lambda *_: 1 / 0)
    with pytest.raises(drillyard.RunError, match="update of 'Match' raised ZeroDivisionError"):
        final_score(tmp_path, "match", max_steps, **settings())
