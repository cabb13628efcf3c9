import json
from pathlib import Path

import numpy as np
import pytest

from drillyard import InputError, compare
from drillyard.cli import main
from tests.evaluation.toys import constant
from tests.run.tiny import train

DIAL = "python:tests.evaluation.toys:Dial"
NOISY = {"env": DIAL, "env_kwargs": {"noise": 0.1}, "episodes": 30}
FLAGS = ["--env", DIAL, "--env-kwargs", "{noise: 0.1}", "--episodes", "30"]


@pytest.fixture(autouse=True)
def _models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, action in {"low": -0.5, "high": 0.5, "centre": 0, "twin": 0, "edge": 1}.items():
        constant(Path(f"{name}.onnx"), action)


def group(name, *actions):
    return [str(constant(Path(f"{name}-{seed}.onnx"), action)) for seed, action in enumerate(actions)]


def test_each_policy_meets_the_same_episodes():
    low, high = compare("low.onnx", "high.onnx", **NOISY).policies
    np.testing.assert_allclose(np.subtract(high.scores, low.scores), 1, atol=1e-5)
    assert (low.probability_of_improvement, high.probability_of_improvement) == (0.5, 1)
    assert high.mean_interval[0] < high.mean < high.mean_interval[1] < 0.6
    assert high.iqm_interval[0] < high.iqm < high.iqm_interval[1] < 0.6


def test_better_is_the_argument_as_typed_or_null(capsys):
    assert main(["compare", "low.onnx", ".//high.onnx", "--json", *FLAGS]) == 0
    assert json.loads(capsys.readouterr().out)["better"] == ".//high.onnx"
    assert main(["compare", "centre.onnx", "twin.onnx", "--json", *FLAGS]) == 0
    assert json.loads(capsys.readouterr().out)["better"] is None


@pytest.mark.parametrize(("candidate", "status"), [("low.onnx", 1), ("twin.onnx", 0), ("high.onnx", 0)])
def test_only_a_worse_candidate_fails_and_only_with_the_flag(candidate, status, capsys):
    assert main(["compare", "centre.onnx", candidate, "--fail-if-worse", *FLAGS]) == status
    assert ("(worse)" in capsys.readouterr().out) == bool(status)
    assert main(["compare", "centre.onnx", candidate, *FLAGS]) == 0


def test_groups_are_judged_by_their_runs_however_clear_their_episodes_are():
    first, second = group("a", -0.5, 0, 0.5), group("b", -0.2, 0.3, 0.8)
    result = compare(first, second, **NOISY)
    assert (result.over, result.better) == ("runs", None)
    assert [each.runs for each in result.policies] == [3, 3]
    assert result.policies[1].scores == pytest.approx([-0.2, 0.3, 0.8], abs=0.06)
    assert compare(first[1], second[1], **NOISY).better == second[1]


def test_a_pattern_or_commas_make_a_group_and_logs_beside_the_runs_are_left_out():
    first, _ = group("a", 0, 0.05, 0.1), group("b", 0.7, 0.8, 0.9)
    Path("b-0.log").touch()
    result = compare(",".join(first), "b-*", **NOISY)
    assert (result.better, [each.runs for each in result.policies]) == ("b-*", [3, 3])


def test_two_teams_play_against_each_other():
    result = compare("edge.onnx", "centre.onnx", env="builtin:contest", episodes=40)
    edge, centre = result.policies
    assert (result.head_to_head, result.better) == (True, "centre.onnx")
    assert edge.mean == -centre.mean
    assert len(centre.scores) == 40


def test_changing_sides_from_one_seed_cancels_the_luck_of_a_side():
    assert compare("random", "random", env="builtin:contest", episodes=32).policies[0].mean == 0


def test_groups_play_against_each_other_run_by_run():
    result = compare(group("a", 1, -1, 0.95), group("b", 0, 0.05, -0.05), env="builtin:contest", episodes=40)
    assert (result.over, result.better) == ("runs", "b-0.onnx,b-1.onnx,b-2.onnx")


def test_a_baseline_outside_any_run_is_played_in_the_candidates_environment(tmp_path):
    run = train(tmp_path / "results" / "run").run_folder
    Path("shipped.onnx").write_bytes((run / "Match.onnx").read_bytes())
    shipped, candidate = compare("shipped.onnx", run, episodes=8).policies
    assert shipped.scores == candidate.scores


@pytest.mark.parametrize(
    ("policies", "message"),
    [(["low.onnx"], "two or more"), (["low.onnx", []], "empty"), (["low.onnx", "c-*"], "does not exist")],
)
def test_a_mistake_is_explained(policies, message):
    with pytest.raises(InputError, match=message):
        compare(*policies, **NOISY)
