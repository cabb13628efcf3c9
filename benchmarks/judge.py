"""How often the verdict, the stop and the choice of the model are wrong, on simulated runs whose truth is known.

python -m benchmarks.judge [--runs 200] [--first-seed 1000] [FAMILY ...]
"""

import argparse
import json
import logging
from collections import Counter
from pathlib import Path

from benchmarks.common import commit, machine
from tests.metrics.simulation import FAMILIES, simulate

RESULTS = Path(__file__).parent / "results" / "judge.json"
MISTAKES = {
    "false_learned": "False learned",
    "stopped_early": "Stopped while gaining",
    "worse_model": "Worse model",
    "stopped_late": "Late stop",
    "missed_gain": "Gain not seen",
    "missed_fall": "Fall not seen",
}


def measure(family, seeds):
    """By kind of mistake: how many runs made it, and how many could have."""
    made, possible = Counter(), Counter()
    for outcome in (simulate(family, seed) for seed in seeds):
        made.update(kind for kind, is_made in outcome.items() if is_made)
        possible.update(outcome.keys())
    return {name: f"{made[kind]} of {possible[kind]}" for kind, name in MISTAKES.items() if kind in possible}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--save", action="store_true", help=f"write {RESULTS.name}")
    arguments = parser.parse_args()
    logging.disable()
    seeds, results = range(arguments.first_seed, arguments.first_seed + arguments.runs), {}
    origin = {"commit": commit(), "machine": machine(), "seeds": [f"{seeds[0]} to {seeds[-1]}"], "steps": None}
    for family in arguments.families:
        print(family, figures := measure(family, seeds), flush=True)
        results[family] = origin | {"runs": [dict.fromkeys(MISTAKES.values(), "") | figures]}
    if arguments.save:
        RESULTS.write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8", newline="\n")
