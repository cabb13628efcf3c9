import logging

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from drillyard.experience.batch import Batch, DeviceCopy
from drillyard.optim import compiling
from drillyard.optim.gradient_step import CompilePlan, GradientStep
from tests.helpers import CPU, ONE_NUMBER, make_optimizer, play

CASES = {
    "ppo": ("match", {"batch_size": 32, "max_grad_norm": 0.1, "num_epoch": 2}),
    "poca": ("sacrifice", {"batch_size": 32, "num_epoch": 2}),
    "sac": ("match", {"batch_size": 32, "steps_per_update": 20, "prioritized_replay": True, "n_steps": 2}),
    "dqn": ("bits", {"batch_size": 32, "steps_per_update": 20, "prioritized_replay": True}),
    "td3": ("balance", {"batch_size": 32, "steps_per_update": 10, "buffer_init_steps": 0}),
}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DRILLYARD_CACHE", str(tmp_path))


@pytest.fixture
def only_traced(monkeypatch):
    """Builds the graph that the compiler would be given, and runs it as it is. Returns the graphs by path."""
    graphs = {}

    def build(step, examples, path):
        graphs[path] = make_fx(lambda *tensors: step(list(tensors)), tracing_mode="fake")(*examples)
        path.touch()

    monkeypatch.setattr(compiling, "has_compiler", lambda: True)
    monkeypatch.setattr(compiling, "build", build)
    monkeypatch.setattr(compiling, "load", lambda path: lambda tensors: graphs[path](*tensors))
    return graphs


def trained(trainer, mode, planned_steps=0, spoil=False):
    """After two updates, between which the normalizers and the learning rate change."""
    scene, own = CASES[trainer]
    network = {"hidden_units": 8, "normalize": True}
    optimizer = play(scene, 8, trainer_type=trainer, hyperparameters=own, network_settings=network, max_steps=1000)
    optimizer.gradient_step = GradientStep(optimizer, optimizer.adam, CompilePlan(mode, planned_steps, trainer))
    if trainer == "td3":
        optimizer.actor_step = GradientStep(
            optimizer.actor_step._module, optimizer.actor_adam, CompilePlan(mode, 0, "actor")
        )
    if spoil:
        optimizer.table.columns["log_probs"][:] = np.nan
    optimizer.learn(0)
    if not spoil:
        optimizer.play_on(6)
        optimizer.learn(500)
    return optimizer


def assert_same_learning(first, second):
    # The keys' bias has no effect on attention, so its gradient is rounding noise, which Adam scales up.
    states = [
        {name: each for name, each in one.state_dict().items() if "key.bias" not in name} for one in (first, second)
    ]
    torch.testing.assert_close(*states, atol=2e-5, rtol=1e-3)
    for tag, values in first.reported.items():
        assert second.reported[tag] == pytest.approx(values, rel=1e-3, abs=1e-5), tag


@pytest.mark.parametrize("trainer", CASES)
def test_the_traced_step_learns_what_the_eager_one_does(trainer, only_traced):
    assert_same_learning(trained(trainer, "never"), trained(trainer, "always"))
    assert len(only_traced) == 1 + (trainer == "td3")


@pytest.mark.skipif(not compiling.has_compiler(), reason="needs a C++ compiler")
@pytest.mark.timeout(400)
def test_the_compiled_step_learns_the_same_is_cached_and_skips_bad_gradients(tmp_path, caplog, monkeypatch):
    eager = trained("ppo", "never")
    assert_same_learning(eager, trained("ppo", "always"))
    assert len(list(tmp_path.iterdir())) == 1
    monkeypatch.setattr(compiling, "build", None)
    assert_same_learning(eager, cached := trained("ppo", "auto", planned_steps=6000))
    assert cached.gradient_step.is_compiled
    spoiled = trained("ppo", "always", spoil=True)
    assert (spoiled.adam.steps, spoiled.adam.take_skipped()) == (0, 6)
    assert all(parameter.isfinite().all() for parameter in spoiled.parameters())
    assert not [record for record in caplog.records if record.levelno > logging.INFO]


@pytest.mark.parametrize(("planned_steps", "graphs"), [(100, 0), (10_000, 0), (100_000, 1)])
def test_auto_compiles_only_when_the_run_repays_it(only_traced, planned_steps, graphs):
    trained("ppo", "auto", planned_steps)
    assert len(only_traced) == graphs


@pytest.mark.parametrize("fault", ["no compiler", "failing compiler", "damaged cache"])
def test_it_falls_back_to_eager_and_says_so(fault, monkeypatch, caplog, tmp_path):
    monkeypatch.setattr(compiling, "has_compiler", lambda: fault != "no compiler")
    build = {"failing compiler": lambda *_: 1 / 0}.get(fault, lambda step, examples, path: path.write_bytes(b"junk"))
    monkeypatch.setattr(compiling, "build", build)
    torch.testing.assert_close(
        trained("ppo", "always").state_dict(), trained("ppo", "never").state_dict(), atol=0, rtol=0
    )
    assert [record.levelname for record in caplog.records if record.levelno > logging.INFO] == ["WARNING"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("change", [{"tau": 0.5}, {"steps_per_update": 3}, {"learning_rate": 0.5}], ids=str)
def test_any_setting_but_the_rate_needs_a_library_of_its_own(change):
    plans = [
        make_optimizer(ONE_NUMBER, trainer_type="sac", hyperparameters=own).gradient_step._plan for own in ({}, change)
    ]
    assert (plans[0].description == plans[1].description) == ("learning_rate" in change)


def test_batches_come_from_a_mirror_which_follows_its_columns_when_refreshed():
    mirrored = DeviceCopy({"reward": np.float32([1, 2, 3])}, CPU)
    mirrored["reward"][:] = 4, 5, 6
    mirrored.refresh(np.array([2]))
    assert Batch(mirrored, np.array([2, 0]), CPU)["reward"].tolist() == [6, 1]
