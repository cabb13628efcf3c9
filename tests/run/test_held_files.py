"""Files that another program has open, which on Windows can be neither replaced nor always written."""

import errno
import sys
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
        if any(Path(file.name) == target and not file.closed for file in opened):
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
    assert list(run.rglob("*.tmp")) == []


def test_a_model_that_is_still_held_at_the_end_waits_beside_it(tmp_path, hold):
    model = train(run := tmp_path / "a", Probe()).models["Probe"]
    hold(model)
    with pytest.raises(drillyard.RunError, match=r"Close what has it open, and rename .*Probe\.onnx\.tmp"):
        train(run, Probe(), settings(max_steps=256), resume=True)
    assert (run / "Probe.onnx.tmp").read_bytes() == (run / "Probe/Probe-256.onnx").read_bytes() != model.read_bytes()
    with pytest.raises(drillyard.InputError, match=r"Cannot write .*Probe\.onnx"):
        drillyard.export_onnx(run)


def test_statistics_wait_while_their_file_is_locked(tmp_path, monkeypatch):
    game, open_file = Probe(), Path.open

    def guarded(path, *arguments, **options):
        if path.name == "statistics.jsonl" and 100 < len(game.actions) < 200:
            raise PermissionError(errno.EACCES, "Access is denied")
        return open_file(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", guarded)
    train(tmp_path / "a", game, settings(max_steps=256))
    assert [line["step"] for line in summaries(tmp_path / "a", "Probe")] == [64, 128, 192, 256]
