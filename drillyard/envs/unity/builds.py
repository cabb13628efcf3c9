"""Finds a Unity build's executable."""

import glob
import sys
from collections.abc import Iterator
from pathlib import Path

from drillyard.errors import InputError
from drillyard.system.files import user_path

_SUFFIXES = (".app", ".exe", ".x86_64", ".x86")


def find_executable(env_path: str, platform: str = sys.platform) -> Path:
    """`env_path` is the executable, the same without its suffix, its folder, or a glob pattern for one of those."""
    given = user_path(env_path)
    stem = given.with_suffix("") if given.suffix in _SUFFIXES else given
    tried = list(_patterns(glob.escape(str(stem)), platform))
    for pattern in (*tried, glob.escape(str(given)), *_patterns(str(stem), platform)):
        for match in sorted(map(Path, glob.glob(pattern))):  # noqa: PTH207 - Path.glob refuses absolute patterns.
            if match.is_file() and not match.name.startswith("UnityCrashHandler"):
                return match.absolute()
    raise InputError(
        f"No Unity build at '{env_path}'. Tried: {', '.join(_patterns(str(stem), platform))}.\n"
        "Give --env the build's executable or folder. Leave it out for the Editor, or write gym:ID for Gymnasium."
    )


def _patterns(stem: str, platform: str) -> Iterator[str]:
    if platform == "win32":
        yield from (f"{stem}.exe", str(Path(stem, "*.exe")))
    elif platform == "darwin":
        yield from (f"{stem}.app/Contents/MacOS/{Path(stem).name}", f"{stem}.app/Contents/MacOS/*")
        yield f"{stem}/*.app/Contents/MacOS/*"
    else:
        yield from (f"{stem}.x86_64", f"{stem}.x86", stem, f"{stem}/*.x86_64", f"{stem}/*.x86")
