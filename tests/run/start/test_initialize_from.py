import numpy as np
import pytest
import torch
from gymnasium import spaces

from drillyard import InputError
from tests.export.models import Model
from tests.run.tiny import Pair, Probe, contents, saved, settings, train

FROZEN = settings(max_steps=16)  # Too short for an update.


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return train(tmp_path_factory.mktemp("results") / "source", Pair(), settings(checkpoint_interval=64)).run_folder


def learned(checkpoint):
    return {name: tensor for name, tensor in checkpoint.tensors.items() if "adam" not in name}


def test_each_behavior_takes_its_weights_and_statistics_and_starts_at_step_zero(source, tmp_path):
    before = contents(source)
    assert train(tmp_path / "run", Pair(), FROZEN, initialize_from=source, seed=5).steps == {"Match": 16, "Obey": 16}
    for name in ("Match", "Obey"):
        torch.testing.assert_close(learned(saved(tmp_path / "run", name)), learned(saved(source, name)), rtol=0, atol=0)
    assert not any(tensor.any() for name, tensor in saved(tmp_path / "run").tensors.items() if "adam" in name)
    assert contents(source) == before


@pytest.mark.parametrize("is_bare_name", [False, True])
def test_init_path_chooses_a_checkpoint_for_one_behavior(source, tmp_path, is_bare_name):
    init_path = "Match-64.pt" if is_bare_name else source / "Match" / "Match-64.pt"
    result = train(
        tmp_path / "run", Pair(), FROZEN, {"behaviors": {"Match": {"init_path": init_path}}}, initialize_from=source
    )
    assert result.models["Match"].read_bytes() == (source / "Match" / "Match-64.onnx").read_bytes()
    assert result.models["Obey"].read_bytes() == (source / "Obey.onnx").read_bytes()


def test_a_resumed_run_does_not_go_back_to_what_it_was_initialized_from(source, tmp_path):
    run, behavior = tmp_path / "run", settings(init_path=source)
    model = train(run, behavior=behavior).models["Match"].read_bytes()
    assert model != (source / "Match.onnx").read_bytes()
    assert train(run, behavior=behavior, resume=True, initialize_from=source).models["Match"].read_bytes() == model


def test_a_grown_and_renamed_behavior_acts_as_before_and_is_told_what_was_kept(tmp_path, caplog):
    old = Model(train(tmp_path / "old", Probe()).models["Probe"])
    grown = Probe(lambda step: np.sin(step + np.arange(5)), actions=spaces.Box(-1, 1, (3,)))
    result = train(tmp_path / "new", grown, FROZEN, {"behaviors": {"Bigger": {}}}, initialize_from="old")
    seen, output = np.random.default_rng(0).normal(size=(16, 5)), "deterministic_continuous_actions"
    np.testing.assert_allclose(
        Model(result.models["Bigger"])(obs_0=seen)[output][:, :2], old(obs_0=seen[:, :3])[output], atol=1e-6
    )
    assert "What is new has no say in its actions at first" in caplog.text
    assert "how it reads its observations" not in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"behavior": settings({"hidden_units": 9})}, "Nothing in .* fits.*hidden_units was 8, and is 9"),
        ({"env": "builtin:scales"}, "no checkpoint for behavior 'Scales'.*Match, Obey"),
        ({"behavior": settings(init_path="Match-65.pt")}, r"Match-65\.pt does not exist"),
    ],
)
def test_a_start_that_cannot_use_the_checkpoint_is_refused(source, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        train(tmp_path / "run", initialize_from=source, **change)
    assert not any(tmp_path.iterdir())
