import logging

import numpy as np
import pytest

from drillyard.run.hooks import diagnostics
from tests.diagnosis.games import Reach
from tests.run.tiny import Probe, settings, status, train


def said(run, caplog, env, level=logging.WARNING, normalize=True, max_steps=2560, **flags):
    behavior = settings({"normalize": normalize}, {"batch_size": 512, "buffer_size": 512}, max_steps=max_steps)
    train(run, env, {**behavior, "summary_freq": 256}, **flags)
    own = (record for record in caplog.records if record.name == diagnostics.__name__)
    return [record.getMessage() for record in own if record.levelno >= level]


def wave(*scales):
    return lambda: Probe(observe=lambda step: np.sin(step) * np.array(scales))


def test_a_mistake_is_named_once_early_in_any_training_and_kept_with_the_run(tmp_path, caplog):
    (warning,) = said(tmp_path / "run", caplog, Reach("world"), max_steps=4500)
    assert warning.startswith("Reach: In sensor 'state', each agent has a range of its own for values 0, 1")
    assert [each["code"] for each in status(tmp_path / "run")["Reach"]["outcome"]["findings"]] == ["world_position"]


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (wave(0, 0), "never changed in"),
        (wave(1, 900), "far from the range -1 to 1 at value 1 (up to 900)"),
        (wave(1e-5, 1), "far from the range -1 to 1 at value 0"),
        (lambda: Probe(reward=lambda _: 5000), "A single step was worth 5,000"),
    ],
)
def test_sensors_and_rewards_that_do_not_suit_the_settings_are_named(tmp_path, caplog, env, expected):
    assert expected in " ".join(said(tmp_path / "run", caplog, env, logging.INFO, normalize=False, num_envs=32))


@pytest.mark.parametrize("env", [Reach, wave(1e-5, 900, 0)])
def test_nothing_is_said_of_a_sound_scene(tmp_path, caplog, env):
    assert said(tmp_path / "run", caplog, env, logging.INFO, num_envs=4) == []


def test_a_short_run_is_not_judged(tmp_path, caplog):
    assert said(tmp_path / "run", caplog, Reach("world"), max_steps=512) == []


@pytest.mark.parametrize(("reward", "expected"), [(lambda _: 0, "Only 0 of the last"), (np.sin, "and it began at")])
def test_a_run_that_has_had_its_chance_is_told_why_it_may_not_learn(tmp_path, caplog, monkeypatch, reward, expected):
    monkeypatch.setitem(diagnostics.STEPS_TO_SHOW_PROGRESS, "other", 2000)
    (note,) = said(tmp_path / "run", caplog, lambda: Probe(reward=reward), logging.INFO, num_envs=8)
    assert expected in note and "cannot see" not in note


def test_entropy_that_has_collapsed_before_any_gain_is_named(tmp_path, caplog, monkeypatch):
    monkeypatch.setitem(diagnostics.STEPS_TO_SHOW_PROGRESS, "other", 2000)
    monkeypatch.setattr(diagnostics, "_COLLAPSED_STD", 2)
    assert "stopped trying new actions" in said(tmp_path / "run", caplog, lambda: Probe(reward=np.sin), num_envs=8)[-1]
