"""A run's folder stands for one model, whichever command is given it."""

import shutil

import onnx
import pytest

import drillyard
from drillyard.envs.scenes.basics import Match
from drillyard.evaluation.levels import export_levels
from drillyard.testing import assert_same_policy
from tests.run.tiny import Probe, saved, settings, stop_at, train

QUICK = {"learning_rate": 0.02, "num_epoch": 4, "buffer_size": 256, "learning_rate_schedule": "constant"}


class Betrayal(Match):
    """After 3,000 steps it pays for the worst actions, and far less, so that the policy is ruined."""

    steps = 0

    def advance(self, actions):
        rewards, endings = super().advance(actions)
        self.steps += self.count
        return rewards if self.steps < 3000 else -rewards - 2, endings


@pytest.fixture(scope="module")
def _collapsed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    behavior = settings(None, QUICK, max_steps=6000, summary_freq=1000)
    assert (
        train(folder / "run", lambda: Betrayal(0), behavior, export_to=folder / "Models").verdicts["Betrayal"] == "fell"
    )
    return folder


@pytest.fixture
def run(_collapsed, tmp_path):
    return shutil.copytree(_collapsed, tmp_path / "results") / "run"


def test_after_a_collapse_every_command_means_the_best_model(run):
    best = (run / "Betrayal/best.onnx").read_bytes()
    assert (
        drillyard.evaluate(run, "builtin:match").mean
        > drillyard.evaluate(run / "Betrayal/checkpoint.pt", "builtin:match").mean + 0.3
    )
    assert (run / "Betrayal.onnx").read_bytes() == (run.parent / "Models/Betrayal.onnx").read_bytes() == best
    for source in (run, run / "Betrayal"):
        assert drillyard.export_onnx(source)["Betrayal"].read_bytes() == best
    child = train(run.with_name("child"), behavior=settings(max_steps=16), initialize_from="run")
    assert_same_policy(child.models["Match"], run / "Betrayal/best.onnx")


def test_levels_are_of_the_best_model_too(run):
    levels = export_levels(run, {"full": 1.0}, run.parent, env="builtin:match", episodes=60)
    assert levels.model_score > 0.6
    assert f'"step": {saved_best(run).step}' in onnx.load(levels.levels[0].path).metadata_props[0].value


def saved_best(run):
    return drillyard.load_policy(run / "Betrayal/best.pt").backend.checkpoint


def test_a_resume_goes_on_from_the_latest_weights_and_delivers_them_once_they_have_recovered(run):
    behavior = settings(None, QUICK | {"learning_rate_schedule": "linear"}, max_steps=20_000, summary_freq=1000)
    game = type("Betrayal", (Match,), {})
    result = train(run, lambda: game(0), behavior, resume=True)
    assert saved(run, "Betrayal").step == 20_000
    assert_same_policy(result.models["Betrayal"], run / "Betrayal/checkpoint.pt")


@pytest.mark.parametrize(("last", "is_best"), [(0.0, True), (0.97, False)])
def test_the_latest_model_is_delivered_unless_it_is_clearly_worse(tmp_path, last, is_best):
    game = Probe(reward=lambda step: min(step / 500, 1) if step < 1400 else last)
    train(tmp_path / "a", game, settings(max_steps=1500, summary_freq=500))
    top, best, final = (
        (tmp_path / "a" / name).read_bytes() for name in ("Probe.onnx", "Probe/best.onnx", "Probe/Probe-1500.onnx")
    )
    assert best != final
    assert top == (best if is_best else final)


def test_export_to_delivers_on_a_resume_that_sets_no_record_and_replaces_its_own_earlier_model(tmp_path):
    train(tmp_path / "a", Probe(reward=lambda _: 1))
    for steps in (256, 384):
        game = Probe(reward=lambda _: 0.99, on_step=stop_at(1000))
        result = train(tmp_path / "a", game, settings(max_steps=steps), resume=True, export_to=tmp_path / "Models")
        assert (tmp_path / "Models/Probe.onnx").read_bytes() == result.models["Probe"].read_bytes()
