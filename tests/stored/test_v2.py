"""What release 0.2.0 stored still opens, acts and trains. Nothing here reads a checkpoint's `state`."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import drillyard
from drillyard.checkpoints.store import open_checkpoint
from drillyard.cli import main
from tests.stored.reading import (
    assert_acts_as_stored,
    assert_saved_again,
    behavior_folder,
    is_as_stored,
    original,
    resume,
    summaries,
)

STORED = Path(__file__).parent / "v2"
AUTO = ["learned", "bonus", "traces", "written", "killed"]
RUNS = [*AUTO, "lessons", "self_play", "poca", "replay", "evaluated", "collapsed"]
SOUND = [run for run in RUNS if run != "collapsed"]


def stored_checkpoint(run, name=None):
    name = name or ("best.pt" if run == "killed" else "checkpoint.pt")
    return open_checkpoint(original(behavior_folder(run) / name))


def latest_checkpoint(run):
    return open_checkpoint(behavior_folder(run) / "checkpoint.pt")


def entry(run):
    """What the manifest says of the run's behavior."""
    return json.loads(Path("runs", run, "run_logs/training_status.json").read_bytes())[behavior_folder(run).name]


def train_without_config(game_of, run_id, max_steps, **flags):
    game = yaml.safe_load(original(f"runs/{game_of}/configuration.yaml").read_bytes())["env_settings"]
    config = {"default_settings": {"trainer_type": "auto", "max_steps": max_steps}}
    drillyard.train(
        config, env=game["env_path"], env_kwargs=game["env_kwargs"], results_dir="runs", run_id=run_id, seed=2, **flags
    )
    return latest_checkpoint(run_id)


def train_on(run, max_steps):
    """A run of `auto` gets none of its config again, and any other all of it."""
    if run in AUTO:
        return train_without_config(run, run, max_steps, resume=True)
    resume(run, max_steps)
    return latest_checkpoint(run)


def actor_weights(checkpoint):
    return {name: each for name, each in checkpoint.tensors.items() if name.startswith("actor.") and "weight" in name}


def assert_same_weights(checkpoint, source):
    assert actor_weights(source)
    torch.testing.assert_close(actor_weights(checkpoint), actor_weights(source), rtol=0, atol=0)


def how_it_learns(checkpoint):
    keys = {"trainer_type", "hyperparameters", "network_settings", "reward_signals", "self_play", "evaluation"}
    return checkpoint.settings.model_dump(include=keys, exclude={"hyperparameters": {"save_replay_buffer"}})


def test_the_checkpoints_hold_what_their_runs_stand_for():
    settings = {run: stored_checkpoint(run).settings for run in RUNS}
    signals = {run: {name: each.gamma for name, each in settings[run].reward_signals.items()} for run in RUNS}
    assert [run for run in RUNS if settings[run].trainer_type == "sac"] == [*AUTO[:3], "killed", "replay"]
    assert (signals["bonus"], signals["written"]) == ({"extrinsic": 0.95, "rnd": 0.97}, {"extrinsic": 0.9})
    assert settings["traces"].network_settings.traces == [0.8, 0.98]
    assert (settings["written"].trainer_type, settings["poca"].trainer_type) == ("ppo", "poca")
    assert settings["self_play"].self_play and settings["evaluated"].evaluation


@pytest.mark.parametrize("run", SOUND)
def test_the_checkpoint_the_model_and_a_new_export_act_as_they_did(run):
    folder = behavior_folder(run)
    exported = drillyard.export_onnx(folder.parent, "exported")[folder.name]
    own = ("best.pt", "best.onnx") if run == "killed" else ("checkpoint.pt", f"../{folder.name}.onnx")
    for source in (*map(folder.joinpath, own), folder.parent, exported):
        assert_acts_as_stored(source, run)


@pytest.mark.parametrize("run", [run for run in RUNS if run != "replay"])
def test_a_resumed_run_keeps_its_settings_weights_and_adam(run):
    stored = stored_checkpoint(run)
    # Without a saved buffer, one more step is too few for an update, so what is saved is what was loaded.
    loaded = train_on(run, stored.step + 1)
    assert stored.step < loaded.step < stored.step + 64
    assert how_it_learns(loaded) == how_it_learns(stored)
    assert_saved_again(run, [each for name, each in stored.tensors.items() if "adam." in name or "weight" in name])


@pytest.mark.parametrize("run", ["bonus", "traces", "written", "self_play", "poca", "replay"])
def test_a_resumed_run_learns_on_as_it_did(run):
    stored, before = stored_checkpoint(run), summaries(run)
    # Under `auto`, SAC first refills its buffer, and a rollout of PPO's has grown.
    more = stored.step + 256 if run in AUTO else 128
    learned = train_on(run, stored.step + more)
    assert learned.step >= stored.step + more
    assert how_it_learns(learned) == how_it_learns(stored)
    assert not any(map(torch.equal, actor_weights(stored).values(), actor_weights(learned).values()))
    assert summaries(run)[: len(before)] == before


