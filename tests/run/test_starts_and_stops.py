"""`auto` and `threaded` where a run begins from another, is evaluated, or ends."""

import threading

import pytest
import torch
import yaml

import drillyard
from drillyard.auto.evidence import Situation
from drillyard.auto.rules import choices_for, resolve
from drillyard.config.loader import load_settings
from drillyard.evaluation.scoring import Evaluator
from drillyard.run.opponents import OpponentPool
from drillyard.trainers.on_policy import OnPolicyOptimizer
from tests.helpers import ONE_NUMBER

SMALL = {"hyperparameters": {"buffer_size": 64, "batch_size": 32}, "network_settings": {"hidden_units": 8}}


def train(tmp_path, own, scene="match", **flags):
    config = {"default_settings": {"max_steps": 300, **own}}
    return drillyard.train(config, env=f"builtin:{scene}", results_dir=tmp_path, seed=1, **flags)


def chosen(result, behavior="Match"):
    return yaml.safe_load((result.run_folder / behavior / "chosen_settings.yaml").read_bytes())["behaviors"][behavior]


def test_auto_obeys_the_deterministic_flag():
    settings = load_settings(None, deterministic=True, inference=True).default_settings
    assert resolve(settings, choices_for(ONE_NUMBER, Situation(8), settings)).network_settings.deterministic


@pytest.mark.parametrize(
    ("written", "key", "value"),
    [({"target_kl": None}, "learning_rate_schedule", "linear"), ({"max_buffer_size": 128}, "buffer_size", 128)],
)
def test_auto_fits_its_choices_to_the_written_keys(written, key, value):
    settings = load_settings(None, {"default_settings.hyperparameters": written}).default_settings
    assert getattr(resolve(settings, choices_for(ONE_NUMBER, Situation(8), settings)).hyperparameters, key) == value


@pytest.mark.parametrize("way", ["initialize_from", "init_path"])
def test_auto_takes_the_network_of_a_donor_of_any_name(tmp_path, way):
    network = {"hidden_units": 8, "memory": {"sequence_length": 100, "memory_size": 4}}
    donor = str(train(tmp_path, {"network_settings": network, "max_steps": 20}, "scales", run_id="donor").run_folder)
    own, flags = ({way: donor}, {}) if way == "init_path" else ({}, {way: donor})
    saved = chosen(train(tmp_path, {"trainer_type": "auto", "max_steps": 20, **own}, **flags))
    assert (saved["network_settings"]["hidden_units"], saved["hyperparameters"]["batch_size"]) == (8, 400)


def test_a_resume_under_auto_keeps_the_learning_but_not_what_the_config_has_dropped(tmp_path):
    train(tmp_path, SMALL | {"threaded": True, "early_stopping": {"patience": 5000}})
    saved = chosen(train(tmp_path, {"trainer_type": "auto", "max_steps": 400}, resume=True))
    assert (saved["hyperparameters"]["batch_size"], saved["network_settings"]["hidden_units"]) == (32, 8)
    assert (saved["threaded"], saved["early_stopping"]["patience"]) == (None, None)


def test_a_key_that_a_resumed_algorithm_lacks_is_explained(tmp_path):
    train(tmp_path, SMALL | {"trainer_type": "sac", "max_steps": 20})
    with pytest.raises(drillyard.InputError, match="unknown key 'beta'"):
        train(tmp_path, {"trainer_type": "auto", "hyperparameters": {"beta": 0.1}}, resume=True)


def test_an_evaluation_waits_for_the_update(tmp_path, monkeypatch):

    def slow_learn(optimizer, step):
        is_learning.set()
        threading.Event().wait(0.1)
        learn(optimizer, step)
        is_learning.clear()

    def watched_play(*arguments, **named):
        threading.Event().wait(0.02)
        overlaps.append(is_learning.is_set())
        return play(*arguments, **named)

    is_learning, overlaps, learn, play = threading.Event(), [], OnPolicyOptimizer.learn, Evaluator.play
    monkeypatch.setattr(OnPolicyOptimizer, "learn", slow_learn)
    monkeypatch.setattr(Evaluator, "play", watched_play)
    train(tmp_path, SMALL | {"threaded": True, "evaluation": {"interval": 64, "episodes": 2}})
    assert set(overlaps) == {False}


def test_a_resumed_opponent_plays_the_saved_weights(tmp_path, monkeypatch):
    own = SMALL | {"threaded": True, "self_play": {"save_steps": 64, "window": 1}}
    train(tmp_path, own, "contest")
    (weights,) = map(torch.load, (tmp_path / "ppo/Contest/opponents").iterdir())
    draw, drawn = OpponentPool.draw, []
    monkeypatch.setattr(OpponentPool, "draw", lambda *given: drawn.append(draw(*given)) or drawn[-1])
    train(tmp_path, own | {"max_steps": 400}, "contest", resume=True)
    assert drawn[0].seat.step > 0
    torch.testing.assert_close(drawn[0].backend.weights(), weights)


def test_a_run_whose_last_update_fails_still_saves(tmp_path, monkeypatch):
    monkeypatch.setattr(OnPolicyOptimizer, "learn", lambda *_: threading.Event().wait(0.1) / 0)
    with pytest.raises(drillyard.RunError):
        train(tmp_path, SMALL | {"threaded": True, "max_steps": 64})
    assert (tmp_path / "ppo/Match/checkpoint.pt").exists()
