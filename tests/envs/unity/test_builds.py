import pytest

from drillyard.envs.unity.builds import find_executable
from drillyard.errors import InputError

LAYOUTS = {
    "linux": ("Ball.x86_64", "Ball.x86_64", ["UnityPlayer.so", "Ball_Data/level0"]),
    "win32": ("Wall.exe", "Wall.exe", ["UnityCrashHandler64.exe", "UnityPlayer.dll"]),
    "darwin": ("Ball.app", "Ball.app/Contents/MacOS/Product Name", ["Ball.app/Contents/Info.plist"]),
}


@pytest.mark.parametrize("platform", LAYOUTS)
@pytest.mark.parametrize("folder", ["Builds", "my.app.exe [v2]"])
def test_a_build_is_found_by_its_name_its_stem_its_folder_or_a_windows_path(tmp_path, monkeypatch, platform, folder):
    name, executable, others = LAYOUTS[platform]
    for file in (executable, *others):
        (tmp_path / folder / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / file).touch()
    monkeypatch.chdir(tmp_path)
    stem = name.partition(".")[0]
    for typed in (
        f"{folder}/{name}",
        f"{folder}/{stem}",
        folder,
        f"{folder}/",
        f".\\{folder}\\{stem}.exe",
        f"*/{stem}",
    ):
        assert find_executable(typed, platform).samefile(tmp_path / folder / executable), typed


def test_a_missing_build_lists_what_was_tried(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"No Unity build at 'Ball.exe'. Tried: Ball.x86_64, Ball.x86, Ball, "):
        find_executable("Ball.exe", "linux")
