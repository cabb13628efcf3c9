"""How Drillyard holds up over long runs, with many players, with many agents, and with players that crash.

    python benchmarks/scaling.py [PART ...]

Exits with 1 if a run did not learn or a target was missed. `players` and `agents` need an idle machine.
"""

import argparse
import logging
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import psutil

import drillyard
from drillyard.envs.scenes.benchmarks import Balance
from drillyard.envs.scenes.player import write_launcher
from drillyard.export.format import open_session
from drillyard.specs import Actions

BALL = Path(__file__).parent / "configs" / "ball_ppo.yaml"
BUFFER = 12_000  # Of that config. Rates are taken over whole buffers, so that they include their share of learning.
LEARNED_BALANCE = 20


class Sample(NamedTuple):
    step: int
    seconds: float
    resident_mb: float


class Recorder(drillyard.StatsWriter):
    def __init__(self) -> None:
        self.samples: list[Sample] = []

    def write_stats(self, category: str, values: Mapping[str, Any], step: int) -> None:
        self.samples.append(Sample(step, time.perf_counter(), psutil.Process().memory_info().rss / 1e6))


def train_ball(folder: Path, changes: Mapping[str, Any], **flags: Any) -> drillyard.TrainResult:
    overrides = {f"behaviors.Balance.{key}": value for key, value in changes.items()}
    return drillyard.train(BALL, overrides=overrides, results_dir=folder, force=True, **({"seed": 1} | flags))


def steady_rate(folder: Path, buffers: int, players: int, *player_args: str) -> float:
    """Agent steps a second over the protocol, once half a buffer has let every player start."""
    recorder = Recorder()
    train_ball(
        folder,
        {"max_steps": buffers * BUFFER + BUFFER // 2, "summary_freq": BUFFER // 2},
        env=write_launcher(folder / "build"),
        env_args=["--scene", "balance", *player_args],
        num_envs=players,
        stats_writers=[recorder],
    )
    first, *_, last = recorder.samples
    return (last.step - first.step) / (last.seconds - first.seconds)


def play_balance(model: Path, agents: int = 200) -> float:
    """The mean score of each agent's first episode, so that short episodes count no more than long ones."""
    session, scene = open_session(Path(model).read_bytes()), Balance(seed=12345, agents=agents)
    scores, is_playing = np.zeros(agents), np.ones(agents, bool)
    steps = scene.reset()[scene.team]
    while is_playing.any():
        (pushes,) = session.run(["continuous_actions"], {"obs_0": steps.observations[0][steps.ended :]})
        steps = scene.step({scene.team: Actions(pushes, np.empty((agents, 0), np.int64))})[scene.team]
        np.add.at(scores, steps.agents, steps.rewards * is_playing[steps.agents])
        is_playing[steps.agents[: steps.ended]] = False
    return float(scores.mean())


def memory(folder: Path) -> bool:
    """Resident memory over a million steps, with a new agent id for every episode. Target: it grows by under 2%."""
    recorder = Recorder()
    config = {"behaviors": {"Churn": {"max_steps": 1_000_000, "summary_freq": 20_000}}}
    result = drillyard.train(config, env="builtin:churn", results_dir=folder, seed=1, stats_writers=[recorder])
    steps, _, sizes = np.transpose(recorder.samples)
    print(f"{'steps':>10}{'lowest MB':>11}{'highest MB':>12}")
    for end, fifth in zip(steps[9::10], np.split(sizes, 5), strict=True):
        print(f"{end:>10,.0f}{fifth.min():>11.1f}{fifth.max():>12.1f}")
    # By a fitted line, because single readings differ by several percent with what the allocator holds.
    growth, score = np.polyfit(steps, sizes, 1)[0] * steps[-1] / sizes.mean(), result.mean_rewards["Churn"]
    print(f"growth {growth:.1%}, score {score:.2f} of 1")
    return growth < 0.02 and score > 0.9


def players(folder: Path) -> bool:
    """Players that idle 20 ms a step. Target: four give 3.5 times the steps of one."""
    rates = {count: steady_rate(folder, count, count, "--step-ms", "20") for count in (1, 4)}
    print(f"{'players':>8}{'steps/s':>9}{'ratio':>7}")
    for count, rate in rates.items():
        print(f"{count:>8}{rate:>9,.0f}{rate / rates[1]:>7.2f}")
    return rates[4] >= 3.5 * rates[1]


def agents(folder: Path) -> bool:
    """One player with more and more agents. Target: a step's time grows no faster than their number."""
    rates = {count: steady_rate(folder, 3, 1, "--options", f"agents: {count}") for count in (12, 120, 1200)}
    print(f"{'agents':>8}{'ms/step':>9}{'steps/s':>9}")
    for count, rate in rates.items():
        print(f"{count:>8,}{1000 * count / rate:>9.2f}{rate:>9,.0f}")
    return min(rates.values()) == rates[12]


def crashes(folder: Path) -> bool:
    """Two players that each die after every 4,000 agent steps. Target: the run finishes and learns."""
    result = train_ball(
        folder,
        {},
        env=write_launcher(folder / "build"),
        env_args=["--scene", "balance", "--crash-after", "4000"],
        num_envs=2,
        max_lifetime_restarts=-1,
        restarts_rate_limit_n=-1,
    )
    score = play_balance(result.models["Balance"])
    print(f"{result.steps['Balance']:,} steps, finished: {result.finished}, the model scores {score:.1f} of 50")
    return result.finished and score >= LEARNED_BALANCE


def traces(folder: Path) -> bool:
    """Many agents share a buffer, so each has few steps in it. Target: 95% of the final score of 12 agents."""
    marks, finals = range(3 * BUFFER, 10 * BUFFER, 2 * BUFFER), {}
    print(f"{'agents':>8}{'trace':>7}" + "".join(f"{mark:>9,}" for mark in marks) + "  final score by seed")
    for count in (12, 200, 600):
        scores = []
        for seed in (1, 2, 3):
            changes = {"max_steps": marks[-1], "checkpoint_interval": BUFFER, "keep_checkpoints": 0}
            result = train_ball(folder, changes, env="builtin:balance", env_kwargs={"agents": count}, seed=seed)
            scores.append([play_balance(result.run_folder / "Balance" / f"Balance-{mark}.onnx") for mark in marks])
        finals[count] = [run[-1] for run in scores]
        means = "".join(f"{mean:>9.1f}" for mean in np.mean(scores, 0))
        print(f"{count:>8}{BUFFER // count:>7}{means}  {', '.join(f'{score:.1f}' for score in finals[count])}")
    return min(map(fmean, finals.values())) >= max(0.95 * fmean(finals[12]), LEARNED_BALANCE)


# Memory comes first, because what other parts have freed could hide a leak.
PARTS = {part.__name__: part for part in (memory, players, agents, crashes, traces)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
    chosen = parser.parse_args().parts or list(PARTS)
    if unknown := set(chosen) - set(PARTS):
        parser.error(f"unknown part {', '.join(sorted(unknown))}")
    logging.basicConfig(level=logging.ERROR)
    missed = []
    for name in filter(chosen.__contains__, PARTS):
        print(f"\n{name}: {PARTS[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            if not PARTS[name](Path(folder)):
                missed.append(name)
    sys.exit(f"Missed: {', '.join(missed)}" if missed else None)


if __name__ == "__main__":
    main()
