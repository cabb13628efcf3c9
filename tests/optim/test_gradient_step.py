"""A replayed step is the eager step, for every algorithm and every kind of network."""

import logging

import numpy as np
import pytest
import torch
from torch import nn

from drillyard.experience.batch import Batch, DeviceCopy, Tensors
from drillyard.optim import gradient_step, onnx_rules, program
from drillyard.optim.adam import Adam
from drillyard.optim.gradient_step import GradientStep
from drillyard.optim.program import Program
from drillyard.run.hardware import torch_threads
from tests.helpers import CPU, ONE_NUMBER, make_optimizer, play

ON_POLICY = {"batch_size": 32, "max_grad_norm": 0.1, "num_epoch": 2}
OFF_POLICY = {"batch_size": 32, "steps_per_update": 20, "buffer_init_steps": 0}
PRIORITIES = OFF_POLICY | {"prioritized_replay": True, "n_steps": 2}
LSTM = {"memory": {"sequence_length": 4, "memory_size": 8}}
GRU = {"memory": {"sequence_length": 4, "memory_size": 8, "type": "gru"}}
CASES = {
    "ppo hybrid masked": ("match", ON_POLICY, {}),
    "ppo joint ratio": ("match", ON_POLICY | {"ratio": "joint", "shared_critic": True}, {"activation": "tanh"}),
    "ppo layer norm": ("balance", ON_POLICY, {"layer_norm": True, "activation": "elu"}),
    "ppo camera": ("spot", ON_POLICY, {}),
    "ppo resnet": ("spot", ON_POLICY, {"vis_encode_type": "resnet"}),
    "ppo entities": ("crowd", ON_POLICY, {}),
    "ppo goals": ("obey", ON_POLICY, {"activation": "leaky_relu"}),
    "ppo lstm": ("remember", ON_POLICY, LSTM),
    "ppo gru": ("remember", ON_POLICY, GRU),
    "poca": ("sacrifice", ON_POLICY, {}),
    "poca lstm": ("sacrifice", ON_POLICY, LSTM),
    "sac hybrid masked": ("match", PRIORITIES, {}),
    "sac delayed": ("balance", OFF_POLICY | {"steps_per_update": 10, "policy_delay": 2, "critic_layer_norm": True}, {}),
    "sac camera": ("spot", OFF_POLICY, {}),
    "sac lstm": ("remember", PRIORITIES | {"burn_in": 1}, LSTM),
    "dqn": ("bits", PRIORITIES, {"activation": "relu"}),
    "dqn lstm": ("remember", OFF_POLICY, LSTM),
    "td3": ("balance", OFF_POLICY | {"steps_per_update": 10, "critic_layer_norm": True}, {}),
}


@pytest.fixture
def programs(monkeypatch):
    """Each that is built, with the number of its `runs`."""
    built = []

    class Counted(Program):
        runs = -1  # The first is its own check.

        def run(self):
            built.extend([self] if self.runs < 0 else [])
            self.runs += 1
            super().run()

    monkeypatch.setattr(gradient_step, "Program", Counted)
    return built


def trained(case, mode, spoil=False):
    """After two updates, between which the normalizers and the learning rate change."""
    scene, own, network = CASES[case]
    network = {"hidden_units": 8, "normalize": True, **network}
    settings = {"trainer_type": case.split()[0], "hyperparameters": own, "network_settings": network, "max_steps": 1000}
    optimizer = play(scene, 8, compile=mode, **settings)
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


@pytest.mark.parametrize("case", CASES)
def test_the_replayed_step_learns_what_the_eager_one_does(case, programs, caplog):
    eager, replayed = trained(case, "never"), trained(case, "always")
    assert caplog.messages == []
    assert sum(each.runs for each in programs) == sum(m.steps for m in replayed.modules() if isinstance(m, Adam)) > 2
    assert_same_learning(eager, replayed)


