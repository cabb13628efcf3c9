"""The manifest says what belongs to a run, and nothing else is read or removed."""

import json
import shutil
from types import SimpleNamespace

import onnx
import pytest

import drillyard
import drillyard.testing
from drillyard import InputError
from drillyard.checkpoints.store import open_checkpoint
from drillyard.cli import main
from drillyard.run.hooks import saving
from drillyard.testing import assert_same_policy
from tests.run.tiny import Pair, Probe, contents, saved, settings, status, train


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(tmp_path_factory.mktemp("results") / "run", behavior=settings(checkpoint_interval=64)).run_folder


@pytest.fixture(params=["listed", "lost manifest", "first release"])
def run(request, trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "run")
    manifest = status(folder)
    if request.param == "lost manifest":
        (folder / "run_logs/training_status.json").unlink()
    elif request.param == "first release":
        del manifest["metadata"]["files"]
        manifest["metadata"]["manifest_version"] = 1
        (folder / "run_logs/training_status.json").write_text(json.dumps(manifest), encoding="utf-8")
    return folder


def killed_at(last, run, copy):
    """A probe that copies the folder, as a kill at that step would leave it."""
    ignore = shutil.ignore_patterns("*.lock")
    return Probe(on_step=lambda step: step == last and shutil.copytree(run, copy, ignore=ignore))


def test_force_removes_nothing_that_a_user_put_in_the_folder(run):
    shutil.copytree(run / "Match", run / "Match_backup")
    for name in (
        "Match_backup.onnx",
        "keep/best.pt",
        "keep/checkpoint.pt",
        "keep/keep-1.png",
        "Match/dataset-mine.npz",
    ):
        (run / name).parent.mkdir(exist_ok=True)
        (run / name).write_bytes(b"mine")
    mine = {name: data for name, data in contents(run).items() if data == b"mine" or "backup" in name}
    train(run, behavior=settings(max_steps=64), force=True)
    assert {name: contents(run).get(name) for name in mine} == mine
    assert not (run / "Match/Match-128.pt").exists()
    assert not (run / "run_logs/replaced").exists()


@pytest.mark.parametrize("force", [False, True])
def test_a_config_that_a_user_keeps_in_the_run_folder_is_not_written_over(tmp_path, force):
    (tmp_path / "configuration.yaml").write_text("# mine")
    with pytest.raises(InputError, match=r"write over its configuration\.yaml"):
        train(tmp_path, force=force)
    assert (tmp_path / "configuration.yaml").read_text() == "# mine"


def test_a_copy_of_a_behaviors_folder_is_not_read(run):
    backup = shutil.copytree(run / "Match", run / "Match_backup")
    shutil.copy(backup / "Match-64.pt", backup / "checkpoint.pt")
    shutil.copy(backup / "Match-64.onnx", run / "Match_backup.onnx")
    latest = (run / "Match.onnx").read_bytes()
    assert drillyard.export_onnx(run) == {"Match": run / "Match.onnx"}
    assert drillyard.export_onnx(backup) == {"Match": run / "Match_backup.onnx"}
    assert (run / "Match.onnx").read_bytes() == latest
    drillyard.testing.assert_same_policy(run, run / "Match/Match-128.pt")
    assert train(run, behavior=settings(max_steps=1), resume=True).steps == {"Match": 128}


