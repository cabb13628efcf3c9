"""Against folders that mlagents-learn wrote. mlagents_runs/README.md says how."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import drillyard
from drillyard import InputError, export_onnx
from drillyard.testing import assert_same_policy
from tests.export.contract import assert_unity_loads
from tests.export.models import Model
from tests.run.tiny import contents, saved, settings, status, summaries, train

RUNS = Path(__file__).parent / "mlagents_runs"
BOTH = pytest.mark.parametrize("behavior", ["Match", "Obey"])


@pytest.fixture
def results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(RUNS, tmp_path / "results")


def own_model(behavior):
    return RUNS / behavior.lower() / f"{behavior}.onnx"


def go_on(results, behavior, max_steps, **flags):
    """With the configuration that mlagents-learn saved."""
    scene, overrides = behavior.lower(), {f"behaviors.{behavior}.max_steps": max_steps}
    overrides[f"behaviors.{behavior}.summary_freq"] = 32
    config = results / scene / "configuration.yaml"
    return drillyard.train(config, env=f"builtin:{scene}", overrides=overrides, torch_device="cpu", **flags)


@BOTH
def test_an_export_decides_as_its_own_model_does_and_lands_outside_the_run(results, behavior):
    run = results / behavior.lower()
    assert export_onnx(run) == {behavior: Path(f"{behavior}.onnx")}
    assert_same_policy(Path(f"{behavior}.onnx"), own_model(behavior))
    assert_unity_loads(onnx.load(f"{behavior}.onnx"), saved(run, behavior).spec, 8 if behavior == "Match" else 0)
    assert contents(results) == contents(RUNS)


def test_an_export_from_inside_the_run_does_not_replace_its_own_model(results, monkeypatch):
    monkeypatch.chdir(results / "obey")
    assert export_onnx(".") == {"Obey": Path("Obey.drillyard.onnx")}
    assert contents(results).items() >= contents(RUNS).items()


@BOTH
def test_resume_continues_beside_the_original_from_its_step_and_weights(results, behavior):
    step = saved(results / behavior.lower(), behavior).step
    result = go_on(results, behavior, step + 16, resume=True)
    assert (result.run_folder.name, result.steps) == (f"{behavior.lower()}-drillyard", {behavior: step + 16})
    assert_same_policy(result.models[behavior], own_model(behavior))
    further = go_on(results, behavior, step + 128, resume=True)
    assert further.run_folder == result.run_folder
    assert summaries(further.run_folder, behavior)[0]["step"] > step
    assert contents(results / behavior.lower()) == contents(RUNS / behavior.lower())


def test_an_export_into_the_run_does_not_replace_its_own_model(results):
    run = results / "obey"
    for _ in range(2):
        assert export_onnx(run, run) == {"Obey": run / "Obey.drillyard.onnx"}
    with pytest.raises(InputError, match="the model that mlagents-learn wrote"):
        export_onnx(run, run / "Obey.onnx")
    assert contents(results).items() >= contents(RUNS).items()


def test_a_lone_checkpoint_is_named_by_its_file(results):
    shutil.copy(results / "match" / "Match" / "checkpoint.pt", "ml.pt")
    for _ in range(2):
        assert export_onnx("ml.pt", ".") == {"ml": Path("ml.onnx")}


def test_using_a_run_that_was_continued_names_the_continuation(results, caplog):
    go_on(results, "Match", 1, resume=True)
    assert "went on in" not in caplog.text
    export_onnx(results / "match")
    go_on(results, "Match", 16, run_id="new", initialize_from="match")
    assert caplog.text.count(f"went on in {results / 'match-drillyard'}") == 2


def test_resume_begins_in_the_saved_lesson(results):
    result = go_on(results, "Match", saved(results / "match").step + 16, resume=True)
    assert result.mean_rewards["Match"] > 10  # The second lesson's bonus.
    assert status(result.run_folder)["bonus"] == {"lesson_num": 1}


@BOTH
def test_initialize_from_takes_actor_and_critic_and_starts_at_step_zero(results, behavior, caplog):
    result = go_on(results, behavior, 16, run_id="new", initialize_from=behavior.lower())
    assert result.steps == {behavior: 16}
    assert_same_policy(result.models[behavior], own_model(behavior))
    original = torch.load(results / behavior.lower() / behavior / "checkpoint.pt")["Optimizer:critic"]
    value_head = saved(result.run_folder, behavior).tensors["values.extrinsic.weight"]
    assert torch.equal(value_head, original["value_heads.value_heads.extrinsic.weight"])
    assert "afresh" not in caplog.text
    assert contents(results / behavior.lower()) == contents(RUNS / behavior.lower())


def test_without_a_model_the_normalizers_give_the_sensors(results):
    (results / "match" / "Match.onnx").write_bytes(b"not a model")
    assert_same_policy(export_onnx(results / "match")["Match"], own_model("Match"))


def test_without_a_model_or_normalizers_the_sensors_come_from_the_user_or_the_environment(results):
    run = results / "obey"
    (run / "Obey.onnx").unlink()
    with pytest.raises(InputError, match=r"does not record its sensors.*--sensors"):
        export_onnx(run)
    for wrong in (["1", "2"], ["2", "goal:1"], ["1", "goal:2", "3x20x20"]):
        with pytest.raises(InputError, match="does not fit"):
            export_onnx(run, sensors=wrong)
    assert_same_policy(export_onnx(run, sensors=["1", "goal:2"])["Obey"], own_model("Obey"))
    assert_same_policy(go_on(results, "Obey", 1, resume=True).models["Obey"], own_model("Obey"))


def test_a_config_with_another_network_cannot_resume_it(results):
    with pytest.raises(InputError, match="hidden_units was 6, and is 8"):
        train(results / "obey", "builtin:obey", settings({"normalize": False}), resume=True)
    assert contents(results) == contents(RUNS)


def test_real_results_export_to_models_with_the_same_action_distribution(real_files, tmp_path):
    """Models of ML-Agents 0.27 have no deterministic output, so the draws are compared, to six standard errors."""
    originals = sorted(real_files.glob("results/*/*.onnx"))
    assert originals
    for original in originals:
        models = Model(export_onnx(original.parent, tmp_path)[original.stem]), Model(original)
        assert models[0].shapes == models[1].shapes
        for seed in range(3):
            inputs = {name: row.repeat(40_000, 0) for name, row in models[0].random_inputs(1, seed).items()}
            ours, theirs = (model(**inputs)["continuous_actions"] for model in models)
            np.testing.assert_allclose(ours.mean(0), theirs.mean(0), atol=0.015)
            np.testing.assert_allclose(ours.std(0), theirs.std(0), atol=0.012)
