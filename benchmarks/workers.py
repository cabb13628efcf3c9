"""What Ray's workers, Hogwild and a shared body gain, and what one learner can take.

    python benchmarks/workers.py [PART ...]

Needs the `ray` extra. Exits with 1 if a target was missed. `rollouts`, `hogwild` and `costs` need an idle machine.
"""

import argparse
import json
import logging
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

import psutil

import drillyard
from drillyard.envs.scenes.player import write_launcher
from drillyard.system.cluster import staying_local

CONFIGS = Path(__file__).parent / "configs"
SEEDS = (1, 2, 3)


class Clock(drillyard.StatsWriter):
    def __init__(self) -> None:
        self.marks: list[tuple[int, float, float]] = []  # The step, the time, and this process's processor time.

    def write_stats(self, category: str, values: Mapping[str, Any], step: int) -> None:
        self.marks.append((step, time.perf_counter(), time.process_time()))

    def per_step(self) -> tuple[float, float]:
        """Seconds and processor seconds, from the second summary on, by when every worker has started."""
        _, first, *_, last = self.marks
        return (last[1] - first[1]) / (last[0] - first[0]), (last[2] - first[2]) / (last[0] - first[0])


def train(folder: Path, config: Any, overrides: Mapping[str, Any], **flags: Any) -> tuple[drillyard.TrainResult, Clock]:
    options = {"results_dir": folder, "force": True, "seed": 1, "stats_writers": [clock := Clock()], **flags}
    result = drillyard.train(config, overrides=overrides, **options)
    if result.interrupted:
        sys.exit("Interrupted.")
    return result, clock


def rollouts(folder: Path) -> bool:
    """Each worker has one player of 12 agents, which idles 20 ms a step. It stops at 45 of 50."""
    flags = {"env": write_launcher(folder / "build"), "env_args": ["--scene", "balance", "--step-ms", "20"]}
    rates, steps = {}, {}
    for workers in (1, 4):
        runs = [
            train(folder, CONFIGS / "balance_workers.yaml", {"ray.workers": workers}, seed=s, **flags) for s in SEEDS
        ]
        each = [result.steps["Balance"] for result, _ in runs]
        rates[workers], steps[workers] = fmean(1 / clock.per_step()[0] for _, clock in runs), fmean(each)
        print(f"{workers} workers: {rates[workers]:,.0f} steps/s, and {each} steps to the score", flush=True)
    print(f"{rates[4] / rates[1]:.2f} times the throughput, and {steps[4] / steps[1]:.2f} times the steps")
    return rates[4] >= 3.2 * rates[1] and steps[4] <= 1.5 * steps[1]


def cluster(folder: Path) -> bool:
    """Two nodes of two workers. Kills a worker, then the second node, then the learner, and resumes."""
    from ray.cluster_utils import Cluster

    def step() -> int:
        lines = "".join(path.read_text(encoding="utf-8") for path in folder.glob("*/*/statistics.jsonl")).splitlines()
        return json.loads(lines[-2])["step"] if len(lines) > 1 else 0

    def workers() -> list[psutil.Process]:
        return [each for each in psutil.Process().children(recursive=True) if "Outpost" in " ".join(each.cmdline())]

    def survives(event: str, count: int) -> bool:
        before, deadline = step(), time.monotonic() + 180
        while learner.poll() is None and time.monotonic() < deadline:
            time.sleep(1)
            if step() >= before + 10_000 and len(workers()) == count:
                print(f"{event}: {count} workers went on from step {before:,} to {step():,}", flush=True)
                return True
        return False

    with staying_local():
        nodes = Cluster(initialize_head=True, head_node_args={"num_cpus": 2, "include_dashboard": False})
        second = nodes.add_node(num_cpus=2)
        command = [sys.executable, "-m", "drillyard", "train", str(CONFIGS / "balance_workers.yaml"), "--json"]
        command += ["--env", "builtin:balance", "--results-dir", str(folder), "--set", "ray.workers=4"]
        command += ["--set", f"ray.address={nodes.address}", "--set", "behaviors.Balance.early_stopping={}"]
        learner = subprocess.Popen([*command, "--set", "behaviors.Balance.max_steps=1e7"], stderr=subprocess.DEVNULL)
        try:
            outcomes = [survives("start", 4)]
            workers()[0].kill()
            outcomes.append(survives("a worker killed", 4))
            nodes.remove_node(second, allow_graceful=False)
            outcomes.append(survives("the second node killed", 2))
            learner.kill()
            more = ["--resume", "--set", f"behaviors.Balance.max_steps={(last := step()) + 30_000}"]
            resumed = subprocess.run([*command, *more], capture_output=True, timeout=600, check=True)
        finally:
            learner.kill()
            nodes.shutdown()
    result = json.loads(resumed.stdout)
    print(f"the learner killed at step {last:,}: resumed to {result['steps']}, scoring {result['mean_rewards']}")
    return all(outcomes) and b"resuming from" in resumed.stderr and result["mean_rewards"]["Balance"] > 45


