import json
import logging
from typing import NamedTuple

import pytest

from drillyard.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs `drillyard` in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with monkeypatch.context() as patch:  # Without pytest's handlers, as in a program of its own.
            patch.setattr(logging.getLogger(), "handlers", [])
            patch.setattr(logging.getLogger("drillyard"), "handlers", [])
            try:
                status = main(list(map(str, arguments)))
            except SystemExit as stop:
                status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def resolve(command):
    """The settings that these arguments resolve to."""

    def check(*arguments):
        outcome = command("check", "--json", *arguments)
        assert outcome.status == 0, outcome.err
        return json.loads(outcome.out)

    return check
