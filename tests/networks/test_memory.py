"""The fast ways along a sequence, against torch's own cells taken one step at a time."""

import numpy as np
import pytest
import torch

from drillyard.config.network import MemorySettings
from drillyard.networks.memory import Memory
from drillyard.trainers import on_policy
from drillyard.trainers.returns import replay_memory
from tests.run.tiny import saved, settings, train


def memory_of(kind):
    torch.manual_seed(0)
    memory = Memory(3, MemorySettings(type=kind, memory_size=8, sequence_length=4)).double()
    for weight in memory.parameters():
        weight.data.normal_(std=0.5)
    return memory


@pytest.mark.parametrize("length", [2, 9])
def test_the_grus_outputs_and_gradients_are_those_of_torch(length):
    memory = memory_of("gru")
    values, state = (torch.randn(*shape, dtype=torch.float64).requires_grad_() for shape in ((5, length, 3), (5, 8)))
    outputs, after = memory.cell(values, state[None])
    found = []
    for pair in (memory(values.flatten(0, 1), state), (outputs.flatten(0, 1), after[0])):
        loss = sum((each * torch.arange(each.numel()).sin().view_as(each)).sum() for each in pair)
        found.append([*pair, *torch.autograd.grad(loss, [values, state, *memory.parameters()])])
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("kind", ["lstm", "gru"])
@torch.no_grad()
def test_replaying_interleaved_chains_gives_each_rows_output_and_the_state_before_it(kind):
    memory, rng = memory_of(kind), np.random.default_rng(0)
    owners = rng.permutation(np.repeat(np.arange(6), [1, 2, 16, 17, 33, 50]))
    chains, links = [np.flatnonzero(owners == owner) for owner in range(6)], np.full(len(owners), -1)
    for rows in chains:
        links[rows[:-1]] = rows[1:]
    inputs, states = torch.randn(len(links), 3, dtype=torch.float64), rng.normal(size=(len(links), 8))
    firsts = states.copy()
    outputs = replay_memory(memory, inputs, links, states)
    for rows in chains:
        state = torch.from_numpy(firsts[rows[:1]])
        for row in rows:
            np.testing.assert_allclose(states[row], state[0], atol=1e-12)
            output, state = memory(inputs[row, None], state)
            torch.testing.assert_close(outputs[row], output[0])


@pytest.mark.parametrize("trainer_type", ["ppo", "poca"])
def test_leaving_out_the_padding_that_sequences_share_changes_no_weight(tmp_path, monkeypatch, trainer_type):
    trim, lengths = on_policy._trimmed, set()
    network = {"memory": {"sequence_length": 32, "memory_size": 8}}
    behavior = settings(network, {"batch_size": 64, "buffer_size": 256}, trainer_type=trainer_type, max_steps=600)
    for name, trimmed in {
        "trimmed": lambda units: lengths.add(trim(units).shape[1]) or trim(units),
        "whole": np.asarray,
    }.items():
        monkeypatch.setattr(on_policy, "_trimmed", trimmed)
        train(tmp_path / name, "builtin:remember", behavior)
    assert min(lengths) < 32
    tensors = [saved(tmp_path / name, "Remember").build_actor().state_dict() for name in ("trimmed", "whole")]
    torch.testing.assert_close(*tensors, atol=1e-4, rtol=0)
