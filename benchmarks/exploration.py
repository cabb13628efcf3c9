"""How many of the maze's 71 cells each way of exploring visits, against the same learner without it.

    python benchmarks/exploration.py [CASE ...] [--seeds N]

Exits with 1 if a way visits fewer than twice as many cells as its control, in the mean over seeds.
"""

import argparse
import logging
import sys
import tempfile
from statistics import fmean

import drillyard

CHOOSER, SIGNALS = "behaviors.Maze.hyperparameters.hindsight.self_chosen_goals", "behaviors.Maze.reward_signals"
RND = {"strength": 0, "learning_rate": 1e-3, "network_settings": {"hidden_units": 64}}
CASES = {
    "density": ("maze_goals", {}),
    "novelty": ("maze_goals", {CHOOSER: {"by": "novelty"}, f"{SIGNALS}.rnd": RND}),
    "given_goal": ("maze_goals", {CHOOSER: False}),
    "explorer": ("maze_explorer", {}),
    "no_rnd": ("maze_explorer", {SIGNALS: {"extrinsic": {"gamma": 0.95}}}),
}
CONTROLS = {"density": "given_goal", "novelty": "given_goal", "explorer": "no_rnd"}


class Cells(drillyard.StatsWriter):
    def write_stats(self, category, values, step):
        self.visited = values["Maze/Cells Visited"].aggregated_value


def cells_visited(case: str, seed: int) -> float:
    (config, overrides), cells = CASES[case], Cells()
    with tempfile.TemporaryDirectory() as folder:
        options = {"results_dir": folder, "seed": seed, "torch_threads": 1}
        if drillyard.train(config, overrides=overrides, stats_writers=[cells], **options).interrupted:
            sys.exit("Interrupted.")
    return cells.visited


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; by default all")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    logging.basicConfig(level=logging.ERROR)
    logging.getLogger("drillyard").setLevel(logging.ERROR)
    means = {}
    for case in options.cases or CASES:
        counts = [cells_visited(case, seed + 1) for seed in range(options.seeds)]
        means[case] = fmean(counts)
        print(f"{case:<12}mean {means[case]:5.1f}  seeds {' '.join(f'{each:.0f}' for each in counts)}", flush=True)
    pairs = [(case, control) for case, control in CONTROLS.items() if {case, control} <= means.keys()]
    sys.exit("\n".join(f"{case} missed 2x" for case, control in pairs if means[case] < 2 * means[control]) or None)


if __name__ == "__main__":
    main()
