from pathlib import Path, PureWindowsPath

import pytest

from drillyard.system.files import atomic_writer, file_name, user_path, write_atomically


def test_a_file_is_replaced_only_once_its_successor_is_whole(tmp_path):
    path = tmp_path / "new folder" / "model"
    write_atomically(path, "älter")
    with atomic_writer(path) as file:
        file.write(b"newer")
        file.flush()
        assert path.read_text(encoding="utf-8") == "älter"
    assert path.read_bytes() == b"newer"
    assert list(path.parent.iterdir()) == [path]


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "model"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_writer(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_target_that_is_held_open_for_a_moment_is_tried_again(tmp_path, monkeypatch):
    replace = Path.replace

    def refuse_once(source, target):
        monkeypatch.setattr(Path, "replace", replace)
        raise PermissionError

    monkeypatch.setattr(Path, "replace", refuse_once)
    write_atomically(tmp_path / "model", b"new")
    assert (tmp_path / "model").read_bytes() == b"new"


def test_a_path_from_windows_and_the_home_folder_are_understood():
    assert user_path(r"Assets\Demos\a.demo") == Path("Assets/Demos/a.demo")
    assert user_path("~/a.demo") == Path.home() / "a.demo"


def test_a_tilde_that_names_no_user_is_part_of_the_name():
    assert user_path("~$config.yaml").name == "~$config.yaml"


@pytest.mark.parametrize("name", ["3DBall", "My Agent", "Jäger.v2", "球"])
def test_an_ordinary_name_is_its_own_file_name(name):
    assert file_name(name) == name


def test_awkward_names_become_distinct_names_of_one_file_on_any_system():
    names = ["", ".", "..", "../a", "a/b", "a\\b", "a%2Fb", "C:a", "a?team=0", "a.", "a ", "con", "NUL.x", "run_logs"]
    safe = list(map(file_name, names))
    assert len(set(safe)) == len(names)
    assert not set(safe) & (set(names) - {"a%2Fb"})
    assert all(PureWindowsPath(name).name == name and name[-1] not in ". " for name in safe)
