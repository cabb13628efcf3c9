"""Trains on several seeds, and scores the exported models.

    python benchmarks/learning.py [CASE ...] [--results-dir FOLDER]

A run that the folder already holds is only scored. Exits with 1 if a case misses its target.
"""

import argparse
import logging
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import drillyard


@dataclass(frozen=True)
class Case:
    config: str
    seeds: int
    target: float | None = None  # What a seed must score. None for a control, which has no target.
    needed: int | None = None  # How many seeds must reach it. None: all.
    overrides: dict[str, Any] = field(default_factory=dict)
    playing: dict[str, Any] = field(default_factory=dict)
    by_success: bool = False  # Score the share of successful episodes, and not the return.


def corridor(signal: str | None, **own: Any) -> Case:
    """The shipped config with another bonus, or with none."""
    bonus = {"gamma": 0.9, "strength": 0.05, "learning_rate": 1e-3, "reward_normalization": "return"}
    signals = {"extrinsic": {"gamma": 0.95}}
    signals |= {signal: bonus | {"network_settings": {"hidden_units": 32}} | own} if signal else {}
    overrides = {"behaviors.Corridor.reward_signals": signals}
    return Case("corridor_ngu", 5, 0.9 if signal else None, 4, overrides)


CONFIGS = Path(__file__).parent / "configs"
SACRIFICE, ITS_SCENE = str(CONFIGS / "sacrifice_poca.yaml"), {"env_settings.env_path": "builtin:sacrifice"}
BITS = str(CONFIGS / "bits_hindsight.yaml")
IMITATION = -1200 + 0.9 * (1200 - 152)  # Nine tenths of the way from a random policy to the recorded one.
CASES = {
    "pendulum": Case("pendulum_sac", 3, -170),
    "hopper": Case("hopper_sac", 1, overrides={"behaviors.Hopper.max_steps": 30_000}, playing={"episodes": 20}),
    "sacrifice_poca": Case(SACRIFICE, 5, 0.95, overrides=ITS_SCENE),
    "sacrifice_ppo": Case(SACRIFICE, 5, overrides=ITS_SCENE | {"behaviors.Sacrifice.trainer_type": "ppo"}),
    "spread_poca": Case("simple_spread_poca", 3, -21, playing={"episodes": 300}),
    "spread_ppo": Case(
        "simple_spread_poca", 3, overrides={"behaviors.Spread.trainer_type": "ppo"}, playing={"episodes": 300}
    ),
    "tictactoe": Case("tictactoe_self_play", 1, 0.95, playing={"episodes": 1000, "opponent": "random"}),
    "gail": Case("pendulum_gail", 3, IMITATION),
    "vail": Case(
        "pendulum_gail",
        3,
        IMITATION,
        overrides={"behaviors.Pendulum.reward_signals.gail.use_vail": True, "behaviors.Pendulum.max_steps": 160_000},
    ),
    "gail_sac": Case(str(CONFIGS / "pendulum_gail_sac.yaml"), 3, IMITATION),
    "corridor_plain": corridor(None),
    "corridor_rnd": corridor("rnd"),
    "corridor_curiosity": corridor("curiosity"),
    "corridor_ngu": corridor("ngu"),
    "mountaincar_rnd": Case("mountaincar_rnd", 3, -150),
    "mountaincar_plain": Case("mountaincar_rnd", 3, overrides={"behaviors.MountainCar.reward_signals.rnd": False}),
    "cartpole_dqn": Case("cartpole_dqn", 3, 475),
    "acrobot_dqn": Case(str(CONFIGS / "acrobot_zoo.yaml"), 3, -90),
    "pendulum_td3": Case(str(CONFIGS / "pendulum_td3.yaml"), 3, -170),
    "fetch_reach": Case("fetch_reach_her", 3, 0.95, by_success=True),
    "bits_hindsight": Case(BITS, 3, 0.9, by_success=True),
    "bits_plain": Case(BITS, 3, overrides={"behaviors.Bits.hyperparameters.hindsight": False}, by_success=True),
}


def score(name: str, case: Case, seed: int, results: Path) -> float:
    """The mean return of deterministic play, or against an opponent the share of games that were not lost."""
    run = results / f"{name}-{seed}"
    if not (run / "run_logs" / "timers.json").exists():
        options = {"run_id": run.name, "results_dir": results, "seed": seed, "force": True, "torch_threads": 1}
        if drillyard.train(case.config, overrides=case.overrides, **options).interrupted:
            sys.exit(f"Interrupted. Delete {run} before running this again.")
    played = drillyard.evaluate(run, deterministic=True, **case.playing)
    if case.by_success:
        return played.success_rate
    return played.mean if played.outcomes is None else 1 - played.outcomes["losses"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; by default all")
    parser.add_argument("--results-dir", type=Path)
    parser.add_argument("--seeds", type=int, help="in place of each case's number")
    options = parser.parse_args()
    logging.basicConfig(level=logging.ERROR)
    logging.getLogger("drillyard").setLevel(logging.ERROR)
    missed = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.cases or CASES:
            case, results = CASES[name], options.results_dir or Path(scratch)
            scores = [score(name, case, seed + 1, results) for seed in range(options.seeds or case.seeds)]
            print(
                f"{name:<20}mean {fmean(scores):9.3f}  seeds {' '.join(f'{each:.3f}' for each in scores)}", flush=True
            )
            if case.target is not None and sum(each >= case.target for each in scores) < (case.needed or len(scores)):
                missed.append(f"{name} missed {case.target:g}")
    sys.exit("\n".join(missed) or None)


if __name__ == "__main__":
    main()
