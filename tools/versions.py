"""Runs the tests on a built wheel, with the lowest or the newest versions that pyproject.toml allows. It needs uv.

python tools/versions.py lowest
python tools/versions.py newest tests/export  # pytest's arguments
"""

import argparse
import re
import shutil
import subprocess
import sys
import tomllib
from itertools import chain
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("versions", choices=["lowest", "newest"])
    options, pytest_arguments = parser.parse_known_args()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    first, beyond = map(int, re.findall(r"3\.(\d+)", project["requires-python"]))
    is_lowest, folder = options.versions == "lowest", ROOT / "build" / options.versions
    subprocess.check_call(["uv", "venv", "--clear", "--python", f"3.{first if is_lowest else beyond - 1}", folder])
    python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    subprocess.check_call(["uv", "build", "--quiet", "--wheel", "--out-dir", folder, ROOT])
    wanted = [f"{next(folder.glob('*.whl'))}[all,test]"]
    if is_lowest:  # Pinned one by one, since a resolver may raise one package to lower another.
        extras = (each for name, each in project["optional-dependencies"].items() if name != "dev")
        bounds = (re.match(r"([\w-]+).*?>=([\d.]+)", line) for line in chain(project["dependencies"], *extras))
        wanted += [
            "--resolution",
            "lowest-direct",
            *(f"{found[1]}>={found[2]},=={found[2]}.*" for found in bounds if found),
        ]
    subprocess.check_call(["uv", "pip", "install", "--compile-bytecode", "--python", python, *wanted])
    # Without the checkout on the path, so that the wheel is what is tested.
    tested = folder / "checkout"
    tested.mkdir()
    for name in (
        "tests",
        "docs",
        "benchmarks",
        "README.md",
        "CHANGELOG.md",
        "LICENSE",
        "constraints.txt",
        "pyproject.toml",
    ):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tested / name)
    (tested / "drillyard").symlink_to(next(folder.glob("**/site-packages/drillyard")))  # The docs link into it.
    return subprocess.call([python, "-m", "pytest", "--numprocesses", "auto", *pytest_arguments], cwd=tested)


if __name__ == "__main__":
    sys.exit(main())
