import json
import shutil

import onnx
import pytest

from drillyard import InputError, export_onnx
from drillyard.cli import main
from tests.export.contract import assert_unity_loads
from tests.export.models import Model, assert_equals_actor
from tests.run.tiny import Pair, contents, saved, settings, train


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(tmp_path_factory.mktemp("results") / "run", Pair(), settings(checkpoint_interval=64)).run_folder


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def test_exporting_a_run_restores_the_models_that_training_wrote(run, capsys):
    before = contents(run)
    for model in run.glob("*.onnx"):
        model.unlink()
    assert main(["export", str(run), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {name: str(run / f"{name}.onnx") for name in ("Match", "Obey")}
    assert contents(run) == before


def test_an_earlier_checkpoint_exports_with_its_own_weights_and_statistics(run, tmp_path, capsys):
    out = tmp_path / "Assets" / "Early.onnx"
    assert main(["export", str(run / "Match" / "Match-64.pt"), "--out", str(out)]) == 0
    assert capsys.readouterr().out.splitlines() == [str(out)]
    assert out.read_bytes() == (run / "Match" / "Match-64.onnx").read_bytes() != (run / "Match.onnx").read_bytes()


def test_one_behavior_can_be_chosen_by_name_or_by_its_folder(run, tmp_path):
    assert export_onnx(run, tmp_path / "a", behavior="Obey") == {"Obey": tmp_path / "a" / "Obey.onnx"}
    assert export_onnx(run / "Obey") == {"Obey": run / "Obey.onnx"}


def test_a_relative_path_finds_the_same_place_for_the_model(run, monkeypatch):
    (run / "Obey" / "notes").mkdir()
    monkeypatch.chdir(run / "Obey" / "notes")
    assert export_onnx("..", behavior="Obey")["Obey"].samefile(run / "Obey.onnx")


def test_a_checkpoint_that_was_moved_still_answers_to_its_behavior(run, tmp_path):
    moved = (run / "Obey" / "checkpoint.pt").rename(tmp_path / "best.pt")
    assert export_onnx(moved, behavior="Obey") == {"Obey": tmp_path / "best.onnx"}
    with pytest.raises(InputError, match="no behavior 'Match'"):
        export_onnx(moved, behavior="Match")


def test_the_runtime_is_that_of_training_unless_another_is_asked_for(tmp_path):
    run = tmp_path / "run"
    train(run, "builtin:crowd", runtime="barracuda")
    actor = saved(run, "Crowd").build_actor()
    for asked, expected in ((None, "barracuda"), ("sentis", "sentis")):
        path = export_onnx(run, tmp_path / "out.onnx", runtime=asked)["Crowd"]
        assert_unity_loads(onnx.load(path), actor.spec)
        assert_equals_actor(Model(path), actor, 32, expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "does not exist"),
        (["run/run_logs"], "holds no checkpoint"),
        (["run/Match.onnx"], "already a model"),
        (["run", "--behavior", "obay"], "Did you mean 'Obey'"),
        (["run", "--out", "one.onnx"], "Choose one with --behavior"),
        (["run", "--out", "run/configuration.yaml"], "Cannot write"),
        (["run", "--sensors", "8"], "knows its own sensors"),
        (["run", "--sensors", "3by3"], "not a sensor shape"),
    ],
)
def test_a_wrong_request_is_explained_and_writes_nothing(run, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(run.parent)
    before = contents(run.parent)
    assert main(["export", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert contents(run.parent) == before
