import sys
from collections import OrderedDict

import pytest

from drillyard.errors import InputError
from drillyard.system.plugins import import_object, import_subclass


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    (tmp_path / "users_game.py").write_text("class Game:\n    size = 3\n", encoding="utf-8")
    (tmp_path / "users_broken_game.py").write_text("1 / 0\n", encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("users_game", None)


def test_a_module_in_the_working_directory_is_found():
    assert import_object("users_game:Game.size", "a test") == 3


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("users_game", "Write the game as MODULE:NAME"),
        ("users_game:Gane", "Did you mean 'Game'"),
        ("users_lost_game:Game", "must be installed or lie in the working directory"),
        ("users_broken_game:Game", "for the game: ZeroDivisionError"),
    ],
)
def test_a_path_that_leads_nowhere_says_why(path, message):
    with pytest.raises(InputError, match=message):
        import_object(path, "the game")


def test_only_a_subclass_of_the_expected_base_is_accepted():
    assert import_subclass("collections:OrderedDict", dict, "a table") is OrderedDict
    for path in ("users_game:Game", "math:sqrt"):
        with pytest.raises(InputError, match="must be a subclass of dict"):
            import_subclass(path, dict, "a table")
