"""The code keeps a GPU's rules, on a simulated one. test_cuda.py has the tests for a real one."""

import gc
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

import drillyard
from drillyard.auto.memory_probe import MemoryProbe
from drillyard.checkpoints.store import open_checkpoint
from drillyard.experience.batch import Tensors
from drillyard.optim.adam import Adam
from drillyard.optim.gradient_step import CudaGraph, GradientStep
from drillyard.run import hardware
from drillyard.run.hooks import revisions
from drillyard.run.trainer import Trainer
from drillyard.trainers.off_policy import OffPolicyOptimizer
from tests.optim.simulated_gpu import GPU, simulated_gpu

ON_POLICY = {"batch_size": 64, "buffer_size": 128, "num_epoch": 2, "max_grad_norm": 0.5}
OFF_POLICY = {"batch_size": 16, "buffer_size": 200, "steps_per_update": 40, "buffer_init_steps": 60, "n_steps": 2}
MEMORY = {"memory": {"sequence_length": 4, "memory_size": 8}}
SIGNALS = {"reward_signals": {"extrinsic": {"reward_normalization": "return"}, "rnd": {}, "curiosity": {}}}
CASES = {
    "ppo memory": ("remember", ON_POLICY, MEMORY, {"threaded": True}),
    "ppo signals": ("match", ON_POLICY, {}, SIGNALS),
    "poca": ("sacrifice", ON_POLICY, {}, {}),
    "sac": ("match", OFF_POLICY | {"prioritized_replay": True}, {}, {}),
    "sac memory": ("remember", OFF_POLICY, MEMORY, {}),
    "dqn": ("bits", OFF_POLICY | {"hindsight": True}, {}, {}),
}


@pytest.fixture
def gpu(monkeypatch):
    with simulated_gpu(monkeypatch) as device:
        yield device


def train(folder, scene, behavior, **flags):
    """The tensors of the last checkpoint."""
    config = {"default_settings": behavior}
    result = drillyard.train(config, env=f"builtin:{scene}", results_dir=folder, seed=1, **flags)
    return open_checkpoint(result.run_folder / next(iter(result.models)) / "checkpoint.pt").tensors


@pytest.fixture
def assert_as_on_a_cpu(tmp_path, monkeypatch, caplog):
    """A stale copy of the buffer, or a number that a capture froze, would show in the weights."""

    def check(scene, behavior, device="cuda"):
        expected = train(tmp_path / "cpu", scene, behavior, torch_device="cpu", torch_compile="never")
        with simulated_gpu(monkeypatch) as gpu:
            found = train(tmp_path / "gpu", scene, behavior, torch_device=device, torch_compile="always")
        assert "could not be made faster" not in caplog.text
        assert max(graph.replays for graph in gpu.graphs) > 1
        names = [name for name in expected if name.endswith("weight") or "adam.steps" in name]
        torch.testing.assert_close(*({n: each[n] for n in names} for each in (found, expected)), atol=1e-4, rtol=0)

    return check


@pytest.fixture(autouse=True)
def copies_are_current(monkeypatch):
    """After each update, the device's copy of a replay buffer has the host's rows, in every column."""
    learn = OffPolicyOptimizer.learn

    def learn_and_compare(self, step):
        learn(self, step)
        columns = self.replay.table.columns
        for name, copy in getattr(columns, "copies", {}).items():
            assert copy.device.type == self.setup.device.type
            np.testing.assert_array_equal(copy.numpy(force=True), columns[name], name)

    monkeypatch.setattr(OffPolicyOptimizer, "learn", learn_and_compare)


@pytest.mark.parametrize("case", CASES)
def test_it_learns_what_a_cpu_does(assert_as_on_a_cpu, case):
    scene, own, network, blocks = CASES[case]
    network = {"hidden_units": 8, "num_layers": 1, "normalize": True, **network}
    behavior = {"trainer_type": case.split()[0], "hyperparameters": own, "network_settings": network, "max_steps": 400}
    assert_as_on_a_cpu(scene, behavior | blocks)