@pytest.mark.parametrize("run", SOUND)
def test_a_new_run_starts_from_its_weights_and_leaves_it_as_it_is(run):
    started = train_without_config(run, "new", 1, initialize_from=run)
    assert started.step < 64
    assert_same_weights(started, stored_checkpoint(run))
    assert all(is_as_stored(path) for path in Path("runs", run).rglob("*") if path.is_file())


@pytest.mark.parametrize("run", ["learned", "traces"])
def test_what_has_learned_scores_as_it_did_and_keeps_its_verdict(run):
    assert drillyard.evaluate(f"runs/{run}", deterministic=True).mean > 0.9
    train_on(run, stored_checkpoint(run).step + 1)
    assert entry(run)["outcome"]["verdict"] in ("learned", "improving")


def test_a_resumed_run_stays_in_its_lesson():
    before = len(summaries("lessons"))
    resume("lessons", 320, summary_freq=16)
    assert {line["values"]["Environment/Lesson Number/bonus"] for line in summaries("lessons")[before:]} == {1}


def test_self_play_keeps_its_elo_and_its_pool():
    before = entry("self_play")
    resume("self_play", 1032)
    after = entry("self_play")
    # A game moves the rating by less than 1, and eight have been played.
    assert after["elo"] == pytest.approx(before["elo"], abs=4) and before["elo"] > 1210
    old, new = (each["checkpoints"][-1]["snapshots"] for each in (before, after))
    assert len(old) == 3 and new == old  # They are named by their content.


def test_the_replay_buffer_is_kept():
    path = behavior_folder("replay") / "replay_buffer.npz"
    resume("replay", 288)
    with np.load(original(path)) as before, np.load(path) as after:
        old, new = ({row.tobytes() for row in buffer["obs_0"]} for buffer in (before, after))
    assert len(old) >= 256 and old < new


def test_evaluation_goes_on_after_a_resume():
    resume("evaluated", 384)
    evaluated = [line["step"] for line in summaries("evaluated") if "Evaluation/Mean Reward" in line["values"]]
    assert evaluated == [128, 256, 384]


def test_a_collapsed_run_acts_as_its_best_model_and_its_checkpoint_as_the_latest():
    folder = behavior_folder("collapsed")
    for source in (folder.parent, folder.with_suffix(".onnx"), folder / "best.onnx", folder / "best.pt"):
        assert_acts_as_stored(source, "collapsed")
    for source in (folder / "checkpoint.pt", folder / "Match-3584.onnx"):
        assert_acts_as_stored(source, "collapsed_latest")


def test_a_collapsed_run_keeps_its_best_model_on_top_after_a_resume():
    train_on("collapsed", stored_checkpoint("collapsed").step + 128)
    for source in ("runs/collapsed/Match.onnx", "runs/collapsed/Match/best.pt"):
        assert_acts_as_stored(source, "collapsed")


def test_exporting_a_collapsed_run_leaves_its_best_model_on_top():
    drillyard.export_onnx("runs/collapsed")
    assert_acts_as_stored("runs/collapsed/Match.onnx", "collapsed")


def test_a_new_run_starts_from_the_best_weights_of_a_collapsed_one():
    started = train_without_config("collapsed", "new", 1, initialize_from="collapsed")
    assert_same_weights(started, stored_checkpoint("collapsed", "best.pt"))


def test_the_runs_are_listed(capsys):
    assert main(["runs", "--results-dir", "runs", "--json"]) == 0
    listed = {row["run_id"]: row for row in json.loads(capsys.readouterr().out)["runs"]}
    assert sorted(listed) == sorted(RUNS)
    assert (listed["learned"]["verdict"], listed["learned"]["note"]) == ("improving", "Learned clearly")
    for run in set(RUNS) - {"killed"}:
        final, outcome = entry(run)["final_checkpoint"], entry(run)["outcome"]
        expected = [behavior_folder(run).name, final["steps"], final["reward"], outcome["verdict"]]
        assert [listed[run][key] for key in ("behavior", "steps", "score", "verdict")] == expected


def test_the_runs_are_reported(capsys):
    assert main(["report", "runs", "--no-groups", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    rewards = {run: row["reward"]["mean"] for row in report["summary"] for run in row["runs"]}
    expected = {run: summaries(run)[-1]["values"]["Environment/Cumulative Reward"] for run in RUNS}
    assert rewards == pytest.approx(expected)
    assert [note.split(":")[0] for note in report["notes"]] == ["killed"]  # It has no timers.
