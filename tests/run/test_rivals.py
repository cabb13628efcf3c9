"""Whole runs against rivals: what settles them, whom they meet, and what `exploit` finds."""

import json
import logging

import numpy as np
import pytest
import torch

import drillyard
from drillyard.acting.game_results import Rivalry
from drillyard.checkpoints.store import open_checkpoint
from drillyard.cli import main
from drillyard.evaluation.eval_env import EvalEnv
from drillyard.evaluation.levels import _check_order
from drillyard.evaluation.policies import eval_policy_of
from drillyard.evaluation.scoring import Evaluator
from drillyard.metrics.score_tracker import ScoreTracker
from drillyard.metrics.verdicts import steps_before_a_stop
from drillyard.report.page import write_report
from drillyard.specs import ActionSpec, BehaviorSpec
from drillyard.trainers.mixing import Mixing
from drillyard.trainers.ppo import PPO
from tests.rivals import EQUILIBRIUM, PAYOFFS, SPEC, serve, write_bot
from tests.run.tiny import saved

SMALL = {"trainer_type": "auto", "network_settings": {"hidden_units": 32, "normalize": False}}


def train(folder, steps, own=None, **flags):
    config = {"default_settings": SMALL | {"max_steps": steps} | (own or {})}
    return drillyard.train(config, env="builtin:throws", results_dir=folder, seed=1, **flags)


def results_of(result, behavior="Throws"):
    status = json.loads((result.run_folder / "run_logs/training_status.json").read_bytes())
    return dict(status[behavior]["outcome"]["results"]["opponents"])


