"""When a run without a number of steps ends, and which model it leaves on top."""

import numpy as np
import pytest

from drillyard.metrics.score_curve import ScoreCurve
from drillyard.run.hooks import trend
from tests.run.tiny import Probe, settings, stop_at, train

COURSES = {
    "flat": (lambda t: 0 * t, False, False),
    "levelled off": (lambda t: np.minimum(5 * t, 1), True, True),
    "rising": (lambda t: t, True, False),
    "rising slowly": (lambda t: np.sqrt(t), True, False),
    "taking off again": (lambda t: np.minimum(5 * t, 1) + 3 * np.maximum(t - 0.93, 0), True, False),
    "falling": (lambda t: -t, False, True),
}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("name", COURSES)
@pytest.mark.parametrize("scale", [1e-3, 1e4])
def test_a_curve_tells_a_gain_and_a_plateau_from_noise(name, seed, scale):
    course, has_gained, is_flat = COURSES[name]
    curve, rng = ScoreCurve(agents=4), np.random.default_rng(seed)
    for step in range(1, 1001):
        curve.add(100 * step, scale * (course(step / 1000) + rng.normal(0, 0.2, 4)))
    curve = ScoreCurve(4, curve.to_list())
    assert len(curve.to_list()) < 250
    assert curve.has_gained == has_gained
    assert not has_gained or curve.is_flat == is_flat


@pytest.mark.parametrize(("faultless_from", "has_settled"), [(700, True), (850, False), (1000, False)])
def test_a_policy_that_has_become_faultless_is_not_still_improving(faultless_from, has_settled):
    curve, rng = ScoreCurve(agents=4), np.random.default_rng(0)
    for step in range(1, 1001):
        curve.add(step, (rng.random(4) < (1 if step > faultless_from else step / 1200)).astype(float))
    assert curve.is_rising
    assert curve.has_settled == has_settled


def test_a_few_lucky_episodes_after_none_are_no_gain():
    curve = ScoreCurve(agents=4)
    for step in range(1, 20_001):
        curve.add(step, [float(step % 1000 == 0)])
    assert not curve.has_gained


@pytest.fixture
def short_patience(monkeypatch):
    monkeypatch.setattr(trend, "FEWEST_STEPS", {"on-policy": 1500})
    monkeypatch.setattr(trend, "_LOOK_STEPS", 100)


@pytest.mark.usefixtures("short_patience")
def test_the_run_goes_on_while_the_score_rises_and_stops_once_it_is_flat(tmp_path):
    game = Probe(reward=lambda step: min(step, 1200), on_step=stop_at(6000))
    result = train(tmp_path / "a", game, settings(max_steps="auto", summary_freq=1000))
    assert result.finished
    assert 2400 < result.steps["Probe"] < 3700


@pytest.mark.usefixtures("short_patience")
def test_a_flat_start_is_no_plateau(tmp_path):
    game = Probe(reward=lambda _: 1, on_step=stop_at(3000))
    assert train(tmp_path / "a", game, settings(max_steps="auto", summary_freq=1000)).interrupted


@pytest.mark.parametrize(("last", "is_best"), [(0.0, True), (0.97, False)])
def test_after_a_collapse_the_model_on_top_is_the_best_one(tmp_path, last, is_best):
    game = Probe(reward=lambda step: min(step / 500, 1) if step < 1400 else last)
    train(tmp_path / "a", game, settings(max_steps=1500, summary_freq=500))
    top, best, final = (
        (tmp_path / "a" / name).read_bytes() for name in ("Probe.onnx", "Probe/best.onnx", "Probe/Probe-1500.onnx")
    )
    assert best != final
    assert top == (best if is_best else final)
