import copy
import json
import random
import subprocess
import sys
import threading
import time

import onnx
import pytest
import torch

import drillyard
from drillyard.checkpoints.store import open_checkpoint
from drillyard.export.model import build_model
from drillyard.metrics.score_tracker import ScoreTracker
from drillyard.run import hooks
from drillyard.run.hardware import Learner
from drillyard.run.hooks.diagnostics import Diagnostics
from drillyard.run.trainer import Trainer
from drillyard.trainers.on_policy import OnPolicyOptimizer
from tests.ctrl_c import APART, press_ctrl_c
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


def test_new_weights_are_late_by_a_share_of_the_run_and_at_most_a_buffer_however_slow_the_update(tmp_path, monkeypatch):
    first_acted, learn = {}, OnPolicyOptimizer.learn

    class Noting(Diagnostics):
        def before_send(self):
            for trainer in self.session.trainers.values():
                first_acted.setdefault(trainer.policy.version, trainer.step)

    def slow_learn(optimizer, step):
        time.sleep(0.05 * (step % 512 == 0))
        learn(optimizer, step)

    monkeypatch.setattr(OnPolicyOptimizer, "learn", slow_learn)
    monkeypatch.setattr(hooks.diagnostics, "Diagnostics", Noting)
    monkeypatch.setattr("drillyard.trainers.on_policy._DELAY_SHARE", 0.1)  # The limit then comes in a short run.
    final_score(tmp_path, "match", 4000, {"agents": 16}, **settings())
    delays = [first_acted[update] - 256 * update for update in range(1, 14)]
    assert delays == [32, 64, 80, 112, 128, 160, 192, 208, 240, 256, 256, 256, 256]  # In whole steps of 16 agents.


@pytest.mark.parametrize("trainer", OWN)
def test_a_seed_repeats_however_long_updates_take_and_whenever_it_saves(tmp_path, monkeypatch, trainer):
    def weights(name, **more):
        final_score(tmp_path / name, "match", 1500, **settings(trainer), **more)
        return open_checkpoint(tmp_path / name / "ppo/Match/checkpoint.pt").tensors

    first, learn = weights("first"), Trainer._learn
    monkeypatch.setattr(Trainer, "_learn", lambda self: (time.sleep(random.random() / 50), learn(self)))
    torch.testing.assert_close(first, weights("again", checkpoint_interval=272), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("has_process", "threaded", "overlaps"), [(True, None, True), (True, False, False), (False, None, False)]
)
def test_it_is_the_default_for_a_game_with_its_own_process(
    tmp_path, monkeypatch, launcher, free_port, has_process, threaded, overlaps
):
    threads, learn = set(), Trainer._learn
    monkeypatch.setattr(Trainer, "_learn", lambda self: (threads.add(threading.current_thread()), learn(self)))
    game = {"env": launcher, "base_port": free_port} if has_process else {"env": "builtin:match"}
    drillyard.train(
        {"default_settings": settings() | {"threaded": threaded, "max_steps": 600}}, results_dir=tmp_path, **game
    )
    assert [thread is not threading.main_thread() for thread in threads] == [overlaps]


def test_a_large_update_takes_the_games_cores_until_the_game_has_enough_to_do_meanwhile(tmp_path, monkeypatch):
    counts, learn = [], Trainer._learn
    monkeypatch.setattr(Trainer, "_learn", lambda self: (counts.append(torch.get_num_threads()), learn(self)))
    monkeypatch.setattr("drillyard.run.trainer.threads_for_update", lambda *_: 2)
    monkeypatch.setattr("drillyard.run.hardware.usable_cores", lambda: 2)
    monkeypatch.setattr("drillyard.trainers.on_policy._DELAY_SHARE", 0.1)
    final_score(tmp_path, "match", 1600, **settings())
    assert counts == [2, 2, 2, 2, 1, 1]


@pytest.mark.parametrize("max_steps", [256, 100_000])
def test_an_error_in_the_learner_fails_the_run(tmp_path, monkeypatch, max_steps):
    monkeypatch.setattr(OnPolicyOptimizer, "learn", lambda *_: 1 / 0)
    with pytest.raises(drillyard.RunError, match="update of 'Match' raised ZeroDivisionError"):
        final_score(tmp_path, "match", max_steps, **settings())


@pytest.mark.parametrize("is_ever_idle", [True, False])
def test_the_best_model_has_the_weights_that_earned_its_score(tmp_path, monkeypatch, is_ever_idle):
    consider, copy_model, acted = ScoreTracker._consider, Trainer.copy_model, {}

    def watched(trainer):
        acted[trainer.step] = copy.deepcopy(trainer.policy.backend.actor)
        return copy_model(trainer)

    def with_a_peak(scores, candidate, *around):
        scores.best = None if candidate.step <= 3008 else scores.best
        scores.best or consider(scores, candidate, *around)

    monkeypatch.setattr(Trainer, "copy_model", watched)
    monkeypatch.setattr(ScoreTracker, "_consider", with_a_peak)
    if not is_ever_idle:
        monkeypatch.setattr(Learner, "is_idle", False)
    final_score(tmp_path, "match", 4000, summary_freq=500, **settings())
    best = open_checkpoint(tmp_path / "ppo/Match/best.pt")
    assert best.step == 3008
    assert torch.equal(best.tensors["actor.discrete.logits.weight"], acted[3008].discrete.logits.weight)
    model = build_model(acted[3008], "Match", "sentis")
    assert onnx.load(tmp_path / "ppo/Match/best.onnx").graph == model.graph


@pytest.mark.parametrize("checkpoint_interval", [272, 10**6])
def test_an_interrupt_breaks_off_a_long_update_and_the_run_is_saved(tmp_path, checkpoint_interval):
    program = "from drillyard.run import interrupts; interrupts._STEP_PATIENCE_SECONDS = 1; "
    program += "from drillyard.cli import main; main()"
    own = settings() | {"hyperparameters": OWN["ppo"] | {"num_epoch": 10**7}, "summary_freq": 272}
    config = {"default_settings": own | {"checkpoint_interval": checkpoint_interval}}
    (tmp_path / "config.yaml").write_text(json.dumps(config), encoding="utf-8")
    command = [sys.executable, "-c", program, "train", "config.yaml", "--env", "builtin:match"]
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=tmp_path, text=True, **streams, **APART) as run:
        try:
            next(line for line in run.stdout if "its buffer will need" in line)
            time.sleep(3)
            press_ctrl_c(run)
            run.communicate(timeout=60)
        finally:
            run.kill()
    assert 0 < open_checkpoint(tmp_path / "results/ppo/Match/checkpoint.pt").tensors["adam.steps"] < 10**6
