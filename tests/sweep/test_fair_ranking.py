"""Only what can be compared is ranked as one: by lesson, against one opponent, and under the same conditions."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from drillyard.config.loader import load_settings
from drillyard.sweep.plan import PruningSettings, SearchRange
from drillyard.sweep.ranking import is_poor, rank, table
from drillyard.sweep.sampling import ask_optuna
from drillyard.sweep.trial import CurveWatcher, RunStatus, SeedRecord, Trial
from tests.sweep.sweeps import RATE, column, sweep, write_sweep

STORED = Path(__file__).parents[1] / "stored/v1"
FOLDER = Path("results/sweep")
SELF_PLAY = {"behaviors.Match.self_play": {}}
RANDOM = {"search": {RATE: {"log": [1e-6, 1]}}, "method": "random"}
CRITERIA = {"behavior": "Match", "threshold": 0.5}
CURRICULUM = [{"name": "easy", "value": 9.0, "completion_criteria": CRITERIA}, {"name": "hard", "value": 0.0}]


def trial(number, scores, lesson_steps=(), lessons=2):
    curve = [(10 * at, score) for at, score in enumerate(scores, 1)]
    record = SeedRecord(curve=curve, lesson_steps=list(lesson_steps), is_finished=True)
    return Trial(number=number, values={}, status="finished", lessons=lessons, seeds={1: record})


def write_statistics(run, scores, lessons):
    (run / "Match").mkdir(parents=True, exist_ok=True)
    (run / "Match/events.out.tfevents.1").touch()
    tags = "Environment/Cumulative Reward", "Environment/Lesson Number/bonus"
    points = enumerate(zip(scores, lessons, strict=True), 1)
    lines = [json.dumps({"step": 1000 * at, "values": dict(zip(tags, both, strict=True))}) for at, both in points]
    (run / "Match/statistics.jsonl").write_text("\n".join(lines), encoding="utf-8")


def edit_json(path, edit):
    edit(content := json.loads(path.read_bytes()))
    path.write_text(json.dumps(content), encoding="utf-8")


class Finished:
    """A run that has ended at once. `write` leaves its files."""

    def __init__(self, job, folder, write):
        write(job, folder)
        self.poll = lambda: RunStatus(CurveWatcher(job, folder).read(), has_ended=True)
        self.stop = self.close = lambda: None


@pytest.fixture
def runs_that(monkeypatch, fake_runs):
    return lambda write: monkeypatch.setattr("drillyard.sweep.api.ProcessRun", lambda *job: Finished(*job, write))


def test_the_lesson_comes_before_the_score_which_is_of_that_lesson_alone():
    trials = [
        trial(0, [9, 9, 9]),
        trial(1, [9, 9, 8], [30]),  # Its last score is still mostly of the first lesson.
        trial(2, [9, 1, 2], [10]),
        trial(3, [9] * 19 + [1], [10, 190]),  # Step 190 is in the last tenth.
        trial(4, [0, 0, 1.5], lessons=0),  # It has no curriculum, so it is on the whole task.
    ]
    rows = rank(trials)
    assert [(row.trial[-1], row.score) for row in rows] == [("4", 1.5), ("3", 1), ("2", 2), ("1", 8), ("0", 9)]
    assert [line[2] for line in table(rows)] == ["Lesson", "0/0", "2/2", "1/2", "0.5/2", "0/2"]
    assert rows[2].stability == 1


@pytest.mark.parametrize(
    ("own", "others", "expected"),
    [
        (trial(0, [9, 1], [10]), [[], [], []], False),
        (trial(0, [9, 99]), [[10], [10], []], True),
        (trial(0, [9, 4], [10]), [[10], [10], []], True),
        (trial(0, [9, 6], [10]), [[30], [10], [10]], False),
    ],
)
def test_pruning_compares_lessons_first(own, others, expected):
    trials = [trial(number, [5, 5, 5, 5], steps) for number, steps in enumerate(others, 1)]
    assert is_poor(own, 20, [own, *trials], PruningSettings(at_steps=[20])) is expected


def stuck_unless_fast(job, folder):
    is_fast = job.overrides[RATE] > 5e-3
    write_statistics(folder, *(([9, 9, 1, 2], [0, 1, 1, 1]) if is_fast else ([9] * 4, [0] * 4)))


def test_a_sweep_reads_the_lessons_also_where_its_records_lack_them(command, runs_that):
    runs_that(stuck_unless_fast)
    base = {"environment_parameters": {"bonus": {"curriculum": CURRICULUM}}}
    result = sweep(command, base=base)
    assert (column(result, RATE)[0], column(result, "score"), column(result, "lesson")) == (1e-2, [2, 9, 9], [1, 0, 0])
    for path in FOLDER.glob("*/trial.json"):
        edit_json(path, lambda record: (record.pop("lessons"), record["seeds"]["1"].pop("lesson_steps")))
    assert sweep(command, base=base) == result


def test_optuna_seeks_the_later_lesson():
    pytest.importorskip("optuna")
    trials = [trial(x, [9, 1], [10]) if x >= 8 else trial(x, [9, 9 - x]) for x in range(10)]
    for each in trials:
        each.values = {"x": each.number}
    assert np.median([ask_optuna({"x": SearchRange(uniform=(0, 9))}, trials, seed)["x"] for seed in range(5)]) > 6


@pytest.mark.parametrize(("own", "expected"), [(None, (1000, 100)), ({"interval": 2000, "episodes": 7}, (2000, 7))])
def test_self_play_is_scored_by_evaluation(command, fake_runs, own, expected):
    sweep(command, overrides=SELF_PLAY | {"behaviors.Match.evaluation": own})
    job = fake_runs.started[0].job
    evaluation = load_settings(job.config, job.overrides).behaviors["Match"].evaluation
    assert (job.tags, (evaluation.interval, evaluation.episodes)) == (["Evaluation/Mean Reward"], expected)


def test_an_added_evaluation_does_not_take_over_early_stopping(command):
    outcome = command("sweep", write_sweep(overrides=SELF_PLAY | {"behaviors.Match.early_stopping.target_score": 1500}))
    assert (outcome.status, "evaluation block" in outcome.err) == (2, True)


def test_a_first_release_sweep_that_was_scored_by_elo_continues_only_by_elo(command, fake_runs):
    keys = {"overrides": SELF_PLAY, "pruning": {"at_steps": [2000]}}
    result = sweep(command, **keys)

    def as_first_release(content):
        kept = {key: content["definition"][key] for key in ("config", "search", "seeds")}
        del content["drillyard_version"]
        content["definition"] = kept | keys

    edit_json(FOLDER / "sweep.json", as_first_release)
    outcome = command("sweep", write_sweep(**keys))
    assert (outcome.status, "differs in: metric." in outcome.err, "by Self-play/ELO" in outcome.err) == (2, True, True)
    assert sweep(command, metric="Self-play/ELO", **keys) == result


@pytest.mark.parametrize("change", ["version", "default"])
def test_trials_of_another_version_are_shown_but_added_to_only_on_request(command, fake_runs, change):
    result = sweep(command, trials=2, **RANDOM)
    if change == "version":
        edit_json(FOLDER / "sweep.json", lambda content: content.update(drillyard_version="0.0.1"))
    else:
        path = FOLDER / "trial-001/config.yaml"
        path.write_bytes(path.read_bytes().replace(b"time_horizon: 64", b"time_horizon: 32"))
    assert sweep(command, trials=2, **RANDOM) == result
    outcome = command("sweep", write_sweep(trials=3, **RANDOM))
    assert (outcome.status, len(fake_runs.started), "--mix-versions" in outcome.err) == (2, 2, True)
    assert len(sweep(command, "--mix-versions", trials=3, **RANDOM)["trials"]) == 3


@pytest.mark.parametrize("what", ["sensors or actions", "algorithm under auto"])
def test_a_run_of_a_changed_game_or_algorithm_is_not_ranked(command, runs_that, what):
    def write(job, folder):
        write_statistics(folder, [1], [0])
        is_late = folder.parent.name == "trial-002"
        if what == "sensors or actions":
            shutil.copy(STORED / "runs" / ("codes" if is_late else "tiny") / "Noise.onnx", folder / "Match.onnx")
        else:
            chosen = f"behaviors: {{Match: {{trainer_type: {'sac' if is_late else 'ppo'}}}}}"
            (folder / "Match/chosen_settings.yaml").write_text(chosen, encoding="utf-8")

    runs_that(write)
    outcome = command("sweep", write_sweep())
    assert (outcome.status, what in outcome.err) == (2, True)
    statuses = [json.loads(path.read_bytes())["status"] for path in sorted(FOLDER.glob("*/trial.json"))]
    assert statuses == ["finished", "finished", "unfinished"]


def test_a_folder_without_a_record_is_not_deleted(command, fake_runs):
    sweep(command)
    (FOLDER / "trial-001/trial.json").rename(kept := FOLDER / "trial-001/notes.txt")
    outcome = command("sweep", write_sweep())
    assert (outcome.status, "has no trial.json" in outcome.err, kept.exists()) == (2, True, True)
