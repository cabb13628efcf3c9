"""A kill leaves the files as they are at that instant, so a copy of the folder stands for one."""

import errno
import os
import shutil
from itertools import count
from pathlib import Path
from unittest.mock import Mock

import pytest

from drillyard import DrillyardError, RunError, export_onnx
from tests.export.models import Model
from tests.run.tiny import Pair, saved, settings, status, train

LESSONS = [
    {"name": "easy", "value": 0, "completion_criteria": {"behavior": "Obey", "measure": "progress", "threshold": 0.8}},
    {"name": "hard", "value": 1},
]
PARAMETERS = {"environment_parameters": {"level": {"curriculum": LESSONS}}}


def resume(run):
    """Without a further step, so that the result shows what was loaded."""
    return train(run, Pair(), settings(max_steps=1), resume_or_start=True).steps


def test_a_kill_at_any_point_of_a_save_resumes_from_the_last_whole_one(tmp_path, monkeypatch):
    run, copies, replace = tmp_path / "run", [], os.replace

    def copy_then_replace(source, target):
        if (run / "run_logs" / "training_status.json").exists() and "save" in status(run)["metadata"]:
            copies.append(shutil.copytree(run, tmp_path / str(len(copies)), ignore=shutil.ignore_patterns("*.lock")))
        replace(source, target)

    # Match is done after the second save, so the third one writes its files for the same step again.
    behaviors = {"Match": {"max_steps": 64, "keep_checkpoints": 2}, "Obey": {"max_steps": 96, "keep_checkpoints": 1}}
    with monkeypatch.context() as patches:
        patches.setattr(os, "replace", copy_then_replace)
        train(run, Pair(), settings(checkpoint_interval=32), {"behaviors": behaviors})
    reached = set()
    for copy in copies:
        committed = {name: status(copy)[name]["final_checkpoint"]["steps"] for name in behaviors}
        assert all(Model(path).shapes for path in copy.glob("*.onnx"))
        assert resume(copy) == committed, f"killed before rename {copy.name}"
        reached.add(tuple(committed.values()))
    assert reached == {(32, 32), (64, 64), (64, 96)}


def test_lessons_are_those_of_the_save_that_is_resumed(tmp_path, monkeypatch):
    run, copy, replace = tmp_path / "run", tmp_path / "copy", os.replace

    def copy_before_the_commit(source, target):
        if Path(target).name == "training_status.json":
            shutil.copytree(run, copy, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.lock"))
        replace(source, target)

    config = {"behaviors": {"Match": {"max_steps": 64}}, **PARAMETERS}
    with monkeypatch.context() as patches:
        patches.setattr(os, "replace", copy_before_the_commit)
        train(run, Pair(), settings(checkpoint_interval=64), config)
    assert status(run)["level"] == {"lesson_num": 1}
    monkeypatch.setattr(Pair, "step", Mock(side_effect=KeyboardInterrupt))
    assert train(copy, Pair(), settings(), config, resume=True).steps == {"Match": 64, "Obey": 64}
    assert status(copy)["level"] == {"lesson_num": 0}


@pytest.mark.parametrize("good_writes", range(12))
def test_a_disk_that_fills_at_any_write_is_reported_and_leaves_a_whole_save(tmp_path, monkeypatch, good_writes):
    run, writes = tmp_path / "run", count()
    train(run, Pair(), settings(max_steps=16))

    def fsync(_):
        if next(writes) >= good_writes:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patches, pytest.raises(DrillyardError, match="No space left"):
        patches.setattr(os, "fsync", fsync)
        train(run, Pair(), settings(max_steps=32), resume=True)
    assert not list(run.rglob("*.partial"))
    assert resume(run) in ({"Match": 16, "Obey": 16}, {"Match": 32, "Obey": 32})


def test_an_export_that_fails_does_not_cost_the_checkpoint(tmp_path):
    run = tmp_path / "run"
    (run / "Match" / "Match-128.onnx" / "in the way").mkdir(parents=True)
    with pytest.raises(RunError):
        train(run)
    assert saved(run).step == status(run)["Match"]["final_checkpoint"]["steps"] == 128
    assert Model(export_onnx(run)["Match"]).shapes["obs_0"] == (2,)
