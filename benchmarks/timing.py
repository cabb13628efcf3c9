"""Times a trainer as a user would start it: a whole process, in an empty folder, with no compiler to be found."""

import compileall
import json
import os
import random
import shlex
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import psutil
import yaml
from common import HERE, PACKAGE, behaviors, load_config, write_player

DRILLYARD = [sys.executable, "-m", "drillyard", "train"]
NULL_SERVER = [sys.executable, HERE / "null_server.py"]
SCORED_SHARE = 0.2  # A player's scores are the means of the episodes that end in the first and last such share.


@dataclass(frozen=True)
class Scene:
    """The arguments of the project's own player, and those of the one that `--player` names."""

    own: str
    other: str

    def flags(self, player: Path | None) -> dict[str, str]:
        return {"player": player.stem, "scene": self.other} if player else {"player": "own", "scene": self.own}

    def command(self, player: Path | None, folder: Path) -> list[Any]:
        arguments = shlex.split(self.flags(player)["scene"])
        executable = player.absolute() if player else write_player(folder)
        return ["--env", executable, "--base-port", free_port(), "--env-args", "--scene", *arguments]


@dataclass(frozen=True)
class Run:
    seconds: float
    megabytes: float
    steps: int = 0
    first_score: float = 0.0
    score: float = 0.0
    playing_seconds: float = 0.0  # From the player's first step to its last.
    has_reached: bool = False  # The score that the player was to quit at.


def write_config(name: str, steps: int, folder: Path, **more: Any) -> Path:
    """For whatever behavior the game has."""
    config = load_config(name, steps)
    config["default_settings"] = behaviors(config)[0] | more
    config.pop("behaviors", None)
    folder.mkdir(exist_ok=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(config), encoding="utf-8")
    return folder / "config.yaml"


def time_process(command: Sequence[Any], folder: Path) -> Run:
    """From start to exit. Memory is the peak of the trainer's largest process, as a sum counts shared pages twice."""
    compileall.compile_dir(PACKAGE, quiet=1)  # As pip does for an installed package, and so for the other trainers.
    (programs := folder / "bin").mkdir(parents=True)
    if dirname := shutil.which("dirname"):  # For a player's launcher.
        shutil.copy(dirname, programs)
    environment, peak = os.environ | {"PATH": str(programs)}, 0
    with (folder / "stdout").open("wb") as stdout, (folder / "stderr").open("wb") as stderr:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), cwd=folder, env=environment, stdout=stdout, stderr=stderr)
        while process.poll() is None:
            peak = max(peak, _largest_size(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.5)
        seconds = time.perf_counter() - started
    if process.returncode:
        sys.exit(f"{command[0]} failed:\n{(folder / 'stderr').read_text(encoding='utf-8', errors='replace')[-3000:]}")
    return Run(seconds, peak / 1e6)


def train_on_player(trainer: Sequence[Any], game: Sequence[Any], folder: Path) -> Run:
    """`game` is what `Scene.command` gives. Steps and scores are the player's own count."""
    report = folder / "report.json"
    run = time_process([*trainer, *game, "--report", report], folder)
    played = json.loads(report.read_bytes())
    episodes = played["episodes"] if "episodes" in played else played["curve"]  # Players differ in the name.

    def score(start: float) -> float:
        shares = ((step / played["steps"] - start, value) for step, _, value in episodes)
        return fmean([value for share, value in shares if 0 <= share <= SCORED_SHARE] or [float("nan")])

    scores = score(0), score(1 - SCORED_SHARE)
    return Run(run.seconds, run.megabytes, played["steps"], *scores, played["seconds"], played.get("reached", False))


def train_on_gymnasium(trainer: Sequence[Any], folder: Path) -> Run:
    """The score is the mean of the last 100 training episodes."""
    run = time_process([*trainer, "--json"], folder)
    printed = json.loads((folder / "stdout").read_bytes())
    (steps,) = printed["steps"].values()
    (score,) = printed["mean_rewards"].values()
    return replace(run, steps=steps, score=score)


def train_until_it_quits(trainer: Sequence[Any], game: Sequence[Any], folder: Path) -> Run:
    """Timed until the player quits and writes its report, since trainers take their time to notice that."""
    started = time.time()
    run = train_on_player(trainer, game, folder)
    return replace(run, seconds=(folder / "report.json").stat().st_mtime - started)


def _largest_size(pid: int) -> int:
    with suppress(psutil.Error, OSError):
        family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
        return max(_peak_size(each) for each in family if "--mlagents-port" not in each.cmdline())
    return 0


def _peak_size(process: psutil.Process) -> int:
    """Linux keeps the peak. Elsewhere it is the size now."""
    if sys.platform != "linux":
        return process.memory_info().rss
    lines = Path(f"/proc/{process.pid}/status").read_text(encoding="utf-8").splitlines()
    return next((1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM")), 0)


def free_port() -> int:
    """One below the ports that the system hands out, which another run's connection could take meanwhile."""
    while True:
        port = random.SystemRandom().randrange(10_000, 30_000)
        with socket.socket() as trial, suppress(OSError):
            trial.bind(("", port))
            return port
