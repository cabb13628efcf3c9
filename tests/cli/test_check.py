import os
import subprocess
import sys
from pathlib import Path

import yaml


def test_the_printed_settings_are_a_config_that_prints_the_same(command):
    first = command("check", "cartpole", "--set", "environment_parameters.mass=2", "--run-id", "1e5")
    Path("resolved.yaml").write_text(first.out, encoding="utf-8")
    assert command("check", "resolved.yaml") == (0, first.out, "")


def test_yaml_and_json_hold_the_same_settings(command, resolve):
    assert yaml.safe_load(command("check", "cartpole").out) == resolve("cartpole")


def test_a_missing_demo_is_only_a_warning_and_stays_out_of_the_result(command):
    status, out, err = command("check", "cartpole", "--set", "behaviors.CartPole.behavioral_cloning.demo_path=no.demo")
    assert status == 0
    assert "[WARNING] behaviors.CartPole.behavioral_cloning.demo_path: 'no.demo' does not exist" in err
    assert yaml.safe_load(out)["behaviors"]["CartPole"]["behavioral_cloning"]["demo_path"] == "no.demo"


def test_a_bare_init_path_is_looked_for_in_the_run_to_initialize_from(command):
    Path("results/old/CartPole").mkdir(parents=True)
    Path("results/old/CartPole/CartPole-5.pt").touch()
    for step, is_missing in ((5, False), (6, True)):
        setting = f"behaviors.CartPole.init_path=CartPole-{step}.pt"
        assert ("does not exist" in command("check", "cartpole", "--initialize-from", "old", "--set", setting).err) == (
            is_missing
        )


def test_a_wrong_config_gets_status_2_and_a_traceback_only_with_debug(command):
    Path("a.yaml").write_text("behaviors: {Ball: {max_step: 3}}", encoding="utf-8")
    message = (
        "[ERROR] Invalid settings in a.yaml:\n  behaviors.Ball: unknown key 'max_step'. Did you mean 'max_steps'?\n"
    )
    assert command("check", "a.yaml") == (2, "", message)
    status, _, err = command("check", "a.yaml", "--debug")
    assert status == 2
    assert "Traceback" in err
    assert err.endswith(message)


def test_check_imports_no_torch_and_prints_utf8_in_any_locale(tmp_path):
    (tmp_path / "a.yaml").write_text("behaviors: {球: {}}", encoding="utf-8")
    finished = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "drillyard", "check", str(tmp_path / "a.yaml")],
        capture_output=True,
        check=True,
        encoding="utf-8",
        env={**os.environ, "PYTHONIOENCODING": "ascii"},
    )
    imported = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert "pydantic" in imported
    assert not imported & {"torch", "grpc", "gymnasium"}
    assert list(yaml.safe_load(finished.stdout)["behaviors"]) == ["球"]
