import pytest
import torch

from drillyard import InputError, evaluate
from drillyard.checkpoints.store import open_checkpoint
from drillyard.testing import assert_same_policy
from tests.evaluation.toys import Dial
from tests.run.tiny import Probe, saved, settings, summaries, train

LOOK_EVERY_16 = {"summary_freq": 80, "score_window": 2}


def best_step(run, behavior="Probe"):
    return open_checkpoint(run / behavior / "best.pt").step


def peak_at(step):
    return Probe(reward=lambda now: -abs(now - step))


def test_the_best_model_is_that_of_the_peak_and_outlives_pruning_and_a_resume(tmp_path):
    run, folder = tmp_path / "run", tmp_path / "run" / "Probe"
    own = {**LOOK_EVERY_16, "checkpoint_interval": 32, "keep_checkpoints": 1}
    train(run, peak_at(28), settings(**own))
    assert [path.name for path in folder.glob("Probe-*.pt")] == ["Probe-128.pt"]
    assert best_step(run) == 32
    assert_same_policy(folder / "best.pt", folder / "best.onnx")
    with pytest.raises(AssertionError, match="differ"):
        assert_same_policy(folder / "best.onnx", folder / "Probe-128.onnx")
    before = (folder / "best.onnx").read_bytes()
    train(run, Probe(reward=lambda _: -50), settings(max_steps=192, **own), resume=True)
    assert (folder / "best.onnx").read_bytes() == before
    train(run, Probe(reward=lambda _: 1), settings(max_steps=224, **own), resume=True)
    assert best_step(run) == 224


def test_a_best_model_younger_than_the_last_checkpoint_keeps_its_record(tmp_path):
    run, folder = tmp_path / "run", tmp_path / "run" / "Probe"
    train(run, peak_at(108), settings(checkpoint_interval=64, **LOOK_EVERY_16))
    younger = best_step(run)
    (folder / "checkpoint.pt").write_bytes((folder / "Probe-64.pt").read_bytes())
    train(run, Probe(reward=lambda _: -30), settings(max_steps=160, **LOOK_EVERY_16), resume=True)
    assert best_step(run) == younger > 64


def test_training_stops_at_the_target_score(tmp_path):
    result = train(tmp_path / "run", peak_at(100), settings(early_stopping={"target_score": -250}, **LOOK_EVERY_16))
    assert (result.steps, result.finished) == ({"Probe": 48}, True)
    assert_same_policy(result.models["Probe"], tmp_path / "run" / "Probe" / "best.onnx")


def test_training_stops_once_patience_runs_out(tmp_path):
    result = train(tmp_path / "run", peak_at(28), settings(early_stopping={"patience": 48}, **LOOK_EVERY_16))
    assert result.steps == {"Probe": 80}


def test_a_target_met_in_an_early_lesson_does_not_stop_training(tmp_path):
    criteria = {"measure": "progress", "behavior": "Match", "threshold": 0.5}
    lessons = [{"name": "a", "value": 100, "completion_criteria": criteria}, {"name": "b", "value": 0}]
    behavior = settings(early_stopping={"target_score": 50}, **LOOK_EVERY_16)
    config = {"behaviors": {"Match": behavior}, "environment_parameters": {"bonus": {"curriculum": lessons}}}
    assert train(tmp_path / "run", config=config).steps == {"Match": 128}
    assert open_checkpoint(tmp_path / "run" / "Match" / "best.pt").state["origin"]["score"] < 1


def test_periodic_evaluation_chooses_the_best_model_and_leaves_training_as_it_was(tmp_path):
    run, plain = tmp_path / "run", tmp_path / "plain"
    train(run, Dial, settings(max_steps=256, evaluation={"interval": 64, "episodes": 2}))
    train(plain, Dial, settings(max_steps=256))
    scores = [summary["values"]["Evaluation/Mean Reward"] for summary in summaries(run, "Dial")]
    assert len(set(scores)) == 4
    assert evaluate(run / "Dial" / "best.onnx", episodes=2, deterministic=True).mean == pytest.approx(
        max(scores), abs=1e-6
    )
    torch.testing.assert_close(saved(run, "Dial").tensors, saved(plain, "Dial").tensors, rtol=0, atol=0)


def test_evaluation_in_self_play_is_against_a_random_opponent(tmp_path):
    behavior = settings(self_play={}, evaluation={"interval": 64, "episodes": 200})
    train(tmp_path / "run", "builtin:contest", behavior)
    assert summaries(tmp_path / "run", "Contest")[-1]["values"]["Evaluation/Mean Reward"] > 0.1


def test_evaluation_needs_an_environment_that_can_be_made_twice(tmp_path):
    with pytest.raises(InputError, match="second copy"):
        train(tmp_path / "run", Dial(), settings(evaluation={}))
