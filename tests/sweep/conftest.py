import pytest

from tests.cli.conftest import command
from tests.sweep.sweeps import FakeRuns

__all__ = ["command"]


@pytest.fixture
def fake_runs(monkeypatch):
    """Sweeps then train nothing, and take no time."""
    monkeypatch.setattr("drillyard.sweep.api.ProcessRun", runs := FakeRuns())
    monkeypatch.setattr("drillyard.sweep.scheduler._POLL_SECONDS", 0)
    return runs
