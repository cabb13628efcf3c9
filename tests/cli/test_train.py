"""The command around a run. The runs are as short as they can be, since learning is tested elsewhere."""

import json
from pathlib import Path

import pytest

SHORT = """
behaviors:
  Match:
    max_steps: 128
    hyperparameters: {batch_size: 64, buffer_size: 64, num_epoch: 1}
    network_settings: {hidden_units: 8}
torch_settings: {device: cpu}
"""


@pytest.fixture
def train(command):
    Path("short.yaml").write_text(SHORT, encoding="utf-8")
    return lambda *arguments: command("train", "short.yaml", *arguments)


def test_a_run_says_where_its_model_is_and_its_id_cannot_be_reused_by_accident(train):
    status, out, _ = train("--env", "builtin:match")
    model = Path(out.partition("Model: ")[2].strip())
    assert (status, model.name) == (0, "Match.onnx")
    content = model.read_bytes()
    status, out, err = train("--env", "builtin:match")
    assert (status, out) == (2, "")
    assert "--resume" in err
    assert "--force" in err
    assert model.read_bytes() == content


def test_with_json_standard_output_holds_only_the_result(train):
    result = json.loads(train("--env", "builtin:match", "--json").out)
    assert result["steps"]["Match"] >= 128
    assert Path(result["models"]["Match"]).is_file()


def test_a_behavior_that_the_file_misspells_is_refused_and_gets_no_defaults(train):
    Path("short.yaml").write_text(SHORT.replace("Match", "Mtach"), encoding="utf-8")
    status, _, err = train("--env", "builtin:match")
    assert status == 2
    assert "'Match'" in err
    assert "Mtach" in err


def test_a_missing_build_gets_a_short_message_and_leaves_no_folder(train):
    status, _, err = train("--env", "Nowhere")
    assert status == 2
    assert err.startswith("[ERROR] No Unity build at 'Nowhere'")
    assert not Path("results").exists()


def test_an_environment_that_fails_gets_status_1_and_no_traceback(train):
    status, _, err = train("--env", "python:tests.envs.toys:Counter", "--env-kwargs", "{fail_at: 3}")
    assert status == 1
    assert "The environment raised ZeroDivisionError" in err
    assert "Traceback" not in err
