import logging
import math

import numpy as np
import pytest

from drillyard.config.behavior import BehaviorSettings
from drillyard.run.hooks.diagnostics import BehaviorDiagnosis
from drillyard.specs import ActionSpec, BehaviorSpec
from tests.networks.actors import sensor
from tests.run.tiny import Probe, settings, train


def warnings_of(run, caplog, normalize, max_steps=2560, **probe):
    behavior = settings({"normalize": normalize}, {"batch_size": 512, "buffer_size": 512}, max_steps=max_steps)
    train(run, lambda: Probe(**probe), {**behavior, "summary_freq": 256}, num_envs=32)
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


def wave(*scales):
    return lambda step: np.sin(step) * np.array(scales)


@pytest.mark.parametrize(
    ("probe", "expected"),
    [
        ({"reward": lambda _: 0}, "no reward"),
        ({"length": math.inf}, "no episode has finished"),
        ({"observe": wave(0, 0)}, "Is it being written?"),
        ({"observe": wave(1, 0, 1, 0)}, "at indices 1, 3"),
        ({"observe": wave(1, 900)}, "far from unit scale at index 1 (up to 900). Set normalize: true"),
        ({"observe": wave(1e-5, 1)}, "far from unit scale at index 0"),
    ],
)
def test_a_run_that_will_learn_nothing_is_warned_of_once(tmp_path, caplog, probe, expected):
    (warning,) = warnings_of(tmp_path / "run", caplog, normalize=False, **probe)
    assert warning.startswith("Probe: ")
    assert expected in warning


def test_a_sound_run_gets_no_warning_and_scale_is_no_matter_with_normalize(tmp_path, caplog):
    assert warnings_of(tmp_path / "run", caplog, normalize=True, observe=wave(1e-5, 900)) == []


def test_a_short_run_is_not_judged(tmp_path, caplog):
    assert warnings_of(tmp_path / "run", caplog, normalize=False, max_steps=512, reward=lambda _: 0) == []


@pytest.mark.parametrize(
    ("actions", "sound", "collapsed"), [(ActionSpec(3), 0.0, -2.0), (ActionSpec(0, (3, 3)), 0.3, 0.01)]
)
def test_entropy_that_collapses_early_is_warned_of_once(caplog, actions, sound, collapsed):
    health = BehaviorDiagnosis("Agent", BehaviorSpec((sensor(2),), actions), BehaviorSettings())
    health.check_entropy(sound, share_done=0.1)
    health.check_entropy(collapsed, share_done=0.9)
    assert not caplog.messages
    health.check_entropy(collapsed, share_done=0.1)
    health.check_entropy(collapsed, share_done=0.2)
    (warning,) = caplog.messages
    assert "entropy has collapsed" in warning
