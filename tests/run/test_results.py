import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
import yaml

import drillyard
from drillyard.metrics.writers import JsonLinesWriter
from drillyard.report.page import write_report
from tests.run.tiny import Probe, contents, lock, saved, settings, status, train


def test_the_folder_is_laid_out_as_ml_agents_lays_it_out(tmp_path):
    run = tmp_path / "run"
    result = train(run, behavior=settings(checkpoint_interval=64))
    files = contents(run)
    assert {re.sub(r"tfevents\..*", "tfevents", name) for name in files} >= {
        *("Match.onnx", "configuration.yaml", "run_logs/timers.json", "run_logs/training_status.json"),
        *(f"Match/Match-{step}.{kind}" for step in (64, 128) for kind in ("pt", "onnx")),
        *("Match/checkpoint.pt", "Match/events.out.tfevents"),
    }
    assert not [name for name in files if name.endswith((".partial", ".lock"))]
    assert files["Match.onnx"] == files["Match/Match-128.onnx"]
    assert files["Match/checkpoint.pt"] == files["Match/Match-128.pt"]
    assert (result.run_folder, result.models, result.steps) == (run, {"Match": run / "Match.onnx"}, {"Match": 128})
    assert (result.finished, result.interrupted) == (True, False)


def test_the_status_file_lists_the_checkpoints_and_their_rewards(tmp_path):
    run = tmp_path / "run"
    result = train(run, Probe(reward=lambda _: 0.5), settings(checkpoint_interval=64))
    record = status(run)["Probe"]
    assert [(entry["steps"], entry["reward"]) for entry in record["checkpoints"]] == [(64, 2), (128, 2)]
    assert record["checkpoints"][0]["file_path"] == str(run / "Probe" / "Probe-64.onnx")
    assert record["checkpoints"][0]["auxillary_file_paths"] == [str(run / "Probe" / "Probe-64.pt")]
    assert record["final_checkpoint"]["file_path"] == str(run / "Probe.onnx")
    assert status(run)["metadata"]["stats_format_version"] == "0.3.0"
    assert result.mean_rewards == {"Probe": 2}


@pytest.mark.parametrize(("keep", "steps"), [(1, [192]), (2, [160, 192]), (0, [32, 64, 96, 128, 160, 192])])
def test_only_the_latest_checkpoints_are_kept_even_across_a_resume(tmp_path, keep, steps):
    run = tmp_path / "run"
    for max_steps in (160, 192):
        behavior = settings(max_steps=max_steps, checkpoint_interval=32, keep_checkpoints=keep)
        train(run, behavior=behavior, resume_or_start=True)
    assert {path.name for path in run.glob("Match/Match-*")} == {
        f"Match-{step}.{kind}" for step in steps for kind in ("pt", "onnx")
    }
    assert [entry["steps"] for entry in status(run)["Match"]["checkpoints"]] == steps


def test_the_record_has_the_command_and_versions_of_each_start(tmp_path, monkeypatch):
    run = tmp_path / "run"
    for command in (["first"], ["second", "--resume"]):
        monkeypatch.setattr(sys, "argv", command)
        train(run, resume_or_start=True, seed=7)
    starts = json.loads((run / "run_logs" / "run_record.json").read_bytes())["starts"]
    assert [(start["command"], start["seed"]) for start in starts] == [(["first"], 7), (["second", "--resume"], 7)]
    assert starts[0]["versions"]["drillyard"] == drillyard.__version__
    assert torch.__version__.startswith(starts[0]["versions"]["torch"])


def test_the_saved_configuration_repeats_a_run_whose_seed_was_drawn_and_cannot_erase_it(tmp_path):
    run = tmp_path / "run"
    train(run, seed=-1, force=True)
    assert yaml.safe_load((run / "configuration.yaml").read_bytes())["env_settings"]["seed"] >= 0
    with pytest.raises(drillyard.InputError, match="is taken"):
        drillyard.train(run / "configuration.yaml")
    drillyard.train(run / "configuration.yaml", run_id="again")
    torch.testing.assert_close(saved(tmp_path / "again").tensors, saved(run).tensors, rtol=0, atol=0)


def test_the_timers_account_for_the_whole_run(tmp_path):
    train(tmp_path / "run")
    timers = json.loads((tmp_path / "run" / "run_logs" / "timers.json").read_bytes())
    assert all(timers["children"][part]["total"] > 0 for part in ("game", "acting", "learning"))
    assert timers["self"] >= 0


@pytest.mark.parametrize("name", ["../Up: *one*?", "run_logs", "aux", "Vélo[1].v2", "metadata"])
def test_any_behavior_name_stays_inside_the_run_and_can_be_resumed_exported_and_replaced(tmp_path, name):
    run, config = tmp_path / "run", {"behaviors": {name: {}}}
    train(run, Probe(), settings(max_steps=8), config)
    assert list(drillyard.export_onnx(run, behavior=name)) == [name]
    resumed = train(run, env := Probe(), settings(max_steps=24), config, resume=True)
    assert (resumed.steps, resumed.models[name].parent) == ({name: 24}, run)
    assert len(env.actions) < 24
    train(run, Probe(), settings(max_steps=4), config, force=True)
    assert len(list(run.glob("*/*.pt"))) == 3  # The numbered one, the latest and the best.
    assert list(tmp_path.iterdir()) == [run]


def test_a_run_leaves_the_callers_threads_and_random_numbers_alone_and_closes_the_environment(tmp_path):
    threads, random_state, env = torch.get_num_threads(), torch.get_rng_state(), Probe()
    train(tmp_path / "run", env)
    assert torch.get_num_threads() == threads
    assert torch.equal(torch.get_rng_state(), random_state)
    assert env.is_closed


def test_an_old_checkpoint_that_is_locked_costs_only_a_warning(tmp_path, monkeypatch, caplog):
    lock(monkeypatch, "Match-64.onnx")
    assert train(tmp_path / "run", behavior=settings(checkpoint_interval=64, keep_checkpoints=1)).finished
    assert re.search(r"Cannot clear away .*Match-64\.onnx", caplog.text)
    assert not (tmp_path / "run" / "Match" / "Match-64.pt").exists()


def test_statistics_past_the_resumed_step_are_dropped(tmp_path):
    path = tmp_path / "statistics.jsonl"
    path.write_bytes(b'{"step": 64}\n{"step": 128}\n{"step": 19')
    JsonLinesWriter(tmp_path.joinpath, 64).write_stats("Match", {}, 128)
    assert [json.loads(line)["step"] for line in path.read_bytes().splitlines()] == [64, 128]


def test_a_report_takes_no_runs_of_an_edited_game_for_seeds(tmp_path, launcher, free_port):
    build = Path(shutil.copy(launcher, tmp_path))
    (asset := tmp_path / f"{build.stem}_Data" / "level0").parent.mkdir()
    asset.touch()
    for seed, edited_at in enumerate((2e9, 2e9, 2.1e9)):
        os.utime(asset, (edited_at, edited_at))
        train(tmp_path / f"results/{seed}", build, seed=seed, base_port=free_port, env_args=["--scene", "match"])
    summary = write_report([tmp_path / "results"], tmp_path / "report.html").summary
    assert sorted(row.run_names for row in summary) == [["0", "1"], ["2"]]
