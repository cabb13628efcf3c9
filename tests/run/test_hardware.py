import pytest
import torch

from drillyard.run import hardware


@pytest.fixture
def threads(monkeypatch):
    """What an update gets inside a run, where both the cores and the work would allow 16."""
    monkeypatch.setattr(hardware, "usable_cores", lambda: 16)
    monkeypatch.setattr(hardware, "multiplications", lambda *_: 10**12)
    for name in ("OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)

    def choose():
        with hardware.torch_threads(1):
            return hardware.threads_for_update(None, 1)

    before = torch.get_num_threads()
    torch.set_num_threads(16)
    yield choose
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("OMP_NUM_THREADS", "1", 1),
        ("OMP_NUM_THREADS", "4,2", 4),
        ("OMP_NUM_THREADS", "64", 16),
        ("OMP_NUM_THREADS", "", 16),
        ("OMP_THREAD_LIMIT", "2", 2),
        ("MKL_NUM_THREADS", "3", 3),
    ],
)
def test_an_update_keeps_to_the_users_variables(threads, monkeypatch, name, value, expected):
    monkeypatch.setenv(name, value)
    assert threads() == expected


def test_an_update_keeps_to_the_callers_own_torch_setting(threads):
    torch.set_num_threads(3)
    assert threads() == 3
