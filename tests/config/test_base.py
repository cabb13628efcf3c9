"""What happens to wrong keys and values, in whichever block."""

import re

import pytest

from drillyard.config.loader import load_settings
from drillyard.errors import InputError


@pytest.mark.parametrize(
    ("path", "meant"),
    [
        ("behaviours", "behaviors"),
        ("behaviors.Ball.max_step", "max_steps"),
        ("behaviors.Ball.hyperparameters.lambda", "lambd"),
        ("behaviors.Ball.reward_signals.curiousity", "curiosity"),
        ("behaviors.Ball.reward_signals.extrinsic.Gamma", "gamma"),
        ("default_settings.timehorizon", "time_horizon"),
        ("env_settings.num-envs", "num_envs"),
        ("engine_settings.timescale", "time_scale"),
        ("checkpoint_settings.runid", "run_id"),
    ],
)
def test_a_misspelt_key_is_refused_with_the_nearest(path, meant):
    with pytest.raises(InputError, match=f"unknown key '{path.split('.')[-1]}'. Did you mean '{meant}'"):
        load_settings(None, {path: 1})


@pytest.mark.parametrize(
    "block", ["behaviors.A.network_settings", "behaviors.A.network_settings.memory", "behaviors.A.self_play"]
)
def test_a_stray_key_that_mlagents_tolerates_is_dropped_with_a_warning(block, caplog):
    assert load_settings(None, {f"{block}.stray": 1}).to_dict() == load_settings(None, {block: {}}).to_dict()
    assert f"{block}: unknown key 'stray' has no effect" in caplog.text


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("behaviors.A.max_steps", 0, "above 0, or auto, not 0"),
        ("behaviors.A.summary_freq", 0, "greater than 0, not 0"),
        ("behaviors.A.summary_freq", 1.5, "integer"),
        ("behaviors.A.max_steps", "5,000", "not '5,000'"),
        ("behaviors.A.summary_freq", True, "should be a number, not true"),
        ("behaviors.A.summary_freq", "inf", "finite"),
        ("behaviors.A.trainer_type", "PPPO", "Did you mean 'ppo'"),
        ("behaviors.A.hyperparameters", 3, "should be a block of indented keys"),
        ("behaviors.A.hyperparameters.learning_rate", float("nan"), "finite"),
        ("behaviors.A.hyperparameters.learning_rate_schedule", "cosine", "'linear', 'constant' or 'adaptive'"),
        ("behaviors.A.reward_signals.extrinsic.gamma", 1.01, "less than or equal to 1, not 1.01"),
        ("behaviors.A.network_settings.memory.memory_size", 15, "multiple of 2"),
        ("behaviors.A.network_settings.hidden_units", [64, 0], "a whole number above 0, or a list of them"),
        ("behaviors.A.network_settings.normalize", "maybe", "boolean"),
        ("env_settings.base_port", 70000, "less than 65536"),
        ("config_version", 999, "a newer Drillyard"),
    ],
)
def test_a_wrong_value_is_refused_with_its_path_and_what_is_allowed(path, value, message):
    with pytest.raises(InputError, match=f"{re.escape(path)}: .*{re.escape(message)}"):
        load_settings(None, {path: value})


def test_several_mistakes_are_reported_together_and_a_flood_is_cut_short():
    with pytest.raises(InputError) as refusal:
        load_settings({"behaviors": {f"B{n}": {"max_steps": -1} for n in range(20)}})
    lines = str(refusal.value).splitlines()
    assert [line.split(":")[0].strip() for line in lines[1:3]] == ["behaviors.B0.max_steps", "behaviors.B1.max_steps"]
    assert lines[9:] == ["  ... and 12 more."]