def test_a_manifest_cannot_name_files_elsewhere(trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    (outside := tmp_path / "thesis.txt").write_bytes(b"mine")
    manifest = status(run)
    manifest["metadata"]["files"]["Match"] += ["../../thesis.txt", str(outside), ".."]
    (run / "run_logs/training_status.json").write_text(json.dumps(manifest), encoding="utf-8")
    train(run, force=True)
    assert outside.read_bytes() == b"mine"


@pytest.mark.parametrize("source", ["Match/Match-64.pt", "Match/best.pt", "Match"])
@pytest.mark.parametrize("key", ["initialize_from", "init_path"])
def test_force_does_not_remove_what_the_new_run_starts_from(trained, tmp_path, source, key):
    run = shutil.copytree(trained, tmp_path / "run")
    start = {"behavior": settings(init_path=run / source)} if key == "init_path" else {key: run / source}
    with pytest.raises(InputError, match="belongs to the run that it would replace"):
        train(run, force=True, **start)
    assert contents(run) == contents(trained)


def test_cloning_replaces_a_lone_model_only_with_force(tmp_path):
    (model := tmp_path / "cloned/Pendulum.onnx").parent.mkdir()
    model.write_bytes(b"mine")
    command = ["demo", "clone", "builtin:pendulum", "--epochs", "1", "--results-dir", str(tmp_path)]
    assert main(command) == 2
    assert model.read_bytes() == b"mine"
    assert main([*command, "--force"]) == 0
    assert model.read_bytes() != b"mine"


@pytest.mark.parametrize("flag", ["resume", "resume_or_start"])
def test_a_run_killed_before_any_save_goes_on_from_its_best_model(tmp_path, flag):
    run, copy = tmp_path / "run", tmp_path / "copy"
    train(run, killed_at(100, run, copy), settings(score_window=2))
    assert [path.name for path in copy.glob("Probe/*.pt")] == ["best.pt"]
    best, step = (copy / "Probe/best.onnx").read_bytes(), open_checkpoint(copy / "Probe/best.pt").step
    assert onnx.load(drillyard.export_onnx(copy, tmp_path / "out")["Probe"]).graph == onnx.load_from_string(best).graph
    assert train(copy, Probe(), settings(max_steps=1), **{flag: True}).steps == {"Probe": step}
    assert (copy / "Probe/best.onnx").read_bytes() == best


def test_a_kill_costs_five_minutes_at_most_and_saves_by_the_clock_do_not_pile_up(tmp_path, monkeypatch):
    run, copy = tmp_path / "run", tmp_path / "copy"
    env = killed_at(100, run, copy)
    monkeypatch.setattr(saving, "time", SimpleNamespace(monotonic=lambda: 10.0 * len(env.actions)))
    train(run, env)
    assert 100 - 30 <= saved(copy, "Probe").step < 100
    assert (copy / "Probe.onnx").exists()
    assert [path.name for path in run.glob("Probe/Probe-*.pt")] == ["Probe-128.pt"]


def test_every_save_leaves_each_behavior_the_model_of_its_checkpoint(tmp_path, monkeypatch):
    run, compared, save = tmp_path / "run", [], saving.Saving._save

    def checked(hook, kept):
        save(hook, kept)
        compared.append(assert_same_policy(run / "Obey.onnx", run / "Obey" / "checkpoint.pt"))

    monkeypatch.setattr(saving.Saving, "_save", checked)
    train(run, Pair(), config={"behaviors": {"Match": {"checkpoint_interval": 32}}})
    assert len(compared) == 4
    assert [path.name for path in run.glob("Obey/Obey-*.onnx")] == ["Obey-128.onnx"]


@pytest.mark.parametrize("name", ["Агент" * 60, "configuration.yaml", "metadata", "a/b?"])
def test_a_behavior_of_any_name_saves_and_resumes(tmp_path, name):
    config = {"behaviors": {name: {}}}
    train(tmp_path / "run", Probe(), settings(max_steps=8), config)
    assert train(tmp_path / "run", Probe(), settings(max_steps=1), config, resume=True).steps == {name: 8}


def test_a_behavior_whose_folder_cannot_be_made_is_refused_before_any_step(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/Probe").write_bytes(b"in the way")
    with pytest.raises(InputError, match="files of behavior 'Probe'"):
        train(tmp_path / "run", env := Probe())
    assert not env.actions


def test_opponents_are_stored_once_and_go_with_the_last_checkpoint_that_has_them(tmp_path):
    self_play = {"window": 4, "save_steps": 64, "team_change": 10**6}
    behavior = settings(self_play=self_play, max_steps=768, checkpoint_interval=64, keep_checkpoints=2)
    run = train(tmp_path / "run", "builtin:contest", behavior).run_folder
    kept = [open_checkpoint(path).snapshots for path in run.glob("Contest/Contest-*.pt")]
    assert not any(weights for snapshots in kept for weights in snapshots.values())
    assert {path.stem for path in run.glob("Contest/opponents/*")} == {*kept[0], *kept[1]}
    assert 4 < len({*kept[0], *kept[1]}) <= 7
