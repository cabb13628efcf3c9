"""How long a slow game takes to reach a score: mlagents-learn with a tuned YAML, against Drillyard with no config.

    python benchmarks/time_to_score.py --mlagents-learn PATH

The player idles 10 ms a step, and quits at the score. Times are of whole processes. Exits with 1 below the target.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

from versus_mlagents import CONFIGS, free_port

from drillyard.envs.scenes.player import write_launcher

TARGET, WINDOW = 8, 12


def seconds_to_score(trainer: list[object], seed: int, player: Path, options: argparse.Namespace) -> float:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        command = [*trainer, "--env", player, "--seed", seed, "--base-port", free_port(), "--torch-device", "cpu"]
        command += ["--max-lifetime-restarts", 0]  # Or mlagents-learn would start the player again after it has quit.
        command += ["--env-args", "--scene", options.scene, "--report", report, "--step-ms", 10]
        started = time.perf_counter()
        subprocess.run(
            list(map(str, [*command, "--until", options.score, "--window", WINDOW])), cwd=folder, capture_output=True
        )
        seconds, played = time.perf_counter() - started, json.loads(report.read_bytes())
    if fmean(score for *_, score in (played.get("episodes") or played["curve"])[-WINDOW:]) < options.score:
        sys.exit(f"{trainer[0]} did not reach {options.score}.")
    print(f"{Path(str(trainer[0])).name:<16}seed {seed}{played['steps']:>9,} steps{seconds:>7.1f} s", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mlagents-learn", required=True, type=Path, help="its executable, in its own environment")
    parser.add_argument("--player", type=Path, help="another player that takes the same arguments")
    parser.add_argument("--scene", default="balance")
    parser.add_argument("--score", type=float, default=45)
    parser.add_argument("--config", type=Path, default=CONFIGS / "ball_ppo.yaml", help="for mlagents-learn")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    trainers = (
        [options.mlagents_learn.absolute(), options.config.absolute()],
        [sys.executable, "-m", "drillyard", "train"],
    )
    with tempfile.TemporaryDirectory() as build:
        player, seeds = (options.player or write_launcher(Path(build))).absolute(), range(1, options.seeds + 1)
        theirs, ours = (fmean(seconds_to_score(each, seed, player, options) for seed in seeds) for each in trainers)
    print(f"{theirs / ours:.1f} times sooner")
    sys.exit(theirs < TARGET * ours)


if __name__ == "__main__":
    main()
