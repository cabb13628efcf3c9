"""What the first release stored still opens, acts and trains. Only documented names and files are used here."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import drillyard
from drillyard.cli import main
from tests.stored.reading import (
    assert_acts_as_stored,
    assert_saved_again,
    behavior_folder,
    is_as_stored,
    resume,
    summaries,
    tensors_in,
)

STORED = Path(__file__).parent / "v1"
ALGORITHMS = ["ppo", "poca", "sac", "td3", "dqn", "auto", "memory", "self_play"]
SPACES = ["tiny", "stacked", "float_pixels", "planes", "codes", "unbounded"]
RUNS = ALGORITHMS + SPACES


def stored_checkpoint(run, name="checkpoint.pt"):
    return torch.load(STORED / behavior_folder(run) / name, weights_only=True)


@pytest.mark.parametrize("run", RUNS)
def test_the_checkpoint_the_model_and_a_new_export_act_as_they_did(run):
    folder = behavior_folder(run)
    exported = drillyard.export_onnx(folder.parent, "exported")[folder.name]
    for source in (folder / "checkpoint.pt", folder.with_suffix(".onnx"), folder.parent, exported):
        assert_acts_as_stored(source, run)


@pytest.mark.parametrize("run", RUNS)
def test_a_resumed_run_keeps_its_weights_and_adam(run):
    stored = stored_checkpoint(run)
    # One more step is too few for an update, so what is saved is what was loaded.
    pace = {"hyperparameters.steps_per_update": 1000} if run in ("sac", "td3", "dqn") else {}
    assert stored["step"] < resume(run, stored["step"] + 1, **pace) < stored["step"] + 64
    kept = [tensor for name, tensor in stored["tensors"].items() if name.startswith("adam.") or name.endswith("weight")]
    assert_saved_again(run, kept)


@pytest.mark.parametrize("run", RUNS)
def test_a_resumed_run_learns_on(run):
    stored, before = stored_checkpoint(run), summaries(run)
    more = 448 if run == "dqn" else 128  # Its buffer was not saved, and fills first.
    assert resume(run, stored["step"] + more) >= stored["step"] + more
    after = summaries(run)
    assert after[: len(before)] == before
    assert [line["step"] for line in after if not line["step"] % 64] == [*range(64, stored["step"] + more + 1, 64)]
    learned = tensors_in(torch.load(behavior_folder(run) / "checkpoint.pt", weights_only=True)["tensors"])
    assert not any(torch.equal(stored["tensors"]["actor.body.trunk.layers.0.weight"], other) for other in learned)


def test_a_resumed_run_stays_in_its_lesson():
    resume("ppo", 320, summary_freq=16)
    assert {line["values"]["Environment/Lesson Number/bonus"] for line in summaries("ppo")[4:]} == {1}


def test_self_play_keeps_its_elo_and_its_pool():
    league = stored_checkpoint("self_play")["state"]["self_play"]
    resume("self_play", 264, summary_freq=8)
    # A game moves the rating by less than 1, and eight have been played.
    assert summaries("self_play")[-1]["values"]["Self-play/ELO"] == pytest.approx(league["rating"], abs=4)
    assert len(league["pool"]) == 3 and league["rating"] > 1205
    assert_saved_again("self_play", tensors_in(league["pool"]))


def test_the_replay_buffer_is_kept():
    path = behavior_folder("sac") / "replay_buffer.npz"
    resume("sac", 288)
    with np.load(STORED / path) as before, np.load(path) as after:
        old, new = ({row.tobytes() for row in buffer["obs_0"]} for buffer in (before, after))
    assert len(old) >= 256 and old < new


def test_the_data_set_is_read(capsys):
    assert main(["demo", "info", "runs/td3/Pendulum/dataset-256.npz", "--json"]) == 0
    info = json.loads(capsys.readouterr().out)
    assert (info["transitions"], info["returns"]) == (256, pytest.approx([-903.2036]))


def test_the_runs_are_reported(capsys):
    runs = ["ppo", "self_play", "killed"]
    assert main(["report", *(f"runs/{run}" for run in runs), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    rewards = {run: row["reward"]["mean"] for row in report["summary"] for run in row["runs"]}
    expected = {run: summaries(run)[-1]["values"]["Environment/Cumulative Reward"] for run in runs}
    assert rewards == pytest.approx(expected)
    assert [note.split(":")[0] for note in report["notes"]] == ["killed"]  # It has no timers.


def test_the_sweep_continues(capsys):
    before = json.loads(Path("sweep/ranking.json").read_bytes())["trials"]
    Path("more.yaml").write_bytes(Path("rates.yaml").read_bytes().replace(b"trials: 2", b"trials: 3"))
    assert main(["sweep", "more.yaml", "--out", "sweep", "--json"]) == 0
    after = {trial["trial"]: trial for trial in json.loads(capsys.readouterr().out)["trials"]}
    assert [trial["status"] for trial in after.values()] == ["finished"] * 3
    for trial in before:
        assert {key: after[trial["trial"]][key] for key in trial} == trial
        assert is_as_stored(Path("sweep", trial["trial"], "seed-1/Scales/checkpoint.pt"))


def test_the_best_model_of_a_killed_run_acts_as_it_did():
    best = behavior_folder("killed") / "best.pt"
    for source in (best, best.with_suffix(".onnx"), drillyard.export_onnx(best, "exported")["Match"]):
        assert_acts_as_stored(source, "killed")


def test_a_killed_run_with_only_its_best_model_exports_and_resumes():
    assert_acts_as_stored(drillyard.export_onnx("runs/killed", "exported")["Match"], "killed")
    best = stored_checkpoint("killed", "best.pt")
    assert best["step"] < resume("killed", best["step"] + 1) < best["step"] + 64
    assert_saved_again("killed", [tensor for name, tensor in best["tensors"].items() if name.endswith("weight")])
