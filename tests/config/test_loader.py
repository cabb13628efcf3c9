"""Files, overrides and flags, and which of them wins."""

from copy import deepcopy
from pathlib import Path

import pytest

from drillyard.config.loader import SHIPPED, load_settings, parse_override
from drillyard.errors import InputError

BALL = "behaviors:\n  Ball: {max_steps: 20000}\n"


def test_flags_beat_overrides_which_beat_the_file(load):
    settings = load(
        "engine_settings: {width: 1, height: 1, quality_level: 1}",
        {"engine_settings.width": 2, "engine_settings.height": 2},
        width=3,
        quality_level=None,
    ).engine_settings
    assert (settings.width, settings.height, settings.quality_level) == (3, 2, 1)


@pytest.mark.parametrize("typed", [{"force": True}, {"initialize_from": "earlier"}])
def test_resume_in_the_file_yields_to_a_typed_way_to_start(load, typed):
    assert load("checkpoint_settings: {resume: true}").checkpoint_settings.resume
    assert not load("checkpoint_settings: {resume: true}", **typed).checkpoint_settings.resume


def test_force_in_the_file_yields_to_a_typed_resume(load):
    start = load("checkpoint_settings: {force: true}", resume=True).checkpoint_settings
    assert (start.resume, start.force) == (True, False)


@pytest.mark.parametrize(
    ("text", "value"),
    [("a.b=1e5", 100000), ("a.b=[1, 2]", [1, 2]), ("a.b=x=y", "x=y"), ("a.b=", None), (r"a.b=C:\new", r"C:\new")],
)
def test_an_override_is_a_path_and_a_yaml_value(text, value):
    assert parse_override(text) == ("a.b", value)


@pytest.mark.parametrize("text", ["max_steps", "=3"])
def test_an_override_without_both_halves_shows_the_form(text):
    with pytest.raises(InputError, match="--set takes KEY=VALUE"):
        parse_override(text)


def test_an_override_changes_one_of_two_behaviors_that_share_an_anchor(load):
    behaviors = load("behaviors:\n  A: &a {time_horizon: 5}\n  B: *a\n", {"behaviors.B.time_horizon": 6}).behaviors
    assert (behaviors["A"].time_horizon, behaviors["B"].time_horizon) == (5, 6)


def test_an_override_reaches_a_behavior_with_a_dot_in_its_name(load):
    behaviors = load(BALL + "  Ball.v2: {}\n", {"behaviors.Ball.v2.time_horizon": 6}).behaviors
    assert {name: behavior.time_horizon for name, behavior in behaviors.items()} == {"Ball": 64, "Ball.v2": 6}


def test_an_override_reaches_a_lesson_by_its_position(load):
    text = "environment_parameters:\n  mass:\n    curriculum: [{name: only, value: 1}]\n"
    settings = load(text, {"environment_parameters.mass.curriculum.0.value": 2})
    assert settings.environment_parameters["mass"].curriculum[0].value.sampler_parameters.value == 2
    with pytest.raises(InputError, match="curriculum has no entry '1'"):
        load(text, {"environment_parameters.mass.curriculum.1.value": 2})


def test_an_override_for_a_behavior_that_the_file_lacks_is_pointed_out(load, caplog):
    load(BALL, {"behaviors.Ball.time_horizon": 6})
    assert not caplog.messages
    load(BALL, {"behaviors.ball.time_horizon": 6})
    assert "'ball'" in caplog.text
    assert "Did you mean 'Ball'?" in caplog.text


@pytest.mark.parametrize("block", ["behaviors.Ball", "default_settings"])
def test_an_override_that_adds_a_signal_keeps_the_environments_reward(load, block):
    settings = load(BALL, {f"{block}.reward_signals.curiosity.strength": 0.1})
    assert list(settings.behaviors["Ball"].reward_signals) == ["extrinsic", "curiosity"]


def test_an_override_does_not_bring_back_a_reward_that_the_defaults_leave_out(load):
    text = BALL + "default_settings: {reward_signals: {rnd: {}}}"
    settings = load(text, {"behaviors.Ball.reward_signals.rnd.strength": 0.1})
    assert list(settings.behaviors["Ball"].reward_signals) == ["rnd"]


def test_a_dictionary_is_loaded_without_being_changed():
    config = {"behaviors": {"Ball": {"framework": "pytorch"}}, "checkpoint_settings": {"results_dir": Path("out")}}
    before = deepcopy(config)
    settings = load_settings(config, {"behaviors.Ball.time_horizon": 6}, run_id="a")
    assert settings.checkpoint_settings.run_folder == Path("out/a")
    assert config == before


def test_an_unknown_keyword_is_refused_with_the_nearest():
    with pytest.raises(InputError, match=r"Unknown option 'runid'\. Did you mean 'run_id'"):
        load_settings(None, runid="a")


def test_without_a_config_every_behavior_gets_auto():
    assert load_settings(None).default_settings.trainer_type == "auto"


def test_deterministic_covers_listed_behaviors_and_the_defaults(load):
    settings = load(BALL + "default_settings: {}", deterministic=True)
    assert settings.behaviors["Ball"].network_settings.deterministic
    assert settings.default_settings.network_settings.deterministic


def test_a_typed_base_port_moves_the_editors_port_unless_that_is_typed_too(load):
    assert load(BALL, base_port=6000).env_settings.editor_port == 6000
    assert load(BALL, base_port=6000, editor_port=6001).env_settings.editor_port == 6001
    assert load(BALL + "env_settings: {base_port: 5005}").env_settings.editor_port == 5004


@pytest.mark.parametrize("name", sorted(file.stem for file in SHIPPED.glob("*.yaml")))
def test_a_shipped_config_loads_by_name_without_a_warning(name, caplog):
    assert load_settings(name).launches_envs
    assert not caplog.messages


def test_a_folder_does_not_hide_the_shipped_config_of_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("cartpole").mkdir()
    assert list(load_settings("cartpole").behaviors) == ["CartPole"]


@pytest.mark.parametrize(("typed", "meant"), [("walker.yml", "walker.yaml"), ("carpole", "cartpole")])
def test_a_missing_config_is_refused_with_the_nearest(tmp_path, monkeypatch, typed, meant):
    monkeypatch.chdir(tmp_path)
    Path("walker.yaml").touch()
    with pytest.raises(InputError, match=f"Did you mean '{meant}'"):
        load_settings(typed)
