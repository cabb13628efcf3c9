import subprocess
import sys
from pathlib import Path

import pytest

from tests.sweep.sweeps import RATE, sweep, write_sweep

MATCH = "behaviors.Match"
RANDOM = {"method": "random", "trials": 2}
TWO = {"Match": {"max_steps": 1e5}, "Other": {}}


def choices(path, *values):
    return {"search": {path: {"choice": list(values)}}}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"paralel": 2}, "Did you mean 'parallel'?"),
        ({"config": "bass.yaml"}, "Did you mean 'base.yaml'?"),
        ({"search": {RATE: [1e-4, 1e-2]}}, "exactly one of choice, uniform, log and int"),
        ({"search": {RATE: {"log": [0, 1]}}, **RANDOM}, "must lie above 0"),
        ({"search": {RATE: {"uniform": [2, 1]}}, **RANDOM}, "must be below the second"),
        ({"search": {RATE: {"uniform": [-1e-9, 1]}}, **RANDOM}, "greater than or equal to 0"),
        ({"search": {RATE: {"log": [1e-4, 1]}}}, "a grid cannot cover"),
        ({"search": {f"{MATCH}.time_horizon": {"uniform": [32, 64]}}, **RANDOM}, "with int or choice"),
        ({"search": {f"{MATCH}.time_horizon": {"int": [1, 1e9]}}}, "above 10,000"),
        ({"trials": 2}, "Remove trials"),
        ({"method": "random"}, "needs trials"),
        ({"method": "optuna", "trials": 4}, "above the 3 combinations"),
        ({"overrides": {RATE: 0.1}}, "under both overrides and search"),
        (choices(RATE, 0.1, 0.1), "all different"),
        (choices(RATE, 0.1, "fast"), "learning_rate: fast cannot run"),
        (choices(f"{MATCH}.hyperparameters.learning_rat", 1, 2), "Did you mean 'learning_rate'?"),
        (choices("behaviors.Mach.time_horizon", 1, 2), "Did you mean 'Match'?"),
        (choices(f"{MATCH}.self_play.windw", 1, 2), "changes nothing"),
        (choices(f"{MATCH}.self_play", None, {}), "by evaluation and others by reward"),
        (choices("env_settings.seed", 1, 2), "Set seeds"),
        ({"overrides": {"env_settings.env_path": None}}, "cannot use the Editor"),
        ({"overrides": {"env_settings.env_path": "NoBuild"}}, "No Unity build"),
        ({"overrides": {f"{MATCH}.behavioral_cloning.demo_path": "no.demo"}}, "'no.demo' does not exist"),
        ({"overrides": {"checkpoint_settings.initialize_from": "nothing"}}, "does not exist"),
        ({"overrides": {f"{MATCH}.summary_freq": 3000}}, "fewer than two"),
        ({"pruning": {"at_steps": [4000]}}, "below max_steps (4,000)"),
        ({"base": {"behaviors": TWO}}, "Name the one to score"),
        ({"base": {"behaviors": TWO}, "behavior": "Otter"}, "Did you mean 'Other'?"),
        ({"ray": None}, "write `ray: {}`"),
        ({"ray": {"gpus": 1}}, "needs a cluster's address"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(command, keys, words):
    outcome = command("sweep", write_sweep(**keys))
    assert (outcome.status, outcome.out) == (2, "")
    assert words in outcome.err
    assert not Path("results").exists()


def test_a_grid_is_refused_for_one_invalid_combination(command):
    search = {
        f"{MATCH}.hyperparameters.batch_size": {"choice": [128, 16]},
        f"{MATCH}.network_settings.memory.sequence_length": {"choice": [8, 64]},
    }
    assert "batch_size: 16, sequence_length: 64 cannot run" in command("sweep", write_sweep(search=search)).err


def test_a_training_config_is_told_from_a_sweep_file(command):
    write_sweep()
    assert "this is a training config" in command("sweep", "base.yaml").err


def test_a_default_that_the_behavior_overrules_is_warned_of(command, fake_runs):
    outcome = command("sweep", write_sweep(**choices("default_settings.max_steps", 1e5, 2e5)))
    assert "does not reach the scored behavior" in outcome.err


def test_what_the_sweep_replaces_in_the_config_is_said_and_a_source_is_still_found(command, fake_runs):
    Path("old/source").mkdir(parents=True)
    base = {
        "env_settings": {"env_path": "builtin:match", "base_port": 6000, "seed": 7},
        "checkpoint_settings": {"results_dir": "old", "initialize_from": "source"},
    }
    assert "config's seed, base_port, results_dir." in command("sweep", write_sweep(base=base)).err
    job = fake_runs.started[0].job
    assert (job.seed, job.overrides["env_settings.base_port"]) == (1, None)
    assert Path(job.overrides["checkpoint_settings.initialize_from"]) == Path("old/source")


@pytest.mark.parametrize(("extra", "keys"), [("optuna", {"method": "optuna", "trials": 2}), ("ray", {"ray": {}})])
def test_a_missing_extra_is_named_and_other_sweeps_do_without_it(command, fake_runs, monkeypatch, extra, keys):
    monkeypatch.setitem(sys.modules, extra, None)
    outcome = command("sweep", write_sweep(**keys))
    assert (outcome.status, f"with its `{extra}` extra" in outcome.err) == (2, True)
    assert sweep(command)["finished"]


def test_other_commands_do_not_load_the_sweep():
    code = "import sys, drillyard.cli; sys.exit('drillyard.sweep' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
