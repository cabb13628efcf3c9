"""`--version`, completion, and consoles that lack letters."""

import io
import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

import drillyard
from drillyard.cli import main
from drillyard.config import run
from drillyard.config.loader import load_settings


def test_the_version_has_what_a_bug_report_needs_even_if_torch_is_broken(capsys, monkeypatch):
    for devices in ("cpu (", "torch does not load"):
        with pytest.raises(SystemExit, match="0"):
            main(["--version"])
        report = capsys.readouterr().out
        assert report.startswith(f"drillyard {drillyard.__version__}")
        assert all(words in report for words in (sys.version.split()[0], version("torch"), devices))
        assert str(Path.home()) not in report
        monkeypatch.setitem(sys.modules, "torch", None)


@pytest.mark.skipif(sys.platform == "win32" or not shutil.which("bash"), reason="needs bash")
def test_bash_completes_commands_and_flags():
    script = """
        eval "$(drillyard completion bash)"
        for COMP_LINE in "drillyard exp" "drillyard train --keep" "drillyard hub push --repo"; do
            COMP_POINT=${#COMP_LINE}
            _python_argcomplete drillyard 2>/dev/null
            echo "${COMPREPLY[@]}"
        done
    """
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    offered = subprocess.check_output(["bash", "-c", script], env=os.environ | {"PATH": path}, text=True)
    assert offered.split() == ["export", "exploit", "--keep-open", "--repo-id"]


def test_a_terminal_that_lacks_the_letters_of_a_name_gets_their_codes(monkeypatch):
    """On Windows that includes NUL."""
    terminal = type("Terminal", (io.TextIOWrapper,), {"isatty": lambda _: True})(io.BytesIO(), "cp1252")
    monkeypatch.setattr(sys, "stdout", terminal)
    assert main(["check", "--run-id", "é-игры"]) == 0
    terminal.flush()
    assert b"run_id: \xe9-\\u0438" in terminal.buffer.getvalue()


@pytest.mark.parametrize("run_id", ["12:30", "best?", "a./b", "last ", "games/NUL", "con.1"])
def test_on_windows_a_run_id_that_it_forbids_is_refused(monkeypatch, run_id):
    monkeypatch.setattr(run, "sys", type("Windows", (), {"platform": "win32"}))
    with pytest.raises(drillyard.InputError, match="Windows allows no folder"):
        load_settings(None, run_id=run_id)
