"""Files that another program has open, which on Windows can be neither replaced nor always written."""

import errno
import json
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

import drillyard
from drillyard.system import files
from drillyard.testing import assert_same_policy
from tests.run.tiny import Probe, saved, settings, summaries, train

HELD = ["Probe.onnx", "Probe/checkpoint.pt", "run_logs/training_status.json"]


@pytest.fixture
def hold(monkeypatch):
    """Opens files as a viewer does, and returns the list of them. Elsewhere, Windows' refusal is imitated."""
    opened, replace = [], Path.replace

    def guarded(source, target):
        if source.exists() and any(Path(file.name) == target and not file.closed for file in opened):
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(files, "_PAUSES", ())
    if sys.platform != "win32":
        monkeypatch.setattr(Path, "replace", guarded)
    yield lambda *paths: opened.extend(path.open("rb") for path in paths) or opened
    for file in opened:
        file.close()


def test_training_goes_on_and_the_files_are_replaced_once_they_are_free(tmp_path, hold, caplog):
    run = tmp_path / "a"

    def on_step(step):
        if step == 100:
            hold(*map(run.joinpath, HELD))
        for file in hold() if step == 230 else ():
            file.close()

    assert train(run, Probe(on_step=on_step), settings(max_steps=256, checkpoint_interval=64)).finished
    assert caplog.text.count("is open in another program") == len(HELD)
    assert saved(run, "Probe").step == 256
    assert_same_policy(run / HELD[0], run / HELD[1])
    assert [*run.rglob("*.tmp"), *run.rglob("*~")] == []


def test_what_is_still_held_at_the_end_waits_beside_it_and_a_resume_takes_it(tmp_path, hold, caplog):
    train(run := tmp_path / "a", Probe())
    opened = hold(*map(run.joinpath, HELD))
    with pytest.raises(drillyard.RunError, match=r"Close what has it open, and rename .*Probe\.onnx\.drillyard~"):
        train(run, Probe(), settings(max_steps=256), resume=True)
    assert (run / "Probe.onnx.drillyard~").read_bytes() == (run / "Probe/Probe-256.onnx").read_bytes()
    with pytest.raises(drillyard.InputError, match=r"Cannot write .*Probe\.onnx"):
        drillyard.export_onnx(run)
    with pytest.raises(drillyard.InputError, match="is outdated"):
        train(run, Probe(), settings(max_steps=320), resume=True)
    for file in opened:
        file.close()
    train(run, Probe(), settings(max_steps=320), resume=True)
    assert "resuming from step 256" in caplog.text


@pytest.mark.parametrize("until", [200, 257])
def test_statistics_wait_while_their_file_is_locked(tmp_path, monkeypatch, until):
    game, open_file = Probe(), Path.open

    def guarded(path, *arguments, **options):
        if arguments[:1] == ("ab",) and path.name == "statistics.jsonl" and 100 < len(game.actions) < until:
            raise PermissionError(errno.EACCES, "Access is denied")
        return open_file(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", guarded)
    with pytest.raises(drillyard.RunError, match="stayed locked") if until > 256 else nullcontext():
        train(tmp_path / "a", game, settings(max_steps=256))
    assert [line["step"] for line in summaries(tmp_path / "a", "Probe")] == (
        [64] if until > 256 else [64, 128, 192, 256]
    )
    assert saved(tmp_path / "a", "Probe").step == 256


def test_a_users_temporary_files_and_backups_are_left_alone(tmp_path):
    run, models = train(tmp_path / "a", Probe()).run_folder, tmp_path / "Models"
    models.mkdir()
    beside = [*filter(Path.is_file, run.rglob("*")), run / "Probe/Probe-1000000000.onnx", models / "Probe.onnx"]
    mine = [Path(f"{path}{ending}") for path in beside for ending in (".tmp", ".new~")]
    for path in mine:
        path.write_bytes(b"mine")
    train(run, Probe(), settings(max_steps=256), resume=True, export_to=models)
    train(run, Probe(), force=True, export_to=models)
    assert {path.read_bytes() for path in mine} == {b"mine"}


def test_a_resume_takes_what_an_earlier_release_left_waiting(tmp_path, caplog):
    train(run := tmp_path / "a", Probe(), settings(max_steps=256, checkpoint_interval=128))
    manifest = json.loads((path := run / "run_logs/training_status.json").read_bytes())
    del manifest["metadata"]["own_temporary_names"]
    path.write_text(json.dumps(manifest), encoding="utf-8")
    (run / "Probe/checkpoint.pt").rename(run / "Probe/checkpoint.pt.new~")
    (run / "Probe/checkpoint.pt").write_bytes((run / "Probe/Probe-128.pt").read_bytes())
    train(run, Probe(), settings(max_steps=320), resume=True)
    assert "resuming from step 256" in caplog.text


def test_the_longest_name_has_room_for_its_temporary_file(tmp_path):
    files.write_atomically(path := tmp_path / ("я" * 125 + ".onnx"), "whole")
    assert list(tmp_path.iterdir()) == [path]
