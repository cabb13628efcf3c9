"""What the loop promises to hooks."""

import pytest

from drillyard.run import hooks
from drillyard.run.hooks.diagnostics import Diagnostics
from tests.run.tiny import saved, settings, train


class Counting(Diagnostics):
    def on_trainer(self, trainer):
        super().on_trainer(trainer)
        self.updates = trainer.resumed.state["updates"] if trainer.resumed else 0

    def on_update(self, trainer):
        self.updates += 1

    def on_checkpoint(self, trainer, checkpoint):
        assert self.updates == trainer.policy.version
        checkpoint.state["updates"] = self.updates


@pytest.mark.parametrize("threaded", [False, True])
def test_a_hook_hears_of_each_update_once_and_before_it_is_saved(tmp_path, monkeypatch, threaded):
    monkeypatch.setattr(hooks.diagnostics, "Diagnostics", Counting)
    for steps in (256, 512):
        own = settings(max_steps=steps, threaded=threaded, checkpoint_interval=64)
        train(tmp_path / "run", behavior=own, resume_or_start=True)
    state = saved(tmp_path / "run").state
    assert state["updates"] == state["policy_version"] == 8
