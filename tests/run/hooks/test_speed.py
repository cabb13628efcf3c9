import logging
from itertools import count

import pytest
import torch
import yaml

import drillyard
from drillyard.metrics.stopwatch import ACTING, GAME, LEARNING, StepTimer, Stopwatch
from tests.run.tiny import Pair, Probe, saved, settings, stop_at, train

AUTO = {"trainer_type": "auto", "network_settings": {"hidden_units": 8}}


def pretend_steps_take(monkeypatch, milliseconds):
    """For a game of one agent."""

    def lap(stopwatch, activity):
        stopwatch.seconds[activity] += milliseconds / 1000 if activity == GAME else 0

    monkeypatch.setattr(Stopwatch, "lap", lap)


def recorded_speed(folder):
    return yaml.safe_load((folder / "configuration.yaml").read_bytes())["env_settings"]["step_ms"]


def train_briefly(folder, steps=1040, behavior=AUTO, **flags):
    train(folder, Probe(on_step=stop_at(steps)), behavior, **flags)
    return saved(folder, "Probe")


@pytest.mark.parametrize(
    ("milliseconds", "written", "recorded", "chosen"),
    [
        (0.01, {}, 0.2, (4.5, 64)),
        (0.01, {"max_steps": 10_000}, 0.2, (1.5, 64)),
        (0.01, {"hyperparameters": {"steps_per_update": 5}}, 0.2, (5, 64)),
        (1.1, {}, 1.7, (1.5, 64)),
        (9, {}, 7, (0.5, 64)),
        (40, {}, 28, (0.5, 128)),
        (40, {"shared_body": "all", "hyperparameters": {"tau": 0.01}}, 28, (0.5, 64)),
    ],
)
def test_updates_follow_the_games_speed(tmp_path, monkeypatch, milliseconds, written, recorded, chosen):
    pretend_steps_take(monkeypatch, milliseconds)
    checkpoint = train_briefly(tmp_path / "run", 1100, AUTO | written)
    own = checkpoint.settings.hyperparameters
    assert (own.steps_per_update, own.batch_size) == chosen
    earned, burst = 100 / chosen[0], max(9, 36 / chosen[0])  # The last burst is not yet due.
    assert earned - burst <= checkpoint.tensors["updates"] <= earned
    assert recorded_speed(tmp_path / "run") == recorded


def test_the_recorded_speed_repeats_a_run_exactly_on_a_slower_machine(tmp_path, monkeypatch):
    pretend_steps_take(monkeypatch, 0.1)
    first = train_briefly(tmp_path / "a", 1100)
    pretend_steps_take(monkeypatch, 2)
    drillyard.train(tmp_path / "a/configuration.yaml", env=Probe(on_step=stop_at(1100)), run_id="b")
    torch.testing.assert_close(saved(tmp_path / "b", "Probe").tensors, first.tensors, rtol=0, atol=0)
    assert train_briefly(tmp_path / "c", 1100).tensors["updates"] > first.tensors["updates"] > 0


def test_a_resume_keeps_its_speed_unless_another_is_written(tmp_path, monkeypatch):
    pretend_steps_take(monkeypatch, 0.1)
    train_briefly(tmp_path / "run", 810)
    pretend_steps_take(monkeypatch, 40)
    train_briefly(tmp_path / "run", 10, resume=True)
    assert recorded_speed(tmp_path / "run") == 0.2
    assert train_briefly(tmp_path / "run", 810, resume=True).settings.hyperparameters.steps_per_update == 4.5
    assert (
        train_briefly(tmp_path / "run", 810, resume=True, step_ms=1.5).settings.hyperparameters.steps_per_update == 1.5
    )


def test_ppo_saves_no_speed_that_would_set_its_runs_apart(tmp_path):
    train_briefly(tmp_path / "run", 810, AUTO | {"hyperparameters": {"beta": 0.01}})
    assert recorded_speed(tmp_path / "run") is None


def test_a_behavior_that_appears_late_gets_the_speed_too(tmp_path):
    train(tmp_path / "run", Pair(arrival=55), AUTO | {"max_steps": 960}, step_ms=7)
    assert {saved(tmp_path / "run", name).settings.hyperparameters.steps_per_update for name in ("Match", "Obey")} == {
        0.5
    }


def test_a_speed_that_nothing_goes_by_is_named(tmp_path, caplog):
    train(tmp_path / "run", behavior=settings(max_steps=900), step_ms=5)
    assert any(line.startswith("step_ms has no effect") for line in caplog.messages)


def test_a_slow_start_and_the_updates_do_not_count_as_the_games_time():
    stopwatch = Stopwatch()
    timer = StepTimer(stopwatch)
    for steps, game in [(0, 30), (10, 2), (0, 0.004), (10, 0.004), (20, 0.016), (10, 0.008)]:
        for activity, seconds in {GAME: game, ACTING: 0.0002 * steps, LEARNING: 1}.items():
            stopwatch.seconds[activity] += seconds
        timer.add(steps)
    assert timer.milliseconds == pytest.approx(1)


@pytest.mark.parametrize(
    ("seconds", "said"),
    [
        ({GAME: 9, LEARNING: 1}, ["The trainer waits for the game 90% of the time. --num-envs with --subprocesses"]),
        ({GAME: 1, LEARNING: 9}, ["The game waits 90% of the time, mostly for updates"]),
        ({GAME: 5, LEARNING: 5}, []),
    ],
)
def test_it_says_once_who_mostly_waits_and_leaves_out_the_start(tmp_path, monkeypatch, caplog, seconds, said):
    caplog.set_level(logging.INFO)
    laps = count()

    def lap(stopwatch, activity):
        stopwatch.seconds[activity] += 1000 if next(laps) < 2 else seconds.get(activity, 0)

    monkeypatch.setattr(Stopwatch, "lap", lap)
    monkeypatch.setattr(Stopwatch, "elapsed", lambda stopwatch: sum(stopwatch.seconds.values()))
    train(tmp_path / "run", behavior=settings(max_steps=640))
    lines = [line for line in caplog.messages if " waits " in line]
    assert len(lines) == len(said)
    assert all(map(str.startswith, lines, said))