def worst_loss(game):
    """What the best reply wins from the throws of a stretch, in the worst stretch of the second half."""
    thrown = np.array(game.thrown)[len(game.thrown) // 2 :]
    chances = [np.bincount(part.ravel(), minlength=3) / part.size for part in np.array_split(thrown, 8)]
    return max((PAYOFFS @ each).max() for each in chances)


def test_the_pull_toward_its_average_makes_play_settle_where_it_would_circle(tmp_path, monkeypatch):
    games = serve(monkeypatch, pairs=128)
    rates = {"learning_rate": 0.002, "learning_rate_schedule": "constant", "buffer_size": 1024, "batch_size": 256}
    alone = {"self_play": {"play_against_latest_model_ratio": 1}}
    for pull in (0, 0.5):
        own = rates | {"mixing": {"pull": pull, "entropy": 0, "average_span": 0.3}}
        result = train(tmp_path / str(pull), 60_000, alone | {"hyperparameters": own})
    assert worst_loss(games[0]) > 0.8
    assert worst_loss(games[1]) < 0.3
    chances = drillyard.load_policy(result.models["Throws"]).probabilities([1])
    np.testing.assert_allclose(chances, EQUILIBRIUM, atol=0.1)


@pytest.mark.parametrize(("both_sides", "share"), [(True, 0.9), (False, 0.5)])
def test_sides_change_with_no_reset_and_both_can_be_learned_from(tmp_path, monkeypatch, both_sides, share):
    games = serve(monkeypatch, rounds=3)
    train(tmp_path, 8000, {"self_play": {"both_sides": both_sides, "team_change": 500}})
    assert games[0].resets == 1
    assert 8000 / np.size(games[0].thrown) == pytest.approx(share, abs=0.04)


def test_endless_episodes_are_reset_for_a_change_of_side_only_if_one_side_learns(tmp_path, monkeypatch):
    games = serve(monkeypatch, rounds=10**6)
    for both_sides in (False, True):
        own = {"both_sides": both_sides, "team_change": 500, "play_against_latest_model_ratio": 0}
        train(tmp_path / str(both_sides), 1900, {"self_play": own})
    assert [game.resets for game in games] == [4, 1]
    assert np.size(games[1].thrown) < 2000


def test_a_fixed_opponent_is_met_and_learned_from_and_the_report_shows_it(tmp_path, monkeypatch):
    serve(monkeypatch)
    bots = [write_bot(tmp_path / name, [1, 0, 0]) for name in ("rock <b>.onnx", "also rock.onnx")]
    own = {"self_play": {"play_against_latest_model_ratio": 0, "prioritized": False, "tricks": False, "swap_steps": 32}}
    own["self_play"]["save_steps"] = 10**6  # Against the untrained snapshot alone, rock would be best.
    result = train(tmp_path, 6000, own | {"hyperparameters": {"mixing": None}}, opponent=bots)
    assert drillyard.load_policy(result.models["Throws"]).probabilities([1])[1] > 0.7
    assert all(results_of(result)[str(bot)][-1] > 0.3 for bot in bots)
    page = write_report([result.run_folder], tmp_path / "report.html").path.read_text(encoding="utf-8")
    assert "Who beats whom" in page
    assert "rock &lt;b&gt;.onnx" in page


def test_an_opponent_that_cannot_play_is_refused(tmp_path, monkeypatch):
    serve(monkeypatch)
    other = BehaviorSpec(SPEC.observations, ActionSpec(0, (2,)))
    cases = {
        "does not exist": (tmp_path / "missing.onnx", {}),
        "does not fit": (write_bot(tmp_path / "a.onnx", [1, 0], spec=other), {}),
        "b.onnx fits no side.*among 2.*among 3": (write_bot(tmp_path / "b.onnx", [1, 0], "Other", other), {}),
        "two teams": (write_bot(tmp_path / "c.onnx", [1, 0, 0]), {"self_play": None}),
        "needs self-play": (tmp_path / "c.onnx", {"trainer_type": "ppo"}),
    }
    for words, (model, own) in cases.items():
        with pytest.raises(drillyard.InputError, match=words):
            train(tmp_path / "runs", 3000, own, opponent=model, force=True)


@pytest.mark.parametrize("is_shared", [False, True])
def test_two_behaviors_take_up_self_play_only_if_one_wins_what_the_other_loses(tmp_path, monkeypatch, is_shared):
    serve(monkeypatch, pairs=4, rival="Rival", is_shared=is_shared)
    result = train(tmp_path, 900)
    for name in ("Throws", "Rival"):
        assert bool(saved(result.run_folder, name).settings.self_play) != is_shared


def test_an_opponent_brings_self_play_at_once_and_is_missed_on_a_resume(tmp_path, monkeypatch, caplog):
    serve(monkeypatch, pairs=1, rounds=100, rival="Rival")
    result = train(tmp_path, 1200, opponent=write_bot(tmp_path / "bot.onnx", [1, 0, 0]))
    assert saved(result.run_folder, "Rival").settings.hyperparameters.mixing.pull == 0.25
    train(tmp_path, 1210, resume=True)
    assert caplog.text.count("It no longer meets") == 1


@pytest.mark.parametrize(("rounds", "learned_share"), [(16, 0.9), (17, 0.8)])
def test_a_long_game_is_played_against_other_opponents_twice_as_often(tmp_path, monkeypatch, rounds, learned_share):
    games = serve(monkeypatch, rounds=rounds)
    train(tmp_path, 12_000, {"hyperparameters": {"num_epoch": 1}})
    assert games[0].resets == 1
    assert 12_000 / np.size(games[0].thrown) == pytest.approx(learned_share, abs=0.04)


def test_mixing_suits_a_game_of_one_decision_and_is_said_to_need_sampling(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    serve(monkeypatch)
    monkeypatch.setattr(ScoreTracker, "has_learned", True)
    result = train(tmp_path, 3000)
    assert saved(result.run_folder, "Throws").settings.hyperparameters.mixing.entropy_steps == 4000
    assert "Deterministic Inference would undo that" in caplog.text


def test_every_model_is_the_average_and_a_resume_goes_on_from_the_latest_weights(tmp_path, monkeypatch):
    serve(monkeypatch)
    biases, advance, learn = [], Mixing.advance, PPO.learn

    def note(mixing, actor):
        biases.append([mixing.weights(actor).get("discrete.logits.bias"), actor.discrete.logits.bias.detach().clone()])

    monkeypatch.setattr(Mixing, "advance", lambda own, actor, share: (advance(own, actor, share), note(own, actor)))
    own = {"hyperparameters": {"mixing": {"average_span": 1}}, "evaluation": {"interval": 10**6, "episodes": 2}}
    result = train(tmp_path, 3000, own)
    average, latest = before = biases.pop()
    assert not average.allclose(latest, atol=1e-3)
    for name in ("checkpoint.pt", "best.pt"):
        actor = open_checkpoint(result.run_folder / "Throws" / name).build_actor()
        assert actor.discrete.logits.bias.equal(average)
    chances = actor([torch.ones(1, 1)])[0].discrete.log_probs.exp().detach().ravel()
    np.testing.assert_allclose(drillyard.load_policy(result.models["Throws"]).probabilities([1]), chances, atol=1e-5)

    biases.clear()
    monkeypatch.setattr(PPO, "learn", lambda ppo, step: (note(ppo.mixing, ppo.actor), learn(ppo, step)))
    train(tmp_path, 3600, own, resume=True)
    torch.testing.assert_close(biases[0], before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("game", "trainer_type"),
    [
        ({}, "sac"),
        ({"rounds": 90}, "ppo"),
        ({"is_grouped": True}, "sac"),
        ({"rounds": 160, "paid_from": 110}, "ppo"),
    ],
)
def test_only_rare_results_are_replayed(tmp_path, monkeypatch, game, trainer_type):
    serve(monkeypatch, **{"pairs": 2, "rounds": 120} | game)
    train(tmp_path, 900)
    resumed = train(tmp_path, 950, {"hyperparameters": {"batch_size": 32}}, resume=True)
    settings = saved(resumed.run_folder, "Throws").settings
    assert (settings.trainer_type, settings.self_play.both_sides) == (trainer_type, True)
    assert steps_before_a_stop(settings) == 3_000_000


def test_two_behaviors_keep_replaying_once_they_are_seen_to_be_rivals(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    serve(monkeypatch, pairs=2, rounds=120, rival="Rival")
    monkeypatch.setattr(Rivalry, "add", lambda own, team, ended: vars(own).update(is_shown=ended[0].ended > 550))
    result = train(tmp_path, 1300)
    assert "PPO" not in caplog.text
    for name in ("Throws", "Rival"):
        settings = saved(result.run_folder, name).settings
        assert settings.replay
        assert settings.self_play


def test_a_game_counts_by_its_stake(tmp_path, monkeypatch):
    """Random throws win as often as they lose against rock, but win 1 and lose 2. The mean stake is 1.4."""
    serve(monkeypatch)
    start = write_bot(tmp_path / "bot.onnx", [1, 0, 0])
    own = {"self_play": {"prioritized": False, "tricks": False, "play_against_latest_model_ratio": 0, "swap_steps": 16}}
    result = train(tmp_path, 30_000, own | {"hyperparameters": {"learning_rate": 0}}, opponent=start)
    assert np.mean(results_of(result)[str(start)][3:]) == pytest.approx(-1 / 3 / 1.4, abs=0.08)


def exploit(capsys, *arguments):
    assert main(["exploit", *map(str, arguments), "--env", "builtin:throws", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_exploit_names_the_trick_and_writes_a_counter_in_one_play(tmp_path, monkeypatch, capsys):
    games = serve(monkeypatch)
    found = exploit(capsys, write_bot(tmp_path / "bot.onnx", [0, 0, 1]), "--out", tmp_path / "new")
    assert len(games) == 1
    scores = {each["name"]: each["score"] for each in found["tricks"]}
    assert [scores[f"hold choice {choice}"] for choice in range(3)] == [-1, 1, 0]
    assert found["worst"] == -1
    assert found["counter"]["score"] < -0.8
    assert found["counter"]["steps"] < 10_000
    assert drillyard.load_policy(tmp_path / "new/Throws-counter.onnx").probabilities([1])[0] > 0.9


def test_exploit_finds_nothing_against_an_even_mix_unless_it_is_played_deterministically(tmp_path, monkeypatch, capsys):
    serve(monkeypatch, pairs=64, rival="Rival")
    arguments = write_bot(tmp_path / "bot.onnx", [0.334, 0.333, 0.333]), "--out", tmp_path, "--steps", 2000
    found = exploit(capsys, *arguments)
    assert found["worst"] > -0.15
    assert found["counter"]["models"] == [str(tmp_path / "Rival-counter.onnx")]
    assert exploit(capsys, *arguments, "--deterministic")["worst"] == -1


@pytest.mark.parametrize(("chances", "is_warned"), [([0.334, 0.333, 0.333], False), ([1, 0, 0], True)])
def test_levels_that_a_trick_would_reverse_are_pointed_out(tmp_path, monkeypatch, caplog, chances, is_warned):
    serve(monkeypatch)
    bot = eval_policy_of(write_bot(tmp_path / "bot.onnx", chances))
    _check_order(Evaluator(EvalEnv.for_policies([bot], "builtin:throws", {}), 32, 0, False), bot)
    assert ("Against 'hold choice 1'" in caplog.text) == is_warned