def test_a_replayed_step_with_bad_gradients_changes_nothing(programs):
    spoiled = trained("ppo hybrid masked", "always", spoil=True)
    assert (spoiled.adam.steps, spoiled.adam.take_skipped(), programs[0].runs) == (0, 6, 6)
    assert all(parameter.isfinite().all() for parameter in spoiled.parameters())


@pytest.mark.parametrize("rule", [lambda *_: 1 / 0, lambda graph, x: graph.op("Sigmoid", x)], ids=["fails", "is wrong"])
def test_a_bad_graph_is_never_learned_from(rule, monkeypatch, caplog):
    monkeypatch.setitem(onnx_rules.RULES, "exp", rule)
    states = [trained("ppo hybrid masked", mode).state_dict() for mode in ("always", "never")]
    torch.testing.assert_close(*states, atol=0, rtol=0)
    assert [record.levelname for record in caplog.records if record.levelno > logging.INFO] == ["WARNING"]


def test_the_check_passes_one_switched_unit_and_not_a_wrong_scale():
    gradient = torch.ones(256, 64)
    switched = gradient.clone()
    switched[3] *= 1.04
    program._check([gradient], [switched])
    with pytest.raises(ValueError, match="differ"):
        program._check([gradient], [1.03 * gradient])


class Line(nn.Module):
    def __init__(self, cost=torch.square):
        super().__init__()
        self.slope, self.cost = nn.Parameter(torch.zeros(())), cost

    def forward(self, tensors):
        loss = self.cost(self.slope * tensors["x"] - 1).mean()
        return loss, {"loss": loss}


def step_of(line, mode):
    step = GradientStep(line, Adam(line.named_parameters()), mode)
    return lambda rows: step(Tensors(x=torch.ones(rows)), 0.1)["loss"].item()


@pytest.mark.parametrize(("rows", "eager_steps"), [(4, 40), (500_000, 1)])
def test_auto_records_a_shape_once_that_would_have_paid_off(programs, rows, eager_steps):
    step = step_of(Line(), "auto")
    for _ in range(eager_steps):
        step(rows)
    assert not programs
    step(rows), step(rows), step(5)
    assert [each.runs for each in programs] == [2]


@pytest.mark.parametrize(("batch_size", "is_recorded"), [(64, True), (4096, False)])
def test_auto_does_not_record_a_step_that_is_nearly_all_arithmetic(batch_size, is_recorded):
    sizes = {"hyperparameters": {"batch_size": batch_size}, "network_settings": {"hidden_units": 256}}
    assert make_optimizer(ONE_NUMBER, compile="auto", **sizes).gradient_step.is_compiled == is_recorded


def test_shapes_that_never_repeat_stop_being_recorded(programs):
    step = step_of(Line(), "always")
    losses = [step(rows) for rows in range(1, 30)]
    assert len(programs) == 7
    eager = step_of(Line(), "never")
    assert losses == pytest.approx([eager(rows) for rows in range(1, 30)], abs=1e-6)


def test_it_records_anew_for_other_memory_or_threads(programs):
    step = step_of(line := Line(), "always")
    step(4)
    line.slope.data = torch.tensor(3.0)
    assert step(4) == 4
    with torch_threads(2):
        step(4)
    assert [each.runs for each in programs] == [1, 1, 1]


@pytest.mark.parametrize("cost", [lambda e: e * float(e.detach().sum()), lambda e: e * torch.rand(())])
def test_a_loss_that_a_recording_would_freeze_runs_eagerly(programs, caplog, cost):
    step_of(Line(cost), "always")(4)
    assert not programs
    assert "no pure function" in caplog.text


def test_batches_come_from_a_mirror_which_follows_its_columns_when_refreshed():
    mirrored = DeviceCopy({"reward": np.float32([1, 2, 3])}, CPU)
    mirrored["reward"][:] = 4, 5, 6
    mirrored.refresh(np.array([2]))
    assert Batch(mirrored, np.array([2, 0]), CPU)["reward"].tolist() == [6, 1]
