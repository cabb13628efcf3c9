"""What `trainer_type: auto` needs to reach a score with no config, and whether it stays there.

    python benchmarks/auto.py [ENV ...] [--seeds N] [--stability]

LunarLander needs Box2D. Exits with 1 if a score is not reached, or a long run ends more than 5% below its best.
"""

import argparse
import logging
import sys
import tempfile
from collections.abc import Mapping
from typing import Any

import drillyard

# The score, as the mean of 20 training episodes, and the most steps allowed.
GOALS = {
    "CartPole-v1": (475, 100_000),
    "Acrobot-v1": (-100, 150_000),
    "Pendulum-v1": (-200, 200_000),
    "LunarLander-v3": (200, 499_000),
}


class Curve(drillyard.StatsWriter):
    def __init__(self) -> None:
        self.rewards: list[float] = []

    def write_stats(self, category: str, values: Mapping[str, Any], step: int) -> None:
        self.rewards += [values[tag].mean for tag in values if tag == "Environment/Cumulative Reward"]


def train(env: str, seed: int, writer: Curve, **settings: Any) -> int:
    with tempfile.TemporaryDirectory() as folder:
        config = {"default_settings": {"trainer_type": "auto", **settings}}
        result = drillyard.train(config, env=f"gym:{env}", seed=seed, results_dir=folder, stats_writers=[writer])
    if result.interrupted:
        sys.exit("Interrupted.")
    return max(result.steps.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("envs", nargs="*", metavar="ENV", help=f"of {', '.join(GOALS)}; by default all")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--stability", action="store_true", help="also train ten times as long as was needed")
    options = parser.parse_args()
    logging.getLogger("drillyard").setLevel(logging.ERROR)
    has_missed = False
    for env in options.envs or GOALS:
        score, most_steps = GOALS[env]
        for seed in range(1, options.seeds + 1):
            # max_steps keeps its default, since the schedules follow it. These keys only watch and stop the run.
            stopping = {"target_score": score, "patience": most_steps}
            steps = train(env, seed, Curve(), early_stopping=stopping, score_window=20, summary_freq=2500)
            print(f"{env:<16}seed {seed}: {steps:,} steps" + " and NOT reached" * (steps > most_steps), flush=True)
            has_missed |= steps > most_steps
            if options.stability:
                train(env, seed, curve := Curve(), max_steps=10 * steps, summary_freq=steps // 2)
                best, last = max(curve.rewards), curve.rewards[-1]
                print(f"{'':<16}over {10 * steps:,} steps: best {best:.1f}, last {last:.1f}", flush=True)
                has_missed |= last < best - 0.05 * abs(best)
    sys.exit(has_missed)


if __name__ == "__main__":
    main()
