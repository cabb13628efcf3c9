"""Whole sweeps, of runs that only pretend to train."""

import json
import shutil
from pathlib import Path

import pytest
from filelock import FileLock

from drillyard.config.loader import load_settings
from tests.sweep.sweeps import RATE, column, sweep, write_sweep

FOLDER = Path("results/sweep")
FIVE = {RATE: {"choice": [1e-2, 1e-5, 1e-4, 1e-6, 1e-3]}}
ENDLESS = {RATE: {"log": [1e-6, 1]}}


def test_a_sweep_leaves_a_ranking_the_best_config_and_a_report(command, fake_runs):
    result = sweep(command, seeds=3, parallel=2)
    assert (column(result, RATE), column(result, "score")) == ([1e-3, 1e-2, 1e-5], [12, 10, 8])
    assert (column(result, "spread"), column(result, "efficiency")) == ([1, 1, 1], [7.5, 6.25, 5])
    assert (len(set(fake_runs.names)), fake_runs.most_open, fake_runs.open) == (9, 2, set())
    assert json.loads((FOLDER / "ranking.json").read_bytes()) == result
    best = load_settings(result["best_config"])
    assert best.behaviors["Match"].hyperparameters.learning_rate == 1e-3
    assert "base_port" not in best.env_settings.model_fields_set
    assert "<td>trial-001</td><td>finished</td><td>12</td>" in Path(result["report"]).read_text(encoding="utf-8")


def test_the_table_goes_to_standard_output_and_a_repeated_warning_is_said_once(command, fake_runs):
    outcome = command("sweep", write_sweep(), "--out", "elsewhere")
    assert [line.split() for line in outcome.out.splitlines()[:2]] == [
        ["Trial", "Status", "Score", "Spread", "Efficiency", "Stability", "Seeds", "Steps", "learning_rate"],
        ["trial-001", "finished", "11", "-", "6.875", "1.00", "1", "4k", "0.001"],
    ]
    assert f"Best config: {Path('elsewhere/best.yaml')}" in outcome.out
    assert outcome.err.count("A setting has no effect.") == 1


@pytest.mark.parametrize(("parallel", "runs_of_the_poor"), [(1, 1), (2, 2)])
def test_a_poor_trial_is_stopped_and_its_other_seeds_are_skipped(command, fake_runs, parallel, runs_of_the_poor):
    result = sweep(command, search=FIVE, seeds=2, parallel=parallel, pruning={"at_steps": [2000]})
    assert column(result, "status") == ["finished"] * 4 + ["pruned"]
    assert (column(result, RATE)[0], column(result, RATE)[-1], column(result, "steps")[-1]) == (1e-3, 1e-6, 2000)
    assert [len(run.curve) for run in fake_runs.started if run.rate == 1e-6] == [2] * runs_of_the_poor


def test_a_failed_trial_is_recorded_and_run_again_only_on_request(command, fake_runs):
    fake_runs.fails = lambda run: run.name == "trial-001/seed-2"
    result = sweep(command, seeds=3)
    assert column(result, "status") == ["finished", "finished", "failed"]
    assert column(result, "error")[-1] == "Seed 2: It <b>broke</b>."
    assert "It &lt;b&gt;broke" in Path(result["report"]).read_text(encoding="utf-8")
    fake_runs.started, fake_runs.fails = [], lambda run: False
    assert (sweep(command, seeds=3), fake_runs.names) == (result, [])
    assert column(sweep(command, "--retry-failed", seeds=3), RATE)[0] == 1e-3
    assert fake_runs.names == ["trial-001/seed-2", "trial-001/seed-3"]


def test_a_sweep_whose_trials_all_fail_exits_with_1(command, fake_runs):
    fake_runs.fails = lambda run: True
    outcome = command("sweep", write_sweep())
    assert (outcome.status, len(fake_runs.started)) == (1, 3)
    assert "No trial finished" in outcome.err
    assert not (FOLDER / "best.yaml").exists()


def test_an_invalid_combination_from_optuna_fails_alone(command, fake_runs):
    pytest.importorskip("optuna")
    search = {
        "behaviors.Match.hyperparameters.batch_size": {"choice": [128, 16]},
        "behaviors.Match.network_settings.memory.sequence_length": {"choice": [8, 64]},
    }
    result = sweep(command, search=search, method="optuna", trials=4, parallel=2)
    assert column(result, "status") == ["finished"] * 3 + ["failed"]
    assert "no sequence fits" in column(result, "error")[-1]


@pytest.mark.parametrize("method", ["random", "optuna"])
def test_an_interrupted_sweep_ends_as_an_unbroken_one_does(command, fake_runs, method):
    if method == "optuna":
        pytest.importorskip("optuna")
    keys = {"search": ENDLESS, "method": method, "trials": 10, "seeds": 2, "pruning": {"at_steps": [2000]}}
    unbroken, in_order = sweep(command, "--out", "unbroken", **keys), fake_runs.names
    fake_runs.started, fake_runs.interrupt_at_start = [], len(in_order) - 3
    assert not sweep(command, **keys)["finished"]
    assert sweep(command, **keys)["trials"] == unbroken["trials"]
    assert fake_runs.names == in_order


def test_an_interrupt_closes_the_runs_under_way(command, fake_runs):
    fake_runs.interrupt_at_start = 2
    outcome = command("sweep", write_sweep(parallel=3))
    assert (outcome.status, len(fake_runs.started), fake_runs.open) == (0, 2, set())
    assert "The same command continues" in outcome.out


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seeds": 2}, "seeds"),
        ({"search": FIVE}, "search"),
        ({"overrides": {"behaviors.Match.time_horizon": 5}}, "overrides"),
        ({"base": {"env_settings": {"env_path": "builtin:scales"}}}, "config"),
    ],
)
def test_a_changed_sweep_is_not_mixed_with_earlier_results(command, fake_runs, change, named):
    sweep(command)
    outcome = command("sweep", write_sweep(**change))
    assert (outcome.status, len(fake_runs.started)) == (2, 3)
    assert f"differs in: {named}." in outcome.err


def test_trials_may_be_raised_and_a_deleted_trial_is_run_again(command, fake_runs):
    keys = {"search": ENDLESS, "method": "random"}
    sweep(command, trials=2, **keys)
    shutil.rmtree(FOLDER / "trial-000")
    sweep(command, trials=3, parallel=2, **keys)
    assert [name[:9] for name in fake_runs.names] == ["trial-000", "trial-001", "trial-000", "trial-002"]
    assert fake_runs.started[0].rate == fake_runs.started[2].rate
    assert "has 3 trials already" in command("sweep", write_sweep(trials=2, **keys)).err


def test_a_folder_in_use_or_with_other_files_is_refused(command, fake_runs):
    FOLDER.mkdir(parents=True)
    with FileLock(FOLDER / "sweep.lock"):
        assert "Another sweep is using" in command("sweep", write_sweep()).err
    (FOLDER / "Ball.onnx").touch()
    assert "files that are not a sweep's" in command("sweep", write_sweep()).err
    assert fake_runs.started == []


@pytest.mark.parametrize(
    ("content", "words"), [("{", "is damaged"), ('{"version": 1}', "is damaged"), ('{"version": 2}', "A newer")]
)
def test_a_record_that_cannot_be_read_is_named(command, fake_runs, content, words):
    sweep(command)
    (FOLDER / "trial-001" / "trial.json").write_text(content, encoding="utf-8")
    outcome = command("sweep", write_sweep())
    assert (outcome.status, words in outcome.err, "trial-001" in outcome.err) == (2, True, True)
