import pytest
import torch

from drillyard.checkpoints.store import open_checkpoint
from drillyard.config import migrations
from drillyard.config.loader import load_settings
from tests.run.tiny import settings, train


@pytest.fixture
def renamed(monkeypatch):
    """As if `time_horizon` had once been called `horizon`."""

    def step(behavior):
        if "horizon" in behavior:
            behavior["time_horizon"] = behavior.pop("horizon")

    monkeypatch.setattr(migrations, "STEPS", [*migrations.STEPS, step])


def test_a_checkpoints_settings_pass_through_the_chain(tmp_path, renamed):
    path = train(tmp_path / "run", behavior=settings(time_horizon=7, max_steps=16)).run_folder / "Match/checkpoint.pt"
    content = torch.load(path)
    content["settings"]["horizon"] = content["settings"].pop("time_horizon")
    torch.save(content, path)
    assert open_checkpoint(path).settings.time_horizon == 7


@pytest.mark.parametrize("version", ["", "config_version: 1\n"])
def test_a_config_passes_through_the_chain(tmp_path, renamed, version):
    (path := tmp_path / "old.yaml").write_text(
        version + "default_settings: {horizon: 7}\nbehaviors: {A: {horizon: 9}}", encoding="utf-8"
    )
    loaded = load_settings(path)
    assert (loaded.default_settings.time_horizon, loaded.behaviors["A"].time_horizon) == (7, 9)
