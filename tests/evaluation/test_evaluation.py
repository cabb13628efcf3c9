import json
import logging
import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from drillyard import InputError, evaluate, load_policy
from drillyard.cli import main
from drillyard.envs.scenes.teams import Latecomer
from drillyard.evaluation import scoring as evaluation
from tests.evaluation.toys import Dial, Lottery, constant
from tests.run.tiny import Pair, contents, settings, train

MLAGENTS_RUN = Path(__file__).parents[1] / "checkpoints" / "mlagents_runs" / "match"
DIAL = "python:tests.evaluation.toys:Dial"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("results") / "run").run_folder


def lottery(**options):
    return lambda: Lottery(**options)


@pytest.mark.parametrize("new_ids", [False, True])
def test_the_mean_is_unbiased_where_episodes_differ_fortyfold_in_length(new_ids):
    results = [evaluate("random", lottery(seed=seed, agents=32, new_ids=new_ids), episodes=40) for seed in range(30)]
    assert {result.episodes for result in results} == {40}
    assert np.mean([result.mean for result in results]) == pytest.approx(0.5, abs=0.045)  # Three standard errors.
    assert np.mean([low < 0.5 < high for low, high in (result.interval for result in results)]) > 0.85
    assert results[0].episode_length == pytest.approx(1 + 39 * results[0].mean)


def test_the_figures_are_those_of_the_returns(tmp_path):
    result = evaluate(constant(tmp_path / "a.onnx", 0.25), DIAL, episodes=400, env_kwargs={"noise": 0.5})
    assert (result.mean, result.std) == pytest.approx((0.25, 0.5), abs=0.06)
    assert result.mean == pytest.approx(np.mean(result.returns))
    assert result.interval[1] - result.mean == pytest.approx(1.966 * result.std / 20, rel=1e-3)
    assert result.success_rate == pytest.approx(np.mean(np.array(result.returns) > 0))


def test_a_success_statistic_counts_for_the_scored_episodes_only():
    result = evaluate("random", lottery(agents=64, states_success=True), episodes=64)
    assert result.success_rate == pytest.approx(result.mean, abs=0.03)
    assert evaluate("random", lottery(), episodes=2).success_rate is None


def test_a_groups_reward_is_part_of_the_return():
    result = evaluate("random", "builtin:sacrifice", episodes=60)
    assert result.episodes == 60
    assert result.mean == pytest.approx(result.group_reward)
    assert {round(each, 3) for each in result.returns} <= {0, 0.3, 1}
    assert result.mean > 0


def test_a_run_its_model_and_its_checkpoint_score_the_same_and_nothing_is_written(run):
    before = contents(run)
    sources = [run, run / "Match.onnx", run / "Match" / "checkpoint.pt", load_policy(run)]
    results = [evaluate(source, episodes=20).returns for source in sources]
    np.testing.assert_allclose(results[1:], [results[0]] * 3, atol=1e-5)
    assert contents(run) == before


def test_the_seed_and_deterministic_decide_the_returns(run):
    first, again, other = (evaluate(run, episodes=8, seed=seed).returns for seed in (1, 1, 2))
    assert first == again != other
    greedy = evaluate(run, episodes=8, seed=1, deterministic=True).returns
    assert first != greedy == evaluate(load_policy(run, deterministic=True), episodes=8, seed=1).returns


def test_a_run_is_played_in_its_latest_lesson(tmp_path):
    criteria = {"measure": "progress", "behavior": "Match", "threshold": 0.2}
    lessons = [{"name": "a", "value": 0, "completion_criteria": criteria}, {"name": "b", "value": 100}]
    config = {"behaviors": {"Match": settings()}, "environment_parameters": {"bonus": {"curriculum": lessons}}}
    assert 100 < evaluate(train(tmp_path / "run", config=config).run_folder, episodes=4).mean < 101


def test_a_run_of_mlagents_learn_is_scored():
    assert 0 < evaluate(MLAGENTS_RUN, "builtin:match", episodes=16).mean < 1


