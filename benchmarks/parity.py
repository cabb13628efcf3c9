"""Whether the same YAML learns as much with Drillyard as with mlagents-learn, by the game's own score.

A score is the mean of the last fifth of the episodes, when the game has made the case's number of decisions. It does
not depend on the machine's speed, so each trainer is run by itself, and the result file keeps the other's scores.
"""

import argparse
import json
import math
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean, variance

from common import add_arguments, commit, machine
from timing import DRILLYARD, SCORED_SHARE, free_port, write_config

OURS, THEIRS = "Drillyard", "mlagents-learn"


@dataclass(frozen=True)
class Case:
    config: str
    game: str  # The option that names its executable.
    scene: str
    steps: int


CASES = {
    "roller_ppo": Case("short_ppo", "client", "roller", 20_000),
    "roller_sac": Case("short_sac", "client", "roller", 8000),
    "squad_poca": Case("short_poca", "client", "squad", 6000),
    "quiz_ppo": Case("short_ppo", "player", "quiz", 10_000),
    "recall_lstm": Case("short_lstm", "player", "recall", 12_000),
    "ball_ppo": Case("ball_ppo", "player", "ball", 102_000),
    "walker_ppo": Case("walker_ppo", "player", "walker", 130_000),
}
LONG_RUN, SEEDS_OF_A_LONG_RUN = 100_000, 5


def score(trainer: list, case: Case, options: argparse.Namespace, seed: int) -> float:
    steps = options.steps or case.steps
    with tempfile.TemporaryDirectory() as name:
        folder, executable = Path(name), getattr(options, case.game).absolute()
        flags = ["--seed", seed, "--max-lifetime-restarts", 0, "--base-port", free_port(), "--env", executable]
        game = ["--env-args", "--scene", case.scene, "--stop-after", steps, "--report", folder / "report.json"]
        command = [*trainer, write_config(case.config, steps, folder), *options.flags, *flags, *game]
        done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
        if not (folder / "report.json").exists():
            raise SystemExit(f"{command[0]} failed:\n{done.stderr[-3000:]}")
        played = json.loads((folder / "report.json").read_bytes())
    scores = played["scores"] if "scores" in played else [each for *_, each in played["curve"]]
    return fmean(scores[-math.ceil(SCORED_SHARE * len(scores)) :])


def figures(scores: dict[str, list[float]]) -> dict[str, float]:
    means = {trainer: fmean(own) for trainer, own in sorted(scores.items())}
    if len(scores) < 2 or min(map(len, scores.values())) < 2:
        return means
    error = math.sqrt(sum(variance(own) / len(own) for own in scores.values()))
    return means | {"Standard error": error, "Lead in standard errors": (means[OURS] - means[THEIRS]) / error}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--client", type=Path, help="a player built from Unity's own libraries")
    parser.add_argument("--player", type=Path, help="a stand-in for Unity that has the other scenes")
    parser.add_argument("--other", type=Path, help="run this mlagents-learn, and not Drillyard")
    parser.add_argument("--jobs", type=int, default=1, help="seeds at a time")
    parser.add_argument("--flags", type=str.split, default=[], help="more for the trainer, to try a change")
    add_arguments(parser, CASES, seeds=20)
    options = parser.parse_args()
    trainer, command = (THEIRS, [options.other.absolute()]) if options.other else (OURS, DRILLYARD)
    for name in options.cases:
        count = min(options.seeds, SEEDS_OF_A_LONG_RUN) if CASES[name].steps > LONG_RUN else options.seeds
        seeds = list(range(options.first_seed, options.first_seed + count))
        origin = {"commit": commit(), "machine": machine(), "seeds": [f"{seeds[0]} to {seeds[-1]}"]}
        with ThreadPoolExecutor(options.jobs) as threads:
            own = list(threads.map(partial(score, command, CASES[name], options), seeds))
        path = options.out / "parity.json"
        entries = json.loads(path.read_bytes()) if path.exists() else {}
        scores = entries.get(name, {}).get("scores", {}) | {trainer: own}
        row = {"Steps": options.steps or CASES[name].steps} | figures(scores)
        origin |= entries.get(name, {}) if options.other else {}  # The commit that counts is Drillyard's.
        entries[name] = origin | {"steps": options.steps, "scores": scores, "runs": [row]}
        print(name, row, flush=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(entries, indent=2) + "\n", encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
