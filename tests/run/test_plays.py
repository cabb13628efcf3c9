"""The Editor as a user drives it: Play, Stop, edit, Play."""

import argparse
import gc
import json
import logging
import signal
import threading
import time
import weakref
from contextlib import contextmanager, suppress

import grpc
import numpy as np
import pytest

import drillyard
from drillyard.acting.policy import RandomBackend
from drillyard.diagnosis.profile import reward_change
from drillyard.envs.scenes import player
from drillyard.envs.scenes.basics import Match
from drillyard.report.listing import list_runs
from drillyard.report.page import write_report
from drillyard.run import plays
from drillyard.run.interrupts import Interrupts
from drillyard.run.start import trials
from tests.diagnosis.games import Reach
from tests.run.tiny import Probe, saved, settings, status, train

QUICK = {"learning_rate": 0.01, "num_epoch": 4, "buffer_size": 256, "batch_size": 64}


@pytest.fixture
def editor(monkeypatch, free_port):
    """Gives a context in which the scenes are played one after the other, each for its steps or until it is ended."""

    def play(scene, steps):
        monkeypatch.setattr(player, "make_scene", lambda *_: scene)
        never = dict.fromkeys(("crash_after", "hang_after"), np.inf)
        options = argparse.Namespace(scene="", options={}, package="4.0.0", step_ms=0, until=None, report=True, **never)
        options.stop_after = steps
        with grpc.insecure_channel(f"localhost:{free_port}", [("grpc.enable_http_proxy", 0)]) as channel:
            grpc.channel_ready_future(channel).result(30)
            exchange = channel.unary_unary(
                player.EXCHANGE, player._Message.SerializeToString, player._Message.FromString
            )
            game = player.ScenePlayer(options, exchange)
            with suppress(grpc.RpcError):
                game.play()
                if game.wants_stop:
                    game.quit()
        return [score for _, _, score in game.episodes]

    @contextmanager
    def playing(*scenes, interrupts=True):
        scores = []

        def work():
            try:
                scores.extend(play(*each) for each in scenes)
            finally:
                if interrupts:
                    time.sleep(0.5)
                    signal.raise_signal(signal.SIGINT)

        (thread := threading.Thread(target=work, daemon=True)).start()
        yield scores
        thread.join(30)

    return playing


def keep_open(folder, port, **own):
    behavior = settings(
        {"hidden_units": 32},
        QUICK,
        **{"max_steps": 10**6, "summary_freq": 5000, "reward_signals": {"extrinsic": {"gamma": 0.9}}, **own},
    )
    return train(folder, None, behavior, keep_open=True, editor_port=port)


def test_one_command_resumes_follows_an_edit_and_drops_weights_that_hold_it_back(tmp_path, editor, free_port, caplog):
    scenes = [(Reach(), 9000), (Reach(), 1500), (Reach("prepend"), 2500), (Reach("prepend", "inverted"), 2500)]
    with editor(*scenes) as scores:
        assert keep_open(tmp_path / "a", free_port).interrupted
    assert np.mean(scores[0][:50]) < 0.55 < 0.7 < min(np.mean(each[:100]) for each in scores[1:3])
    runs = {run.run_id: (run.parent, run.steps > 9000) for run in list_runs(tmp_path)}
    assert runs == {"a-take-1": (None, True), "a-take-2": ("a-take-1", False), "a": (None, False)}
    for words in (
        "look as they did",
        "it has 5 observations, and had 4",
        "values [0]",
        "rewards have changed",
        "afresh",
    ):
        assert words in caplog.text
    assert len(write_report([tmp_path], tmp_path / "report.html").summary) == 3
    assert drillyard.evaluate(tmp_path / "a-take-1", Reach).mean > 0.7


def test_it_outlives_a_broken_scene_a_stop_during_its_trial_and_the_end_of_training(
    tmp_path, editor, free_port, caplog
):
    class Broken(Reach):
        def observe(self):
            return [np.where(self.ages[:, None] > 5, np.nan, super().observe()[0])]

    with editor((Broken(), np.inf), (Reach(), 50), (Reach(), np.inf)):
        result = keep_open(tmp_path / "a", free_port, max_steps=500)
    assert "sent NaN" in caplog.text
    assert result.finished
    assert saved(tmp_path / "a", "Reach").step >= 500


def test_a_play_of_another_scene_costs_nothing_and_a_mended_observation_is_noticed(tmp_path, editor, free_port, caplog):
    class Other(Reach):
        pass

    behaviors = {"behaviors": {"Reach": settings(max_steps=10**6, summary_freq=5000)}}
    flags = {"results_dir": tmp_path, "run_id": "a", "keep_open": True, "editor_port": free_port, "seed": 1}
    with editor((Reach("stale"), 2500), (Other(), 500)):
        drillyard.train(behaviors, **flags)
    assert "no settings for it" in caplog.text
    ((run_id, steps, codes),) = ((run.run_id, run.steps, run.findings) for run in list_runs(tmp_path))
    assert (run_id, steps > 2400, "not_learning" in [each["code"] for each in codes]) == ("a", True, True)
    with editor((Reach("stale"), 1200), (Other(), 500), (Reach(), 2500)):
        drillyard.train(behaviors | {"default_settings": settings(max_steps=10**6)}, resume=True, **flags)
    runs = {run.run_id: run for run in list_runs(tmp_path)}
    assert (runs["a-take-1"].findings, runs["a-take-2"].parent) == (codes, None)
    assert "episodes start otherwise in value 1 of sensor" in caplog.text
    assert runs["a"].behavior == "Reach"


