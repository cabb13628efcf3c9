"""Sweeps that really train, in processes of their own."""

import json
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from drillyard.config.yaml_file import read_yaml
from drillyard.system.remote import connected
from tests.envs.driving import ends_soon
from tests.sweep.sweeps import RATE, column, sweep, write_sweep

FOLDER = Path("results/sweep")
BRIEF = {"behaviors.Match.max_steps": 512, "behaviors.Match.summary_freq": 256}


def test_a_killed_sweep_repeats_no_finished_trial_and_finds_the_good_rate(command):
    keys = {"search": {RATE: {"choice": [1e-7, 3e-3, 3.0]}}, "overrides": {"behaviors.Match.max_steps": 8000}}
    first, second = FOLDER / "trial-000/seed-1", FOLDER / "trial-001/seed-1"
    with subprocess.Popen([sys.executable, "-m", "drillyard", "sweep", write_sweep(**keys)]) as killed:
        while not (second / "Match/statistics.jsonl").exists():
            assert killed.poll() is None
            time.sleep(0.01)
        family = psutil.Process(killed.pid).children(recursive=True)
        killed.kill()
    before = {path: path.stat().st_mtime_ns for path in first.parent.rglob("*")}

    result = sweep(command, **keys)  # At once, while the orphan may still be saving.

    assert family and all([ends_soon(process) for process in family])  # noqa: C419 - It kills each that is left.
    assert {path: path.stat().st_mtime_ns for path in first.parent.rglob("*")} == before
    best, *others = result["trials"]
    assert best["values"] == {RATE: 3e-3}
    assert all(best["score"] > (other["score"] or 0) + 0.15 for other in others)
    steps = [step for step, _ in json.loads((second.parent / "trial.json").read_bytes())["seeds"]["1"]["curve"]]
    assert steps == sorted(set(steps))
    assert len(set(steps) ^ set(range(1000, 8001, 1000))) <= 1  # The stopped run wrote a last summary.
    assert read_yaml(FOLDER / "best.yaml")["behaviors"]["Match"]["hyperparameters"]["learning_rate"] == 3e-3
    assert "<svg" in (FOLDER / "report.html").read_text(encoding="utf-8")


def test_parallel_builds_find_free_ports_and_a_crash_stops_only_its_trial(command, launcher, free_port):
    slow = ["--step-ms", "50"]  # So that both hold a port at once.
    search = {"env_settings.env_args": {"choice": [[*slow, "--crash-after", "400"], slow]}}
    env = {"env_path": str(launcher), "base_port": free_port, "max_lifetime_restarts": 0}
    result = sweep(command, search=search, overrides=BRIEF, base={"env_settings": env}, parallel=2)
    assert column(result, "status") == ["finished", "failed"]
    assert "Player 0 exited" in column(result, "error")[-1]
    assert (FOLDER / "trial-001/seed-1/Match.onnx").exists()


def test_on_ray_a_run_trains_in_another_folder_and_its_files_come_back(command):
    pytest.importorskip("ray")
    Path("dying.py").write_text("import os\nos._exit(7)\n", encoding="utf-8")
    search = {"env_settings.env_path": {"choice": ["builtin:match", "python:dying:make"]}}
    with connected(None, local_cpus=2):
        result = sweep(command, search=search, overrides=BRIEF, ray={}, parallel=2)
    assert column(result, "status") == ["finished", "failed"]
    assert "exited with status 7" in column(result, "error")[-1]
    run = FOLDER / "trial-000/seed-1"
    trained_in = Path(read_yaml(run / "configuration.yaml")["checkpoint_settings"]["results_dir"])
    assert (trained_in.is_relative_to(Path.cwd()), trained_in.exists()) == (False, False)
    assert command("eval", run / "Match.onnx", "--env", "builtin:match", "--episodes", 4).status == 0
