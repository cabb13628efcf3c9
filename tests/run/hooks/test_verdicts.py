"""The verdict, the success statistic, and what `runs`, the report and `--export-to` make of a run."""

import json
import shutil
import subprocess

import numpy as np
import onnx
import pytest

import drillyard
from drillyard.cli import main
from drillyard.metrics import verdicts
from drillyard.metrics.score_tracker import Gain, ScoreTracker
from drillyard.report.page import write_report
from tests.browser import needs_chromium, shown_by_chromium
from tests.diagnosis.games import Reach
from tests.run.tiny import Probe, settings, stop_at, summaries, train

COURSES = {"learned": lambda step: min(step, 150), "improving": lambda step: step, "not_learning": np.sin}
NOTE = '<script>document.title = "no"</script> & a\nsecond line'


@pytest.fixture(autouse=True)
def _short_runs(monkeypatch):
    monkeypatch.setattr(verdicts, "STEPS_TO_TELL", 500)


def run_of(folder, course, **flags):
    return train(folder, Probe(reward=COURSES[course]), settings(max_steps=800, summary_freq=400), **flags)


@pytest.mark.parametrize("course", COURSES)
def test_the_verdict_follows_the_scores_and_outlives_a_resume(tmp_path, course):
    assert run_of(tmp_path / "a", course).verdicts == {"Probe": course}
    assert run_of(tmp_path / "a", course, resume=True).verdicts == {"Probe": course}


def test_a_blind_search_is_not_learning_however_it_scores(tmp_path, monkeypatch):
    monkeypatch.setattr(ScoreTracker, "gain", property(lambda s: Gain(s.curve.whole, s.curve.whole, "length")))
    for mistakes, is_learning in ((["stale"], False), ([], True)):
        result = train(tmp_path / str(is_learning), Reach(*mistakes), settings(max_steps=2500, summary_freq=2500))
        assert (result.verdicts["Reach"] != "not_learning") == is_learning


def succeeding_early(tag="Game/Success"):
    """Its reward rises all along, while it succeeds only from step 100 to 300."""
    return Probe(
        reward=lambda step: step, info=lambda step: {"stats": {tag: 100 < step <= 300}} if step % 4 == 0 else {}
    )


@pytest.mark.parametrize(("tag", "named"), [("Game/Success", None), ("Goals", "Goals")])
def test_success_can_choose_the_best_model_and_stop_the_run(tmp_path, tag, named):
    own = {"score_by": "success", "success_statistic": named, "score_window": 10, "max_steps": 600}
    train(tmp_path / "a", succeeding_early(tag), settings(**own), export_to=tmp_path / "Models")
    (origin,) = (json.loads(each.value) for each in onnx.load(tmp_path / "Models/Probe.onnx").metadata_props)
    assert (origin["run"], origin["score"], origin["measure"]) == ("a", 1, "training success")
    assert 140 <= origin["step"] <= 304
    stopped = train(tmp_path / "b", succeeding_early(tag), settings(early_stopping={"target_score": 1}, **own))
    assert 140 <= stopped.steps["Probe"] < 160


def test_a_success_statistic_that_never_comes_is_pointed_out(tmp_path, caplog):
    train(tmp_path / "a", succeeding_early("Goals"), settings(success_statistic="goal"))
    assert "no statistic 'goal'. Did you mean 'Goals'?" in caplog.text


def test_compare_can_go_by_success_where_the_reward_says_otherwise(tmp_path):
    class Contrary(Reach):
        has_won = np.zeros(8)

        def successes(self):
            return self.has_won

    model = train(
        tmp_path / "a",
        Reach,
        settings(
            hyperparameters={"learning_rate": 0.01, "num_epoch": 4, "buffer_size": 256},
            max_steps=8000,
            summary_freq=8000,
        ),
    ).run_folder
    game = {"env": lambda: Contrary("inverted"), "episodes": 200}
    assert drillyard.compare("random", model, **game).better == "random"
    assert drillyard.compare("random", model, score_by="success", **game).better == str(model)
    with pytest.raises(drillyard.InputError, match="sent no statistic 'Success'"):
        drillyard.compare("random", model, env=Reach, score_by="success")


def test_export_to_replaces_only_the_model(tmp_path):
    (models := tmp_path / "Models").mkdir()
    for name in ("Probe.onnx", "Probe.onnx.meta"):
        (models / name).write_bytes(b"Unity's")
    run_of(tmp_path / "flat", "not_learning", export_to=models)
    assert (models / "Probe.onnx").read_bytes() == b"Unity's"
    train(tmp_path / "short", Probe(on_step=stop_at(50)), export_to=tmp_path / "Other")
    assert (tmp_path / "Other/Probe.onnx").exists()
    run_of(tmp_path / "a", "improving", export_to=models)
    assert {path.name: path.read_bytes() for path in models.iterdir()} == {
        "Probe.onnx": (tmp_path / "a/Probe.onnx").read_bytes(),
        "Probe.onnx.meta": b"Unity's",
    }
    with pytest.raises(drillyard.InputError, match="is no folder"):
        run_of(tmp_path / "b", "improving", export_to=tmp_path / "Asets/Models")


def test_statistics_start_early_and_the_last_are_written_at_the_end(tmp_path):
    train(tmp_path / "a", behavior=settings(max_steps=4800, summary_freq=50_000))
    assert [line["step"] for line in summaries(tmp_path / "a")] == [1008, 2016, 4032, 4800]


@pytest.fixture
def results(tmp_path):
    run_of(tmp_path / "first", "learned", note=NOTE)
    train(tmp_path / "later", Reach("world"), settings(max_steps=2500, summary_freq=1000))
    run_of(tmp_path / "next", "not_learning", initialize_from="first")
    return tmp_path


def test_runs_lists_notes_parents_and_verdicts(results, capsys):
    assert main(["runs", "--results-dir", str(results), "--json"]) == 0
    runs = {run["run_id"]: run for run in json.loads(capsys.readouterr().out)["runs"]}
    assert [runs["first"][key] for key in ("note", "parent", "steps", "score", "verdict")] == [
        NOTE,
        None,
        800,
        600,
        "learned",
    ]
    assert [runs["next"][key] for key in ("note", "parent", "verdict")] == [None, "first", "not_learning"]
    assert main(["runs", "--results-dir", str(results)]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 4
    assert main(["runs", "--results-dir", str(results / "nowhere")]) == 2


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_run_records_the_commit_of_the_working_directory(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for words in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "scene"]):
        subprocess.run([*git, *words], check=True)
    train(tmp_path / "results/a")
    main(["runs", "--json"])
    (run,) = json.loads(capsys.readouterr().out)["runs"]
    assert subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).startswith(run["game_commit"])


def test_the_report_opens_with_verdicts_findings_and_notes_as_text(results):
    page = write_report([results], results / "report.html").path.read_text(encoding="utf-8")
    assert page.index("Learned, and now flat") < page.index("each agent has a range") < page.index("Final reward")
    assert "&lt;script&gt;" in page and "<script>" not in page


@needs_chromium
def test_a_browser_shows_the_note_and_runs_none_of_it(results):
    shown = shown_by_chromium(write_report([results], results / "report.html").path)
    assert "<title>Training report" in shown
    assert '<q>&lt;script&gt;document.title = "no"&lt;/script&gt; &amp; a' in shown
