"""What `auto` decides during a run reaches the game and the saved checkpoint."""

import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit

from tests.run.tiny import Probe, saved, train


def auto(max_steps):
    return {"trainer_type": "auto", "network_settings": {"hidden_units": 8}, "max_steps": max_steps}


@pytest.mark.parametrize("is_rewarded", [False, True])
def test_sac_holds_its_noise_only_under_the_bonus(tmp_path, is_rewarded):
    """It always sees the same, so with the same noise it repeats its action."""
    game = Probe(observe=lambda _: [0], reward=lambda step: is_rewarded * np.sin(step), length=50)
    train(tmp_path / "a", game, auto(1500))
    settings = saved(tmp_path / "a", "Probe").settings
    assert (settings.trainer_type, "rnd" in settings.reward_signals) == ("sac", not is_rewarded)
    repeats = np.abs(np.diff(game.actions, axis=0)).max(1) < 0.01
    assert repeats[:1000].mean() < 0.05
    assert repeats[1100:].mean() < 0.05 if is_rewarded else repeats[1100:].mean() > 0.3


def test_added_traces_are_normalized_by_all_the_experience_so_far(tmp_path, monkeypatch):
    monkeypatch.setattr("drillyard.run.hooks.revisions.FIRST_PROBE_STEP", 2500)
    train(tmp_path / "a", "builtin:remember", auto(2600))
    checkpoint = saved(tmp_path / "a", "Remember")
    assert checkpoint.settings.network_settings.traces
    count, squares = (checkpoint.tensors[f"actor.preprocessor.normalizers.1.{key}"] for key in ("count", "squares"))
    assert count.min() >= 2500
    assert squares.min() > 0


@pytest.mark.parametrize(
    ("length", "limit", "gamma"), [(5000, 20, 0.95), (5000, 200, 0.975), (5000, 400, 0.99), (10, 20, 0.99)]
)
def test_only_a_short_time_limit_that_cuts_episodes_off_lowers_gamma(tmp_path, length, limit, gamma):
    train(tmp_path / "a", TimeLimit(Probe(length=length), limit), auto(1100))
    assert saved(tmp_path / "a", "Probe").settings.reward_signals["extrinsic"].gamma == gamma