@pytest.mark.parametrize("devices", [("cuda", "cuda"), ("cpu", "cuda"), ("cuda", "cpu")], ids=" to ".join)
def test_auto_adds_a_memory_and_its_buffer_follows_the_networks(assert_as_on_a_cpu, monkeypatch, devices):
    """With no device named, the networks' size decides, and a memory changes it."""
    monkeypatch.setattr(revisions, "FIRST_PROBE_STEP", 300)
    monkeypatch.setattr(MemoryProbe, "memory_helps", lambda *_: True)
    monkeypatch.setattr("drillyard.auto.budget._MOST_REPLAY_BYTES", 200_000)  # So that traces shrink the buffer.
    work = [hardware._LEAST_WORK_FOR_A_GPU * (device == "cuda") for device in devices]
    monkeypatch.setattr(hardware, "multiplications", lambda actor, *_: work[bool(getattr(actor, "traces", None))])
    revise, revised = Trainer.revise, []

    def revise_and_note(self, *arguments):
        before = self.optimizer.setup.device.type, self.optimizer.replay.table.capacity
        revise(self, *arguments)
        revised.append((*before, self.optimizer.setup.device.type, self.optimizer.replay.table.capacity))

    monkeypatch.setattr(Trainer, "revise", revise_and_note)
    own = {"buffer_init_steps": 100, "steps_per_update": 50, "batch_size": 16}
    behavior = {"trainer_type": "auto", "hyperparameters": own, "network_settings": {"hidden_units": 8}}
    assert_as_on_a_cpu("remember", behavior | {"max_steps": 700}, device=None)
    assert revised[-1] == (devices[0], 12_500, devices[1], 10_000)


def test_numbers_that_auto_retunes_reach_a_graph_that_was_captured_before(assert_as_on_a_cpu, monkeypatch):
    learn = OffPolicyOptimizer.learn

    def retune_and_learn(self, step):
        settings = self.setup.settings.model_copy(deep=True)
        settings.reward_signals["extrinsic"].gamma = 0.99 if step < 200 else 0.1
        settings.reward_signals["rnd"].strength = 3 if step < 200 else 0.1
        self.retune(settings)
        learn(self, step)

    monkeypatch.setattr(OffPolicyOptimizer, "learn", retune_and_learn)
    behavior = {"trainer_type": "sac", "hyperparameters": OFF_POLICY, "network_settings": {"hidden_units": 8}}
    assert_as_on_a_cpu("corridor", behavior | {"max_steps": 400, "reward_signals": {"extrinsic": {}, "rnd": {}}})


def test_another_algorithm_starts_from_a_run_and_resumes(tmp_path, gpu):
    """The continuous head is then fitted, on the host and in float64."""
    run = partial(train, tmp_path, "match", torch_device="cuda", torch_compile="never")
    network = {"network_settings": {"hidden_units": 8}}
    run({"trainer_type": "ppo", "hyperparameters": ON_POLICY, "max_steps": 150} | network, run_id="first")
    sac = {"trainer_type": "sac", "hyperparameters": OFF_POLICY | {"save_replay_buffer": True}} | network
    started = run(sac | {"max_steps": 150}, run_id="second", initialize_from="first")
    resumed = run(sac | {"max_steps": 300}, run_id="second", resume=True)
    assert resumed["adam.steps"] > started["adam.steps"] > 0


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x + torch.ones(2), "both"),
        (lambda x: x.index_select(0, torch.arange(2)), "both"),
        (lambda x: torch.ones(2)[x.long()], "both"),
        (lambda x: x.numpy(), "array"),
        (torch.randn_like, "random"),
        (lambda x: x * x.sum().item(), "capture"),
        (lambda x: x[x > 0], "capture"),
        (lambda x: x[np.arange(2)], "capture"),
        (lambda x: x + torch.tensor([1, 2], device=x.device), "capture"),
    ],
)
def test_the_simulation_refuses_what_a_gpu_does(gpu, mistake, message):
    values = torch.ones(2, device="cuda")
    with pytest.raises((RuntimeError, TypeError), match=message):
        CudaGraph(lambda: [mistake(values)], GPU)


@pytest.mark.parametrize("is_collecting", [True, False])
def test_no_garbage_is_collected_during_a_capture(gpu, is_collecting):
    values = torch.ones(2, device="cuda")

    def doubled():
        if gpu.capture:
            cycle = [torch.cuda.CUDAGraph()]
            cycle.append(cycle)
            del cycle
            _ = [[] for _ in range(10 * gc.get_threshold()[0])]  # Enough to start a collection.
        return [2 * values]

    (gc.enable if is_collecting else gc.disable)()
    try:
        graph = CudaGraph(doubled, GPU)
        assert gc.isenabled() == is_collecting
    finally:
        gc.enable()
    values += 2
    graph.run()
    assert graph.outputs[0].tolist() == [6, 6]


class Uncapturable(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(()))

    def forward(self, tensors):
        return (self.weight - tensors["target"].item()).square(), {}


def test_after_a_failed_capture_steps_run_eagerly_on_the_stream_that_they_had(gpu, caplog):
    module, stream = Uncapturable().to(GPU), gpu.stream
    step = GradientStep(module, Adam(module.named_parameters()).to(GPU), "always")
    step(Tensors(target=torch.ones((), device=GPU)), 0.1)
    assert "could not be made faster" in caplog.text
    assert (gpu.stream, len(stream.waited_for), gc.isenabled()) == (stream, 1, True)
    assert module.weight.item() == pytest.approx(0.1)
