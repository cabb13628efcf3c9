"""Runs the tests with Windows' own Python and wheels, under Wine, from a folder with a space and Cyrillic letters.

python tools/wine.py                       # all tests
python tools/wine.py tests/test_job.py -x  # pytest's arguments

It needs wine, micromamba, uv and MinGW's ld (Debian: wine, wine64, binutils-mingw-w64-x86-64). The first run installs
about 2 GB into --home.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDER = "Мои игры 2"
PYTHON = "3.11"
SHIM = Path("wine/drive_c/windows/system32/bcryptprimitives.dll")
LINKER = "x86_64-w64-mingw32-ld"
# Wine's stand-ins for Microsoft's C runtime lack functions that numpy calls. conda-forge's Python brings the real ones.
NATIVE_LIBRARIES = ("ucrtbase", "vcruntime140", "vcruntime140_1", "msvcp140", "msvcp140_1")
PARTIAL_SEND = "Wine may finish an overlapped send early, which Windows never does, and gRPC's client then aborts."
NO_OWNERS = "Wine does not tell psutil which process owns a socket."
NO_BREAK = "Ray stops its processes with Ctrl+Break, which Wine 8 cannot send."
# The tests that Wine cannot run, and why.
WINE_LIMITS = {
    "tests/envs/unity/test_connection.py::test_a_step_above_four_mebibytes_arrives": PARTIAL_SEND,
    "tests/envs/unity/test_http2.py::test_messages_of_any_size_arrive_whole_in_both_directions": PARTIAL_SEND,
    "tests/envs/unity/test_server.py::test_the_trainer_listens_on_loopback_only": NO_OWNERS,
    "tests/envs/unity/test_server.py::test_another_address_is_used_when_asked_for": NO_OWNERS,
    "tests/run/workers/test_ray.py::test_a_local_ray_stays_on_loopback": NO_BREAK,
    "tests/sweep/test_training.py::test_on_ray_a_run_trains_in_another_folder": NO_BREAK,
    "tests/system/test_remote.py::test_a_ray_actor_answers_in_order": NO_BREAK,
}


def install_python(folder: Path) -> None:
    conda = ["--platform", "win-64", "--channel", "conda-forge", f"python={PYTHON}"]
    subprocess.check_call(["micromamba", "create", "--quiet", "--yes", "--prefix", folder, *conda])
    subprocess.check_call(["wine", "winecfg", "-v", "win10"])
    # Rust and Go take their random bytes from a DLL that Wine 8 lacks. advapi32 has the same function.
    exports = folder.parent / SHIM.with_suffix(".def")
    exports.write_text("LIBRARY bcryptprimitives\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n", "ascii")
    subprocess.check_call([LINKER, "--shared", "--entry", "0", "--output", exports.with_suffix(".dll"), exports])


def install_packages(folder: Path) -> None:
    windows = ["--python-platform", "windows", "--python-version", PYTHON, "--target", folder / "Lib/site-packages"]
    wanted = [".[all,test]", "--constraints", "constraints.txt"]
    subprocess.check_call(["uv", "pip", "install", "--quiet", "--python", sys.executable, *windows, *wanted], cwd=ROOT)


def copy_checkout(target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)
    listed = subprocess.check_output(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=ROOT)
    for name in map(os.fsdecode, listed.split(b"\0")):
        if (ROOT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--home", type=Path, default=Path.home() / ".cache" / "drillyard-wine")
    options, pytest_arguments = parser.parse_known_args()
    if missing := [name for name in ("wine", "micromamba", "uv", LINKER) if not shutil.which(name)]:
        parser.error(f"install {', '.join(missing)} first")
    home = options.home.resolve()
    python, checkout = home / "python", home / FOLDER / "drillyard"
    os.environ.update(
        WINEPREFIX=str(home / "wine"),
        WINEDEBUG="-all",
        WINEDLLOVERRIDES=f"{','.join(NATIVE_LIBRARIES)}=native,builtin",
        KMP_AFFINITY="disabled",  # Intel's OpenMP, in torch, asks for NUMA details that Wine 8 does not give.
        LC_ALL="C.UTF-8",  # Only for file names on this side. Windows' code page is then 1252.
    )
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Each process would compile torch anew.
    if not (home / SHIM).exists():
        install_python(python)
    install_packages(python)
    copy_checkout(checkout)
    command = ["wine", python / "python.exe", "-m", "pytest", "--timeout=600"]
    command += [
        f"--basetemp=Z:{home / FOLDER / 'tmp'}",
        *(f"--deselect={test}" for test in WINE_LIMITS),
        *pytest_arguments,
    ]
    # Through pipes, since Python under Wine 8 cannot start with a file as a standard stream.
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=checkout, env=os.environ | {"PYTHONPATH": f"Z:{checkout}"}, **streams) as tests:
        while output := tests.stdout.read1():
            sys.stdout.buffer.write(output)
            sys.stdout.flush()
    return tests.returncode


if __name__ == "__main__":
    sys.exit(main())
