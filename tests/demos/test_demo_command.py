import json

import numpy as np
import pytest

import drillyard
from drillyard.demos.demo_sources import load_demonstrations
from drillyard.evaluation.recording import record
from tests.demos.recordings import random_demo, write_episodes
from tests.helpers import ONE_NUMBER


@pytest.fixture
def demo(command):
    def run(*arguments):
        outcome = command("demo", *arguments, "--json")
        assert outcome.status == 0, outcome.err
        return json.loads(outcome.out)

    return run


@pytest.mark.parametrize(
    ("scene", "options"),
    [("match", None), ("churn", None), ("crowd", None), ("spot", None), ("spot", {"floats": True})],
)
def test_a_recording_is_read_back_as_it_was_played(tmp_path, scene, options):
    played = record("random", f"builtin:{scene}", 4, False, 0, None, env_kwargs=options)
    read = load_demonstrations(random_demo(tmp_path / "a.demo", scene, 4, options))
    assert read.spec == played.spec
    assert read.describe()["episodes"] == 4
    for name, values in played.columns.items():
        rows = slice(None) if name.startswith("obs_") else played.transitions
        np.testing.assert_array_equal(read.columns[name][rows], values[rows], name)


def test_a_recorded_action_is_the_one_that_led_to_the_next_observation(demo):
    recorded = demo("record", "random", "--env", "gym:CartPole-v1", "--num-envs", 2, "--episodes", 3)
    assert recorded == {"file": "CartPole.demo", **demo("info", "CartPole.demo")}
    assert sum(recorded["returns"]) == recorded["transitions"]
    read = load_demonstrations("CartPole.demo")
    speeds, rows = read.columns["obs_0"][:, 1], read.transitions
    np.testing.assert_array_equal(speeds[rows + 1] > speeds[rows], read.columns["discrete"][rows, 0])


def test_a_behavior_that_appears_late_can_be_recorded(demo):
    recorded = demo("record", "random", "--env", "builtin:latecomer", "--behavior", "Churn", "--episodes", 2)
    assert (recorded["behavior"], recorded["episodes"]) == ("Churn", 2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--out", "kept.demo"], "--force"), (["--out", "a.txt"], "must end in .demo"), (["--behavior", "Mach"], "Match")],
)
def test_a_mistaken_recording_writes_nothing(command, tmp_path, flags, message):
    (tmp_path / "kept.demo").write_bytes(b"precious")
    outcome = command("demo", "record", "random", "--env", "builtin:match", *flags)
    assert outcome.status == 2
    assert message in outcome.err
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"precious"]


def test_info_prints_the_spec_and_the_counts(command):
    lines = command("demo", "info", "builtin:pendulum").out.splitlines()
    assert {"behavior: Pendulum", "observations: observation 3", "continuous_actions: 1"} <= set(lines)
    assert {"transitions", "episodes", "returns"} <= {line.partition(":")[0] for line in lines}


def test_a_clone_plays_like_the_expert_and_training_starts_from_it(demo, expert, tmp_path):
    network = {"hidden_units": 32}
    cloned = demo(
        "clone",
        expert,
        "--epochs",
        40,
        "--learning-rate",
        0.02,
        "--set",
        "default_settings.network_settings.hidden_units=32",
    )
    assert (cloned["trained_transitions"], cloned["held_out_transitions"]) == (204, 52)
    assert cloned["accuracy"] == 1 > 2 * cloned["baseline_accuracy"]
    assert cloned["squared_error"] < cloned["baseline_squared_error"] / 10
    assert drillyard.evaluate(cloned["model"], "builtin:match", episodes=32, deterministic=True).mean > 0.95
    config = {"default_settings": {"max_steps": 128, "network_settings": network}}
    result = drillyard.train(config, env="builtin:match", initialize_from="cloned", seed=0)
    assert result.mean_rewards["Match"] > 0.8  # An untrained policy scores about 0.5.


@pytest.mark.parametrize(("lengths", "held_out"), [([10] * 5, 10), ([10, 10], 10), ([10], 2)])
def test_whole_episodes_are_held_out_unless_there_is_only_one(demo, tmp_path, lengths, held_out):
    path = write_episodes(tmp_path / "a.demo", "Toy", ONE_NUMBER, [[([[1]], [0], [1])] * length for length in lengths])
    assert demo("clone", path, "--epochs", 1)["held_out_transitions"] == held_out


def test_cloning_replaces_results_only_when_forced(command, demo, expert):
    demo("clone", expert, "--epochs", 1)
    assert "--force" in command("demo", "clone", expert).err
    assert "accuracy" not in demo("clone", expert, "--epochs", 1, "--force", "--held-out", 0)


@pytest.mark.parametrize("flags", [("--epochs", 0), ("--held-out", 1), ("--learning-rate", "nan")])
def test_an_impossible_schedule_is_refused(command, expert, flags):
    outcome = command("demo", "clone", expert, *flags)
    assert outcome.status == 2
    assert flags[0] in outcome.err


def test_a_clone_of_a_real_player_beats_the_commonest_action(demo, real_files):
    cloned = demo("clone", next(real_files.rglob("ExpertPushBlock.demo")), "--epochs", 5)
    assert cloned["accuracy"] > cloned["baseline_accuracy"] + 0.15
