"""Times mlagents-learn and Drillyard, one after the other, on the same YAML and player.

    python benchmarks/versus_mlagents.py --mlagents-learn PATH [CASE ...]

Drillyard runs eagerly, then compiling its update (cold), then with that in its cache (warm). The last is compared.
Exits with 1 if a trainer did not learn or a target was missed. Run it on an idle machine.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import psutil
import yaml

from drillyard.envs.scenes.player import write_launcher

CONFIGS = Path(__file__).parent / "configs"
MOST_MEMORY_RATIO = 1.5
SCORED_SHARE = 0.2  # A run's score is the mean of the episodes that end in this last share of its steps.


@dataclass(frozen=True)
class Case:
    config: Path
    scene: str
    score: float  # What both trainers must reach to count as having learned.
    speedup: float  # The target.
    player_args: tuple[str, ...] = ()
    is_compiled: bool = True  # False where the update is all arithmetic, and Drillyard would not compile it.


SIXTEEN = ("--options", "{groups: 2, fewest: 16, most: 16}")
CASES = {
    "ball": Case(CONFIGS / "ball_ppo.yaml", "balance", score=8, speedup=4),  # Untrained: 1.3.
    "walker": Case(CONFIGS / "walker_ppo.yaml", "mimic", score=23.5, speedup=3, is_compiled=False),  # Untrained: 22.
    "sac": Case(CONFIGS / "ball_sac.yaml", "balance", score=8, speedup=4),
    "poca": Case(CONFIGS / "sacrifice_poca.yaml", "sacrifice", score=0.4, speedup=6),  # Untrained: 0.05.
    "poca16": Case(CONFIGS / "sacrifice_poca.yaml", "sacrifice", 0.4, 6, SIXTEEN, is_compiled=False),
}


@dataclass(frozen=True)
class Run:
    steps: int
    seconds: float
    peak_bytes: int
    first_score: float
    last_score: float

    @property
    def rate(self) -> float:
        return self.steps / self.seconds


def time_trainer(trainer: list[str], case: Case, player: Path, options: argparse.Namespace) -> Run:
    """The whole process, from its start to its exit. Steps and scores are the player's own count."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        config, report, log = folder / "config.yaml", folder / "report.json", folder / "output.log"
        settings = yaml.safe_load(case.config.read_bytes())
        for behavior in settings["behaviors"].values() if options.steps else ():
            behavior["max_steps"] = options.steps
        config.write_text(yaml.safe_dump(settings), encoding="utf-8")
        command = [*trainer, config, "--env", player, "--seed", options.seed, "--base-port", free_port()]
        command += ["--torch-device", "cpu", "--env-args", "--scene", case.scene, "--report", report, *case.player_args]
        with log.open("wb") as output:
            started = time.perf_counter()
            process = psutil.Popen(list(map(str, command)), cwd=folder, stdout=output, stderr=subprocess.STDOUT)
            peak_bytes = wait_and_weigh(process)
            seconds = time.perf_counter() - started
        if process.returncode or not report.exists():
            sys.exit(f"{trainer[0]} failed:\n{log.read_text(encoding='utf-8', errors='replace')[-3000:]}")
        played = json.loads(report.read_bytes())
    steps, episodes = played["steps"], played.get("episodes") or played.get("curve", [])
    first = [score for step, _, score in episodes if step <= SCORED_SHARE * steps]
    last = [score for step, _, score in episodes if step >= (1 - SCORED_SHARE) * steps]
    return Run(steps, seconds, peak_bytes, *(fmean(scores or [float("nan")]) for scores in (first, last)))


def wait_and_weigh(trainer: psutil.Popen) -> int:
    """The peak resident memory of the trainer's largest process.

    mlagents-learn also has a process for each player. Adding those would count the pages that they share twice.
    """
    peak = 0
    while trainer.poll() is None:
        with suppress(psutil.Error):
            family = [trainer, *trainer.children(recursive=True)]
            peak = max([peak, *(each.memory_info().rss for each in family if "--mlagents-port" not in each.cmdline())])
        time.sleep(0.1)
    return peak


def free_port() -> int:
    with socket.socket() as trial:
        trial.bind(("127.0.0.1", 0))
        return trial.getsockname()[1]


def compare(name: str, case: Case, player: Path, options: argparse.Namespace) -> list[str]:
    """Prints the case's rows, and returns what fell short."""
    drillyard = [sys.executable, "-m", "drillyard", "train", "--torch-compile"]
    trainers = {"mlagents-learn": [options.mlagents_learn], "eager": [*drillyard, "never"]}
    if case.is_compiled:
        trainers |= {kind: [*drillyard, "always"] for kind in (["warm"] if options.warm else ["cold", "warm"])}
    runs = {}
    for trainer, command in trainers.items():
        runs[trainer] = run = time_trainer(command, case, player, options)
        print(
            f"{name:<10}{trainer:<16}{run.steps:>9,}{run.seconds:>9.1f}{run.rate:>9,.0f}{run.peak_bytes / 1e6:>9.0f}"
            f"  {run.first_score:.2f} -> {run.last_score:.2f}",
            flush=True,
        )
    theirs, *_, ours = runs.values()
    speedup, memory = ours.rate / theirs.rate, ours.peak_bytes / theirs.peak_bytes
    print(f"{name:<10}{'ratio':<34}{speedup:>8.2f}x{memory:>8.2f}x", flush=True)
    checks = {f"{trainer} did not reach {case.score}": run.last_score >= case.score for trainer, run in runs.items()}
    checks[f"less than {case.speedup} times as fast"] = speedup >= case.speedup
    checks[f"more than {MOST_MEMORY_RATIO} times the memory"] = memory <= MOST_MEMORY_RATIO
    return [f"{name}: {problem}" for problem, passed in checks.items() if not passed]


def parse_arguments() -> argparse.Namespace:
    def absolute(text: str) -> Path:
        return Path(text).absolute()

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; by default all")
    parser.add_argument("--mlagents-learn", required=True, type=absolute, help="its executable, in its own environment")
    parser.add_argument("--warm", action="store_true", help="use the compile cache as it is, with no cold run")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--steps", type=int, help="in place of the YAML's max_steps")
    parser.add_argument("--player", type=absolute, help="another player that takes --scene and --report")
    parser.add_argument("--scene", help="in place of the case's")
    parser.add_argument("--config", type=absolute, help="in place of the case's")
    parser.add_argument("--score", type=float, help="in place of the case's")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"unknown case {', '.join(sorted(unknown))}")
    return options


def main() -> None:
    options = parse_arguments()
    changes = {key: value for key in ("scene", "config", "score") if (value := getattr(options, key)) is not None}
    print(f"{'case':<10}{'trainer':<16}{'steps':>9}{'seconds':>9}{'steps/s':>9}{'peak MB':>9}  score")
    problems = []
    with tempfile.TemporaryDirectory() as build:
        if not options.warm:
            os.environ["DRILLYARD_CACHE"] = str(Path(build, "cache"))
        player = options.player or write_launcher(Path(build))
        for name in options.cases or CASES:
            problems += compare(name, replace(CASES[name], **changes), player, options)
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
