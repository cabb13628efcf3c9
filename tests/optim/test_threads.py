"""A replay on several threads gives the eager results, and the same bits each time."""

import pytest
import torch
from torch.nn import functional

from drillyard.optim.onnx_rules import RULES
from drillyard.optim.program import Program
from drillyard.optim.recording import record
from drillyard.run.hardware import torch_threads
from drillyard.system.onnx_graph import open_session

SIZE = 384  # Large enough that ONNX Runtime splits each operator among its threads.


@pytest.fixture(autouse=True)
def no_scatter_nd_on_several_threads(monkeypatch):
    """A busy machine may run the threads in turn, and so hide the race."""

    def opened(model, threads):
        assert threads == 1 or b"ScatterND" not in model
        return open_session(model, threads=threads)

    monkeypatch.setattr("drillyard.optim.program.open_session", opened)


def replays(function, threads, count):
    with torch_threads(threads):
        program = Program(function)
        for _ in range(count):
            program.run()
            yield program.outputs


@pytest.mark.parametrize("threads", [1, 2, 4])
def test_no_addition_is_lost_when_all_go_to_one_row(threads):
    total, ones, index = torch.zeros(2, 64), torch.ones(20_000, 64), torch.zeros(20_000, dtype=torch.int64)

    def added():
        return [total.index_add(0, index, ones), total.scatter_add(0, index[:, None].expand(-1, 64), ones)]

    for outputs in replays(added, threads, 8):
        assert [each.unique().tolist() for each in outputs] == [[0, 20_000]] * 2


def every_rule(x, y, few):
    aten, mask, positive, stacked = torch.ops.aten, x > y, x.abs() + 1, x.view(4, -1, SIZE)
    return [
        *(function(x) for function in (torch.exp, torch.neg, torch.relu, torch.sigmoid, torch.tanh, functional.elu)),
        *(function(positive) for function in (torch.log, torch.sqrt, torch.reciprocal)),
        *(function(x, positive) for function in (torch.sub, torch.mul, torch.div, torch.minimum, torch.maximum)),
        *(function(x, y).float() for function in (torch.eq, torch.ge, torch.lt, torch.le)),
        *(function(x, axis) for function in (torch.sum, torch.mean, torch.amin, torch.amax) for axis in (0, 1, (0, 1))),
        *(function(x, axis) for function in (torch.softmax, torch.log_softmax, torch.argmax) for axis in (0, 1)),
        *(x.pow(3), x.clamp(-1, 1), x.where(mask.logical_and(~mask.t()), y), functional.leaky_relu(x)),
        *(aten.leaky_relu_backward(x, y, 0.1, False), aten.threshold_backward(x, y, 0)),
        *(functional.layer_norm(x, [SIZE]), torch.linalg.vector_norm(x), *torch._foreach_norm([x, y])),
        *(x @ y, torch.addmm(x[0], x, y), stacked.bmm(stacked.mT), x.mv(y[0]), x[0].dot(y[0])),
        *(stacked.permute(1, 2, 0).reshape(-1), x[5:6].squeeze(0).unsqueeze(1).expand(-1, SIZE)),
        *(torch.cat([x, y], 1), *x.split(200), *y.unsafe_split(200), *stacked.unbind()),
        *(x.index_select(0, few[0]), x.index_add(0, few[0], y), x.gather(0, few)),
        *(x.scatter_add(axis, few, y) for axis in (0, 1)),
    ]


@pytest.mark.parametrize("threads", [2, 4])
def test_every_rule_repeats_exactly(threads):
    torch.manual_seed(0)
    inputs = torch.randn(SIZE, SIZE), torch.randn(SIZE, SIZE), torch.randint(3, (SIZE, SIZE))
    calls, _, expected = record(lambda: every_rule(*inputs))
    assert set(RULES) - {call.name for call in calls} == set()
    first = None
    for outputs in replays(lambda: every_rule(*inputs), threads, 6):
        first = first or [each.clone() for each in outputs]
        assert all(map(torch.equal, first, outputs))
    torch.testing.assert_close(first, expected, atol=1e-3, rtol=1e-4)
