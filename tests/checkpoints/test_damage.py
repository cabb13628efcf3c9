import shutil
from fractions import Fraction

import pytest
import torch

from drillyard import InputError, RunError, export_onnx
from drillyard.checkpoints.store import open_checkpoint
from drillyard.networks.normalizer import Preprocessor
from tests.run.tiny import Probe, contents, saved, settings, train


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(tmp_path_factory.mktemp("results") / "run", behavior=settings(checkpoint_interval=64)).run_folder


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def resumed_step(run):
    return train(run, behavior=settings(max_steps=1), resume=True).steps["Match"]


def flip_a_weight(path):
    weights = torch.load(path)["tensors"]["actor.body.trunk.layers.0.weight"].numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(weights, bytes([weights[0] ^ 1]) + weights[1:]))


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:5000]),
    "one bit": flip_a_weight,
    "another torch file": lambda path: torch.save({"weight": torch.zeros(2)}, path),
    "an object": lambda path: torch.save(torch.load(path) | {"state": {"share": Fraction(1, 3)}}, path),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_passed_over_for_the_one_before(run, caplog, damage):
    for name in ("checkpoint.pt", "Match-128.pt"):
        DAMAGE[damage](run / "Match" / name)
    earlier = (run / "Match" / "Match-64.onnx").read_bytes()
    assert export_onnx(run, run.parent)["Match"].read_bytes() == earlier
    built_on = train(run.with_name("next"), behavior=settings(max_steps=16), initialize_from="run")
    assert built_on.models["Match"].read_bytes() == earlier
    assert caplog.text.count("checkpoint.pt is damaged. Using Match-64.pt") == 2
    with pytest.raises(InputError, match="may be worse"):
        export_onnx(run)
    caplog.clear()
    assert resumed_step(run) == 64
    assert "checkpoint.pt is damaged. Using Match-64.pt" in caplog.text


@pytest.mark.parametrize("flag", ["resume", "resume_or_start"])
def test_a_run_with_only_damaged_checkpoints_is_refused_and_not_started_over(run, flag):
    for path in run.rglob("*.pt"):
        DAMAGE["cut short"](path)
    before = contents(run)
    with pytest.raises(InputError, match="so is every earlier checkpoint"):
        train(run, **{flag: True})
    with pytest.raises(InputError, match=r"checkpoint\.pt is damaged"):
        export_onnx(run)
    assert contents(run) == before


@pytest.mark.parametrize("text", [None, "", "[]", '{"metadata": 3}'])
def test_a_lost_or_damaged_status_file_costs_nothing(run, text):
    path = run / "run_logs" / "training_status.json"
    path.unlink() if text is None else path.write_text(text, encoding="utf-8")
    train(run, behavior=settings(max_steps=144), resume=True)
    assert resumed_step(run) == 144


def test_a_checkpoint_of_a_newer_format_asks_for_an_upgrade(run):
    path = run / "Match" / "checkpoint.pt"
    torch.save(torch.load(path) | {"version": 1000}, path)
    with pytest.raises(InputError, match="Upgrade"):
        resumed_step(run)


def test_weights_that_are_not_finite_never_replace_good_ones(run, monkeypatch):
    def poison(self, *_):
        self.normalizers["0"].moments.squares[0] = torch.nan

    monkeypatch.setattr(Preprocessor, "update", poison)
    before = contents(run)
    with pytest.raises(RunError, match="no longer finite"):
        train(run, behavior=settings(max_steps=192), resume=True)
    saves = [name for name in before if name.endswith((".pt", ".onnx")) and "best" not in name]
    assert all((run / name).read_bytes() == before[name] for name in saves)
    assert contents(run).keys() >= before.keys()
    assert all(open_checkpoint(path).is_finite for path in run.rglob("*.pt"))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_run_that_diverges_stops_and_leaves_finite_weights(tmp_path):
    env = Probe(reward=lambda step: 3e38 if step > 64 else 1)
    with pytest.raises(RunError, match="no longer finite"):
        train(tmp_path / "run", env, settings(max_steps=1000, checkpoint_interval=64))
    assert saved(tmp_path / "run", "Probe").is_finite
    assert all(abs(action).max() <= 1 for action in env.actions)


def test_a_checkpoint_that_is_not_finite_is_neither_exported_nor_built_on(run):
    checkpoint = saved(run)
    checkpoint.tensors["actor.continuous.log_std"][0] = torch.nan
    (run / "Match" / "checkpoint.pt").write_bytes(checkpoint.to_bytes())
    with pytest.raises(InputError, match="not finite"):
        export_onnx(run)
    with pytest.raises(InputError, match="not finite"):
        train(run.with_name("next"), initialize_from="run")
