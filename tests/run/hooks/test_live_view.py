import io
import re
import sys

import pytest

from drillyard import RunError
from tests.run.tiny import Pair, Probe, settings, stop_at, train

SHOW_CURSOR, HIDE_CURSOR = "\x1b[?25h", "\x1b[?25l"


class Terminal(io.StringIO):
    def isatty(self):
        return True

    @property
    def text(self):
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", self.getvalue())


@pytest.fixture
def open_terminal(monkeypatch):
    """To be called in the test, since pytest replaces standard error after the fixtures have run."""
    for name in ("TTY_COMPATIBLE", "TTY_INTERACTIVE", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    return lambda: monkeypatch.setattr(sys, "stderr", Terminal()) or sys.stderr


def test_a_terminal_shows_progress_speed_reward_and_where_the_time_goes(tmp_path, open_terminal):
    terminal = open_terminal()
    train(tmp_path / "run", Probe(reward=lambda _: 0.5), config={"behaviors": {"[red]Bot": {}}})
    assert re.search(r"\[red\]Bot .* 128 / 128 +[1-9][\d,]* +0:00:00 +2\.000", terminal.text)
    shares = re.findall(r"game (\d+)%, acting (\d+)%, learning (\d+)%", terminal.text)[-1]
    assert sum(map(int, shares)) == pytest.approx(100, abs=2)
    assert sys.stderr is terminal


def test_a_late_behavior_gets_a_row(tmp_path, open_terminal):
    terminal = open_terminal()
    train(tmp_path / "run", Pair(arrival=3))
    assert re.search(r"Match .* 128 / 128.*\nObey .* 128 / 128", terminal.text)


def test_inference_shows_no_end(tmp_path, open_terminal):
    train(tmp_path / "run", Probe())
    terminal = open_terminal()
    train(tmp_path / "run", Probe(on_step=stop_at(10)), inference=True)
    assert re.search(r"Probe .* 137 +[\d,]+ +- ", terminal.text)


@pytest.mark.skipif(sys.platform == "win32", reason="old Windows consoles hide the cursor by other means")
def test_a_failure_gives_the_cursor_and_standard_error_back(tmp_path, open_terminal):
    terminal = open_terminal()
    with pytest.raises(RunError):
        train(tmp_path / "run", Probe(reward=lambda step: 1 / (9 - step)))
    assert terminal.getvalue().rindex(SHOW_CURSOR) > terminal.getvalue().rindex(HIDE_CURSOR)
    assert sys.stderr is terminal


def test_a_log_file_gets_no_live_view_even_where_colour_is_forced(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("FORCE_COLOR", "1")
    train(tmp_path / "run", behavior=settings(max_steps=16))
    assert capsys.readouterr() == ("", "")
