"""Times Drillyard against another trainer: whole processes, default flags, an empty cache. Needs an idle machine."""

import argparse
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import psutil
import yaml
from common import HERE, Figures, add_arguments, behaviors, load_config, record, write_player

TRAIN = ["-m", "drillyard", "train"]
DEFAULT_MAX_STEPS = 500_000
SCORED_SHARE = 0.2  # A player's score is the mean of the episodes that end in this last share of its steps.


@dataclass(frozen=True)
class Case:
    config: str
    player_args: tuple[str, ...] = ()  # Empty where the config names a Gymnasium environment.


@dataclass(frozen=True)
class Run:
    seconds: float
    megabytes: float
    steps: int = 0
    score: float = 0.0


UNITY = {
    "ppo_ball": Case("ball_ppo", ("--scene", "balance")),
    "ppo_walker": Case("walker_ppo", ("--scene", "mimic")),
    "sac_ball": Case("ball_sac", ("--scene", "balance")),
    "poca_squad": Case("sacrifice_poca", ("--scene", "sacrifice")),
    "poca_16": Case("sacrifice_poca", ("--scene", "sacrifice", "--options", "{groups: 2, fewest: 16, most: 16}")),
}
GYMNASIUM = {
    "ppo_cartpole": Case("cartpole_zoo"),
    "sac_pendulum": Case("pendulum_zoo"),
    "dqn_acrobot": Case("acrobot_zoo"),
}
SLOW = {"slow_ball": Case("ball_ppo", ("--scene", "balance", "--step-ms", "10", "--until", "45", "--window", "12"))}
# By table: its cases, the other trainer's column, and the executable that --other names.
TABLES = {
    "mlagents": (UNITY, "mlagents-learn", "mlagents-learn, in an environment of its own"),
    "no_config": (SLOW, "mlagents-learn", "mlagents-learn, which gets a tuned config while Drillyard gets none"),
    "sb3": (GYMNASIUM, "SB3", "a Python that has stable-baselines3"),
    "checkout": (UNITY | GYMNASIUM, "Other checkout", "the Python of another checkout of Drillyard"),
}


def time_process(command: list[Any], folder: Path) -> Run:
    """From start to exit. Memory is the peak of the trainer's largest process, as a sum counts shared pages twice."""
    environment = os.environ | {"DRILLYARD_CACHE": str(folder / "cache")}
    peak = 0
    with (folder / "stdout").open("wb") as stdout, (folder / "stderr").open("wb") as stderr:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), cwd=folder, env=environment, stdout=stdout, stderr=stderr)
        while process.poll() is None:
            peak = max(peak, largest_resident_size(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.5)
        seconds = time.perf_counter() - started
    if process.returncode:
        sys.exit(f"{command[0]} failed:\n{(folder / 'stderr').read_text(encoding='utf-8', errors='replace')[-3000:]}")
    return Run(seconds, peak / 1e6)


def largest_resident_size(pid: int) -> int:
    with suppress(psutil.Error):
        family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
        return max(each.memory_info().rss for each in family if "--mlagents-port" not in each.cmdline())
    return 0


def free_port() -> int:
    with socket.socket() as trial:
        trial.bind(("127.0.0.1", 0))
        return trial.getsockname()[1]


def train_on_player(trainer: list[Any], case: Case, folder: Path) -> Run:
    """Steps and scores are the player's own count."""
    report = folder / "report.json"
    command = [*trainer, "--env", write_player(folder), "--base-port", free_port()]
    if "--until" in case.player_args:
        command += ["--max-lifetime-restarts", 0]  # Or mlagents-learn would restart the player after it has quit.
    run = time_process([*command, "--env-args", *case.player_args, "--report", report], folder)
    played = json.loads(report.read_bytes())
    scores = [score for step, _, score in played["episodes"] if step >= (1 - SCORED_SHARE) * played["steps"]]
    return replace(run, steps=played["steps"], score=fmean(scores or [float("nan")]))


def train_on_gymnasium(trainer: list[Any], case: Case, folder: Path) -> Run:
    """The score is the mean of the last 100 training episodes."""
    run = time_process([*trainer, "--json"], folder)
    printed = json.loads((folder / "stdout").read_bytes())
    (steps,) = printed["steps"].values()
    (score,) = printed["mean_rewards"].values()
    return replace(run, steps=steps, score=score)


def compare(case: Case, options: argparse.Namespace, seed: int, folder: Path) -> Figures:
    until_score = options.table == "no_config"
    steps = options.steps or (DEFAULT_MAX_STEPS if until_score else None)
    config = load_config(case.config, steps)
    path = folder / "config.yaml"
    path.write_text(yaml.safe_dump(config), encoding="utf-8")
    ours = [sys.executable, *TRAIN, path]
    theirs = [options.other.absolute(), path]
    if until_score:
        ours = [sys.executable, *TRAIN, "--set", f"default_settings.max_steps={steps}"]
    elif options.table == "checkout":
        theirs = [options.other.absolute(), *TRAIN, path]
    elif options.table == "sb3":
        theirs = [options.other.absolute(), HERE / "train_sb3.py", case.config, behaviors(config)[0]["max_steps"]]

    other = TABLES[options.table][1]
    trainers = {other: theirs, "Drillyard": ours}
    train = train_on_player if case.player_args else train_on_gymnasium
    runs = {}
    for name in sorted(trainers, reverse=seed % 2 == 0):  # Each goes first in turn, in case the machine's speed drifts.
        (folder / name).mkdir()
        runs[name] = train([*trainers[name], "--seed", seed], case, folder / name)

    figures: Figures = {}
    for name in trainers:
        run = runs[name]
        figures[f"{name}, steps"] = run.steps
        figures[f"{name}, seconds"] = run.seconds
        figures[f"{name}, MB"] = run.megabytes
        figures[f"{name}, score"] = run.score
    speedup = runs[other].seconds / runs["Drillyard"].seconds
    if not until_score:
        speedup *= runs["Drillyard"].steps / runs[other].steps  # Trainers overshoot max_steps by different amounts.
    return {"Times as fast": speedup, **figures}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    tables = parser.add_subparsers(dest="table", required=True)
    for table, (cases, _, executable) in TABLES.items():
        own = tables.add_parser(table, help=f"against {executable}")
        own.add_argument("--other", required=True, type=Path, help=executable)
        add_arguments(own, cases, seeds=1)
    options = parser.parse_args()
    for name in options.cases:
        case = TABLES[options.table][0][name]
        record(options.table, name, vars(case), partial(compare, case, options), options)


if __name__ == "__main__":
    main()
