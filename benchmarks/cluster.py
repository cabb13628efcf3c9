"""Trains on two Ray nodes of this machine. Kills a worker, then the second node, then the learner, and resumes."""

import argparse
import json
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
from common import HERE, Figures, add_arguments, record
from ray.cluster_utils import Cluster

from drillyard.system.remote import staying_local

CONFIG = HERE / "configs" / "balance_workers.yaml"
PATIENCE_SECONDS = 180


def last_step(folder: Path) -> int:
    lines = "".join(path.read_text(encoding="utf-8") for path in folder.glob("*/*/statistics.jsonl")).splitlines()
    return json.loads(lines[-2])["step"] if len(lines) > 1 else 0  # The last line may be half written.


def workers() -> list[psutil.Process]:
    """Ray names an actor's process `ray::CLASS`, its spare ones `ray::IDLE`, and its own helpers `ray::...Agent`."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            title = " ".join(process.cmdline())
            if title.startswith("ray::") and "IDLE" not in title and "Agent" not in title:
                found.append(process)
    return found


def seconds_to_go_on(folder: Path, steps: int, count: int) -> float:
    """Until the run has taken `steps` more, and has `count` workers."""
    started, goal = time.monotonic(), last_step(folder) + steps
    while last_step(folder) < goal or len(workers()) != count:
        if time.monotonic() - started > PATIENCE_SECONDS:
            sys.exit(f"The run has {len(workers())} of {count} workers, at step {last_step(folder)} of {goal}.")
        time.sleep(1)
    return time.monotonic() - started


def lose_processes(steps: int, seed: int, folder: Path) -> Figures:
    figures: Figures = {}
    with staying_local():
        nodes = Cluster(initialize_head=True, head_node_args={"num_cpus": 2, "include_dashboard": False})
        second = nodes.add_node(num_cpus=2)
        command = [sys.executable, "-m", "drillyard", "train", str(CONFIG), "--json", "--seed", str(seed)]
        command += ["--env", "builtin:balance", "--results-dir", str(folder), "--set", "ray.workers=4"]
        command += ["--torch-compile", "never"]  # So long a run would first compile its update.
        command += ["--set", f"ray.address={nodes.address}", "--set", "behaviors.Balance.early_stopping={}"]
        learner = subprocess.Popen([*command, "--set", "behaviors.Balance.max_steps=1e7"])
        try:
            figures["Seconds, from the start"] = seconds_to_go_on(folder, steps, 4)
            workers()[0].kill()
            figures["After losing a worker"] = seconds_to_go_on(folder, steps, 4)
            nodes.remove_node(second, allow_graceful=False)
            figures["After losing a node"] = seconds_to_go_on(folder, steps, 2)
            learner.kill()
            learner.wait()
            more = ["--resume", "--set", f"behaviors.Balance.max_steps={last_step(folder) + 3 * steps}"]
            resumed = subprocess.run([*command, *more], capture_output=True, check=True)
        finally:
            learner.kill()
            nodes.shutdown()
    return figures | {"Return after resuming": json.loads(resumed.stdout)["mean_rewards"]["Balance"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser, ["two_nodes"], seeds=1)
    options = parser.parse_args()
    steps = options.steps or 10_000
    record("cluster", "two_nodes", {"config": CONFIG.stem, "steps": steps}, partial(lose_processes, steps), options)


if __name__ == "__main__":
    main()
