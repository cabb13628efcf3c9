import json

import pytest

from drillyard.errors import RunError
from drillyard.sweep.trial import CurveWatcher, Job


def watcher(folder, behavior=None, tags=("own", "group")):
    return CurveWatcher(Job({}, {}, 1, behavior, list(tags), []), folder)


def write(folder, *summaries, rest=""):
    folder.mkdir(exist_ok=True)
    (folder / "events.out.tfevents.1").touch()
    lines = [json.dumps({"step": 10 * at, "values": values}) + "\n" for at, values in enumerate(summaries, 1)]
    (folder / "statistics.jsonl").write_text("".join(lines) + rest, encoding="utf-8")


def test_the_curve_sums_its_tags_and_follows_a_file_that_is_taken_back(tmp_path):
    watching = watcher(tmp_path)
    assert watching.read().curve == []
    write(tmp_path / "A", {"own": 1, "group": 2}, {"loss": 5}, {"own": 4}, rest='{"step": 4')
    assert watching.read().curve == [(10, 3), (30, 4)]
    write(tmp_path / "A", {"own": 7})
    assert watching.read().curve == [(10, 7)]


def test_one_of_several_behaviors_must_be_named(tmp_path):
    write(tmp_path / "Hider", {"own": 1})
    write(tmp_path / "Seeker%3F", {"own": 2})
    assert watcher(tmp_path, "Seeker?").read().curve == [(10, 2)]
    with pytest.raises(RunError, match="Hider, Seeker"):
        watcher(tmp_path).read()


def test_a_missing_curve_is_explained(tmp_path):
    assert "Lower summary_freq" in watcher(tmp_path).explain_absence()
    write(tmp_path / "Hider", {"Success Rate": 1})
    assert "Did you mean 'Hider'?" in watcher(tmp_path, "Hidder").explain_absence()
    assert "Did you mean 'Success Rate'?" in watcher(tmp_path, tags=["success"]).explain_absence()
