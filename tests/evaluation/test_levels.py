import numpy as np
import pytest
import torch

import drillyard
from drillyard.cli import main
from drillyard.evaluation.levels import export_levels, find_handicap, parse_levels
from drillyard.export.handicap import Handicap, memory_sizes
from drillyard.export.model import build_model
from drillyard.specs import ActionSpec
from tests.export.contract import assert_unity_loads
from tests.export.models import Model
from tests.networks.actors import HYBRID, make_actor, sensor
from tests.run.tiny import settings, train


@pytest.mark.parametrize("kind", ["clipped", "squashed", "greedy"])
@pytest.mark.parametrize("actions", [ActionSpec(2), ActionSpec(0, (4,)), HYBRID])
def test_a_full_handicap_is_random_play_within_the_masks_and_none_is_the_model(kind, actions):
    actor, paces = make_actor([sensor(5)], actions, kind=kind), (0.1,) * len(actions.branches)
    weakest, strongest = (
        build_model(actor, "Agent", "sentis", handicap=Handicap(each, 0.1, paces)) for each in (1.0, 0.0)
    )
    size = sum(memory_sizes(actions))
    assert_unity_loads(weakest, actor.spec, size)
    allowed = np.arange(sum(actions.branches)) != 1
    inputs = {"obs_0": np.ones((4000, 5)), "action_masks": np.tile(allowed, (4000, 1))}
    inputs["recurrent_in"] = np.zeros((4000, 1, size))
    plain, weak, strong = (
        Model(each)(**inputs) for each in (build_model(actor, "Agent", "sentis"), weakest, strongest)
    )
    for prefix in ("", "deterministic_"):
        if actions.continuous_size:
            np.testing.assert_allclose(
                strong[f"{prefix}continuous_actions"], plain["deterministic_continuous_actions"], atol=1e-6
            )
            quartiles = np.quantile(weak[f"{prefix}continuous_actions"], [0.25, 0.5, 0.75])
            assert quartiles == pytest.approx([-0.5, 0, 0.5], abs=0.07)
        if actions.branches:
            size = actions.branches[0]
            shares = [
                np.bincount(each[:, 0], minlength=size) / 4000
                for each in (
                    weak[f"{prefix}discrete_actions"],
                    strong[f"{prefix}discrete_actions"],
                    plain["discrete_actions"],
                )
            ]
            assert shares[0][1] == shares[1][1] == 0
            assert shares[0] == pytest.approx(allowed[:size] / (size - 1), abs=0.05)
            assert shares[1] == pytest.approx(shares[2], abs=0.06)


@pytest.mark.parametrize("share", [0.3, 0.6, 0.9])
@pytest.mark.parametrize("period", [10, 80])
def test_a_level_is_about_as_steady_as_its_model_and_reacts_later(share, period):
    """The model follows a lamp that each agent sees switch at its own moments."""
    actor = make_actor([sensor(1)], ActionSpec(1, (2,)), kind="greedy", activation="tanh")
    lamps = np.where((np.arange(400)[:, None] + np.arange(240)) // period % 2, 2.0, -2.0)
    with torch.no_grad():
        for name, weights in actor.named_parameters():
            weights.fill_(0.1 * name.endswith("weight"))
        actor.discrete.logits.weight[0] *= -1

    def play(handicap):
        model, taken = Model(build_model(actor, "Agent", "sentis", handicap=handicap)), []
        outputs = {"recurrent_out": np.zeros((240, *model.shapes.get("recurrent_in", ())))}
        for lamp in lamps:
            outputs = model(
                obs_0=lamp[:, None], action_masks=np.ones((240, 2)), recurrent_in=outputs.get("recurrent_out")
            )
            taken.append([outputs["continuous_actions"][:, 0], outputs["discrete_actions"][:, 0]])
        return np.array(taken)

    jitter, toggles = np.abs(np.diff(play(None), axis=0)).mean((0, 2))
    assert toggles == pytest.approx(1 / period, rel=0.05)
    level = play(Handicap(share, jitter, (toggles,)))
    assert (np.abs(np.diff(level, axis=0)).mean((0, 2)) < [1.5 * jitter, 1.5 * toggles]).all()
    agreement = (level[1:] * lamps[1:, None]).transpose(1, 0, 2)
    assert (agreement[:, lamps[1:] != lamps[:-1]].mean(1) < 0.8 * agreement.mean((1, 2))).all()


@pytest.mark.parametrize("share_at", [lambda h: 1 - h, lambda h: 1 - h**12, lambda h: (1 - h) ** 6])
def test_the_search_finds_a_handicap_on_a_steep_and_noisy_curve(share_at):
    rng, played = np.random.default_rng(0), [(0.0, 1.0), (1.0, 0.0)]
    for wanted in (0.4, 0.7):
        handicap = find_handicap(wanted, played, lambda each: share_at(each) + rng.normal(0, 0.03))
        assert share_at(handicap) == pytest.approx(wanted, abs=0.07)


def test_the_written_models_score_their_shares(tmp_path, capsys):
    own = {"learning_rate": 0.01, "num_epoch": 4, "buffer_size": 256}
    run = train(
        tmp_path / "a", behavior=settings({"hidden_units": 32}, own, max_steps=6000, summary_freq=6000)
    ).run_folder
    assert main(["export", str(run), "--levels", "easy=0.3, very hard = 0.9", "--out", str(tmp_path / "Models")]) == 0
    assert "very hard" in capsys.readouterr().out
    paths = "random", run, tmp_path / "Models/Match-easy.onnx", tmp_path / "Models/Match-very hard.onnx"
    low, high, *levels = (drillyard.evaluate(each, "builtin:match", episodes=600, seed=99).mean for each in paths)
    assert (np.array(levels) - low) / (high - low) == pytest.approx([0.3, 0.9], abs=0.1)


def test_where_two_teams_play_a_level_is_scored_against_the_full_model(tmp_path):
    """Against itself every level would draw."""
    own = settings(hyperparameters={"learning_rate": 0.01, "num_epoch": 4}, max_steps=3000, summary_freq=3000)
    run = train(tmp_path / "a", "builtin:contest", own).run_folder
    found = export_levels(run, {"easy": 0.5}, tmp_path / "Models")
    assert found.random_score < -0.5 and found.model_score == pytest.approx(0, abs=0.2)
    played = drillyard.evaluate(found.levels[0].path, "builtin:contest", opponent=run, episodes=1000, seed=99)
    assert played.mean == pytest.approx(found.random_score / 2, abs=0.2)


def test_a_model_that_is_no_better_than_chance_has_no_levels(tmp_path):
    run = train(tmp_path / "a", "builtin:remember").run_folder
    with pytest.raises(drillyard.InputError, match="no levels lie between"):
        export_levels(run, {"easy": 0.5}, tmp_path / "Models")


@pytest.mark.parametrize("text", ["", "easy", "easy=40", "easy=0,4", "=0.4", "a=0.1,a=0.2", "a=nan"])
def test_levels_that_cannot_be_meant_are_refused(text):
    with pytest.raises(drillyard.InputError, match="shares from 0 to 1"):
        parse_levels(text)
