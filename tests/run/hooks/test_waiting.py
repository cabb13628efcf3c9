import logging
from itertools import count

import pytest

from drillyard.metrics.stopwatch import GAME, LEARNING, Stopwatch
from tests.run.tiny import settings, train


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
