"""A user's whole job, as separate processes in a folder with a space and Cyrillic letters."""

import json
import os
import subprocess
import sys

import pytest

from drillyard.envs.scenes.player import write_launcher
from drillyard.testing import assert_same_policy
from tests.ctrl_c import APART, press_ctrl_c
from tests.run.tiny import saved

COMMAND = [sys.executable, "-m", "drillyard"]


@pytest.mark.parametrize("game", ["CartPole", "Balance"])
def test_it_trains_is_interrupted_resumes_and_exports(tmp_path, free_port, game):
    folder = tmp_path / "Мои игры 2"
    launcher = write_launcher(folder / "Сборка игры")
    config = f"# Настройки\r\nbehaviors:\r\n  {game}: {{trainer_type: auto, summary_freq: 1000}}\r\n"
    (folder / "мой файл.yaml").write_bytes(config.encode("utf-8-sig"))
    flags = ["train", "мой файл.yaml", "--run-id", "пуск 1", "--results-dir", str(folder / "итоги"), "--seed", "1"]
    env = ["--env", "gym:CartPole-v1"]
    if game == "Balance":
        env = ["--env", str(launcher), "--base-port", str(free_port), "--env-args", "--scene", "balance"]
    run = folder / "итоги" / "пуск 1"
    options = {"cwd": folder, "env": os.environ | {"PYTHONIOENCODING": "cp1252"}, "encoding": "utf-8"}
    options |= dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)

    with subprocess.Popen([*COMMAND, *flags, *env], **options, **APART) as trainer:
        try:
            assert any("Step: 2000" in line for line in trainer.stderr)
            press_ctrl_c(trainer)
            said, logged = trainer.communicate(timeout=60)
        finally:
            trainer.kill()
    assert trainer.returncode == 0, logged
    assert str(run / f"{game}.onnx") in said
    assert "--resume continues" in said
    step = saved(run, game).step

    more = ["--resume", "--json", "--set", f"behaviors.{game}.max_steps={step + 100}"]
    resumed = subprocess.run([*COMMAND, *flags, *more, *env], check=True, **options)
    assert f"resuming from step {step}" in resumed.stderr
    assert json.loads(resumed.stdout)["finished"]
    subprocess.run([*COMMAND, "export", str(run), "--out", "Assets/модель.onnx"], check=True, **options)
    assert_same_policy(folder / "Assets/модель.onnx", run / game / "checkpoint.pt")