def hogwild(folder: Path) -> bool:
    """The shipped `cartpole`, with 8 copies in all. Times are of the whole call."""
    scores = []
    for name, overrides in {
        "one learner": {},
        "shared": {"hogwild": {"learners": 2, "mode": "shared"}, "env_settings.num_envs": 4},
        "synced": {"hogwild": {"learners": 2, "mode": "synced"}, "env_settings.num_envs": 4},
    }.items():
        seconds = []
        for seed in SEEDS:
            started = time.perf_counter()
            result, _ = train(folder, "cartpole", overrides, seed=seed, torch_compile="never")
            seconds.append(time.perf_counter() - started)
            scores.append(drillyard.evaluate(result.run_folder, episodes=20, deterministic=True).mean)
        print(f"{name:<12}{fmean(seconds):6.1f} s  scores {scores[-len(SEEDS) :]}", flush=True)
    return min(scores) >= 475


def tasks(folder: Path) -> bool:
    has_solved = True
    for seed in SEEDS:
        result, _ = train(folder, "two_tasks", {}, seed=seed)
        scores = {name: drillyard.evaluate(path, deterministic=True).mean for name, path in result.models.items()}
        print(f"seed {seed}: {scores}", flush=True)
        has_solved &= scores["CartPole"] >= 475 and scores["Acrobot"] >= -100
    return has_solved


def costs(folder: Path) -> bool:
    """The learner's processor time for each agent step that a worker brings, with eager updates on one thread."""
    for config, scene, behavior, steps, summary in (
        ("ball_ppo", "balance", "Balance", 120_000, 12_000),
        ("walker_ppo", "mimic", "Mimic", 125_000, 20_480),
        ("ball_sac", "balance", "Balance", 40_000, 4000),
        ("sacrifice_poca", "sacrifice", "Sacrifice", 41_000, 4096),
    ):
        overrides = {f"behaviors.{behavior}.{key}": n for key, n in (("max_steps", steps), ("summary_freq", summary))}
        flags = {"env": f"builtin:{scene}", "torch_compile": "never", "torch_threads": 1}
        _, clock = train(folder, CONFIGS / f"{config}.yaml", overrides | {"ray.workers": 1}, **flags)
        cost = clock.per_step()[1]
        print(f"{config:<16}{cost * 1e6:6.0f} us a step, {1 / cost:8,.0f} steps/s, {1 / cost / 600:5.1f} players")
    return True


PARTS: dict[str, Callable[[Path], bool]] = {each.__name__: each for each in (rollouts, cluster, hogwild, tasks, costs)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
    logging.basicConfig(level=logging.ERROR)
    logging.getLogger("drillyard").setLevel(logging.ERROR)
    missed = []
    for name in parser.parse_args().parts or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            missed += [] if PARTS[name](Path(folder)) else [f"{name} missed its target"]
    sys.exit("\n".join(missed) or None)


if __name__ == "__main__":
    main()