def test_a_build_is_found_from_another_folder_and_a_crash_costs_no_episode(tmp_path, launcher, monkeypatch, caplog):
    monkeypatch.chdir(launcher.parent)
    config = {"environment_parameters": {"bonus": 100}}
    named = launcher.name if launcher.suffix == ".bat" else launcher.stem  # Only a real build's suffix is guessed.
    run = train(tmp_path / "run", named, settings(max_steps=16), config).run_folder
    monkeypatch.chdir(tmp_path)
    result = evaluate(run, episodes=64, env_args=["--crash-after", "48"], restarts_rate_limit_n=-1)
    assert "Restarting" in caplog.text
    assert result.episodes == 64
    assert 99.65 <= min(result.returns) <= max(result.returns) <= 101, "The bonus, and a reward in -0.35..1."
    assert evaluate(run, os.fspath(launcher), episodes=4).mean > 100, "Another build keeps the run's parameters."


def test_one_behavior_of_several_is_scored_with_its_model_alone(run):
    with pytest.raises(InputError, match=r"no model for behavior 'Obey'.*--behavior"):
        evaluate(run, lambda: Pair(), episodes=4)
    assert list(evaluate(run, lambda: Pair(), episodes=4, behavior="Match").teams) == ["Match?team=0"]


def test_a_behavior_that_appears_late_is_waited_for_but_not_for_ever(monkeypatch):
    monkeypatch.setattr(evaluation, "_STEPS_TO_APPEAR", 50)
    score = partial(evaluate, "random", lambda: Latecomer(0), episodes=4)
    assert list(score(behavior="Churn").teams) == ["Churn?team=0"]
    with pytest.raises(InputError, match=r"no behavior 'Chrun'.*Churn"):
        score(behavior="Chrun")


def test_a_policy_meets_its_opponent_on_both_sides(tmp_path):
    centre, edge = constant(tmp_path / "a.onnx", 0, "Contest"), constant(tmp_path / "b.onnx", 1, "Contest")
    result = evaluate(centre, "builtin:contest", opponent=edge, episodes=200)
    assert list(result.teams) == ["Contest?team=0", "Contest?team=1"]
    assert result.outcomes["wins"] == pytest.approx(1.2 / 1.4, abs=0.1)
    assert result.mean == pytest.approx(result.outcomes["wins"] - result.outcomes["losses"])


def test_a_policy_keeps_to_the_side_that_it_has_a_model_for(tmp_path):
    rival = constant(tmp_path / "a.onnx", 0, "Rival")
    result = evaluate(rival, "builtin:contest", opponent="random", episodes=9, env_kwargs={"asymmetric": True})
    assert (list(result.teams), result.episodes) == (["Rival?team=1"], 9)


@pytest.mark.parametrize("suffix", ["gif", "webp"])
def test_a_video_holds_the_first_three_episodes(tmp_path, suffix):
    evaluate("random", DIAL, episodes=5, env_kwargs={"length": 4}, video=tmp_path / "new" / f"a.{suffix}")
    with Image.open(tmp_path / "new" / f"a.{suffix}") as video:
        assert (video.size, video.n_frames) == ((12, 8), 12)


def test_an_mp4_holds_them_too(tmp_path):
    ffmpeg = pytest.importorskip("imageio_ffmpeg")
    evaluate("random", DIAL, episodes=5, env_kwargs={"length": 4}, video=tmp_path / "a.mp4")
    assert ffmpeg.count_frames_and_secs(tmp_path / "a.mp4")[0] == 12


def test_a_long_evaluation_says_how_far_it_is(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "drillyard")
    monkeypatch.setattr(evaluation, "_PROGRESS_SECONDS", 0)
    evaluate("random", Dial, episodes=3)
    assert "Played 2 of 3 episodes." in caplog.messages


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env": DIAL}, r"does not fit the environment: it has 2 \+ 8 observations.*has 1 observation"),
        ({"episodes": 0}, "episodes must be 1 or more"),
        ({"opponent": "random"}, "two teams"),
        ({"video": "a.avi"}, r"must end in \.gif"),
        ({"video": "a.gif"}, "render_mode"),
        ({"video": "a.gif", "env": "Game"}, "Unity sends no picture"),
    ],
)
def test_a_mistake_is_explained(run, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(run, **options)


def test_the_command_prints_a_table_or_json(run, capsys):
    assert main(["eval", str(run), "--episodes", "8", "--seed", "3", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["returns"] == evaluate(run, episodes=8, seed=3).returns
    assert main(["eval", str(run), "--episodes", "8", "--seed", "3"]) == 0
    assert f"{printed['mean']:.3f} (95% interval {printed['interval'][0]:.3f} to" in capsys.readouterr().out
    assert main(["eval", str(run / "missing")]) == 2