def test_an_income_that_was_taken_away_is_noticed_before_any_episode_ends():
    farming = {"rewards": [0, 0, 0.1, 0.1, 1.1], "scores": [30, 7.6, 328]}
    assert reward_change(farming, {"rewards": [0, 0.1, 0.1, 0.1, 0.1], "scores": [0, 0, 0]}) is None
    assert "was worth 0.1" in reward_change(farming, {"rewards": [0, 0, 0, 0, 1], "scores": [0, 0, 0]})


def test_a_pause_counts_as_no_time(tmp_path, editor, free_port):
    class Paused(Reach):
        def begin(self, rows):
            super().begin(rows)
            self.pauses = getattr(self, "pauses", 0) + 1
            time.sleep(3 * (self.pauses == 9))

    with editor((Paused(), np.inf), interrupts=False):
        train(tmp_path / "a", None, settings(max_steps=512), editor_port=free_port)
    assert status(tmp_path / "a")["Paused"]["final_checkpoint"]["steps"] >= 512
    assert json.loads((tmp_path / "a/run_logs/timers.json").read_bytes())["children"]["game"]["total"] < 2.5


def test_compare_plays_all_its_models_in_one_play_and_checks_them_first(tmp_path, editor, free_port):
    fits, unfit = (
        train(tmp_path / name, scene).models["Reach"] for name, scene in (("a", Reach), ("b", Reach("prepend")))
    )
    fits, unfit = (path.rename(tmp_path / f"{path.parent.name}.onnx") for path in (fits, unfit))
    with editor((Reach(), np.inf), interrupts=False):
        result = drillyard.compare(fits, "random", fits, episodes=16, editor_port=free_port, timeout_wait=5)
    assert [len(each.scores) for each in result.policies] == [16] * 3
    with (
        editor((Reach(), np.inf), interrupts=False) as scores,
        pytest.raises(drillyard.InputError, match=r"b\.onnx does not fit"),
    ):
        drillyard.compare(fits, unfit, editor_port=free_port, timeout_wait=5)
    assert scores == [[]]


def test_keep_open_is_for_the_editor(tmp_path):
    with pytest.raises(drillyard.InputError, match="keep_open trains in the Editor"):
        train(tmp_path / "a", keep_open=True)


def test_a_resumed_run_is_tried_in_its_own_lesson(tmp_path, editor, free_port, caplog):
    first = {"name": "a", "value": 0, "completion_criteria": {"behavior": "Match", "threshold": -9}}
    config = {"environment_parameters": {"bonus": {"curriculum": [first, {"name": "b", "value": 2}]}}}
    behavior = settings(max_steps=10**6, summary_freq=5000)
    train(tmp_path / "a", behavior=behavior | {"max_steps": 2500}, config=config)
    with editor((Match(1), 2500)):
        train(tmp_path / "a", None, behavior, config, keep_open=True, resume=True, editor_port=free_port)
    assert "look as they did" in caplog.text
    assert [run.run_id for run in list_runs(tmp_path)] == ["a"]
    assert saved(tmp_path / "a").step > 2500 and status(tmp_path / "a")["bonus"]["lesson_num"] == 1


def test_no_play_keeps_the_networks_of_an_earlier_one(tmp_path, editor, free_port, monkeypatch, caplog):
    caplog.set_level(logging.WARNING, "drillyard")  # A kept record would hold the frames of a game's end.
    sessions, alive, build = [], [], plays.build_session

    def watched(*arguments):
        alive.append(sum(each() is not None for each in sessions))
        sessions.append(weakref.ref(session := build(*arguments)))
        return session

    monkeypatch.setattr(plays, "build_session", watched)
    gc.disable()
    try:
        with editor(*[(Match(1), 2000) for _ in range(3)]):
            keep_open(tmp_path / "a", free_port)
    finally:
        gc.enable()
    assert alive == [0, 0, 0]


def test_a_trial_shows_its_progress_and_heeds_an_interrupt(start_pool, monkeypatch, caplog):
    monkeypatch.setattr(trials, "_PROGRESS_SECONDS", 0)
    interrupts = Interrupts()
    game = Probe(on_step=lambda step: setattr(interrupts, "requested", step >= 20))
    pool = start_pool(lambda: game)
    pool.receive()
    with pytest.raises(KeyboardInterrupt):
        trials.TrialPlayer(pool, interrupts).play("Probe", RandomBackend(pool.specs["Probe"]))
    assert len(game.actions) < 25
    assert "Trying the saved policy in this game: 10 steps so far" in caplog.text
