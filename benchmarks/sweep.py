"""Whether a sweep that is killed and restarted repeats no finished run, and finds the good learning rate.

    python benchmarks/sweep.py [--parallel N] [--ray]

Exits with 1 if a finished run was touched again, a process outlived the kill, or another rate won.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

RATE = "behaviors.CartPole.hyperparameters.learning_rate"
RATES, GOOD_RATE = [1e-7, 1.0, 1e-5, 1e-6, 1e-3, 10.0], 1e-3
KILLS_AFTER_RUNS = (4, 10)
SECONDS_INTO_THE_NEXT_RUN = 8


def finished_runs(folder: Path) -> list[Path]:
    records = {path.parent: json.loads(path.read_bytes()) for path in folder.glob("trial-*/trial.json")}
    seeds = ((trial, *each) for trial, record in records.items() for each in record["seeds"].items())
    return [trial / f"seed-{seed}" for trial, seed, run in seeds if run["is_finished"]]


def file_times(runs: list[Path]) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for run in runs for path in run.rglob("*")}


def kill_midway(command: list[str], folder: Path, runs: int) -> int:
    """Returns how many of its processes were still there 10 s later."""
    with subprocess.Popen(command) as sweep:
        while len(finished_runs(folder)) < runs and sweep.poll() is None:
            time.sleep(0.5)
        time.sleep(SECONDS_INTO_THE_NEXT_RUN)
        family = psutil.Process(sweep.pid).children(recursive=True)
        sweep.kill()
    return sum(process.status() != psutil.STATUS_ZOMBIE for process in psutil.wait_procs(family, 10)[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parallel", type=int, default=1)
    parser.add_argument("--ray", action="store_true", help="on a Ray of its own on this machine")
    options = parser.parse_args()
    settings = {
        "config": "cartpole",
        "search": {RATE: {"choice": RATES}},
        "seeds": 3,
        "pruning": {"at_steps": [40_000]},
        "parallel": options.parallel,
        **({"ray": {}} if options.ray else {}),
    }
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "rates.yaml")).write_text(json.dumps(settings), encoding="utf-8")
        folder, started = Path(scratch, "results"), time.perf_counter()
        command = [sys.executable, "-m", "drillyard", "sweep", str(file), "--out", str(folder)]
        orphans, kept = 0, {}
        for runs in KILLS_AFTER_RUNS:
            orphans += kill_midway(command, folder, runs)
            kept = {run: file_times([run]) for run in finished_runs(folder)} | kept
        subprocess.run(command, check=True)
        repeated = sum(file_times([run]) != times for run, times in kept.items())
        winner = json.loads((folder / "ranking.json").read_bytes())["trials"][0]["values"][RATE]
    print(f"{len(kept)} runs finished before a kill, {repeated} repeated; {orphans} orphans; best rate {winner:g}")
    print(f"{time.perf_counter() - started:.0f} s in all")
    sys.exit(bool(repeated or orphans or winner != GOOD_RATE))


if __name__ == "__main__":
    main()
