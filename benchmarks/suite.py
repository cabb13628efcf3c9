"""How many steps `auto` needs to reach a good score on each of many games, with no config, seed by seed."""

import argparse
import json
import math
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from common import Figures, add_arguments, record
from timing import DRILLYARD, Scene, time_process

GAME_MS = 1.7  # For each agent's step, in the median Unity project.


@dataclass(frozen=True)
class Task:
    scene: str  # Of the stand-in player. Without a player, `gym:ID` runs in the trainer's process.
    score: float
    window: int  # Training episodes whose mean must reach the score.
    limit: int  # Steps after which a seed has failed.
    agents: int  # In the player's scene.
    needs_player: bool = True
    is_held_out: bool = False  # No choice of `auto` was tried on it before it was measured.
    max_steps: int | None = None
    game_ms: float = GAME_MS
    seeds: int = 5


def gym(name: str, score: float, limit: int, is_held_out: bool = False, seeds: int = 5) -> Task:
    return Task(f"gym:{name}", score, 20, limit, 8, False, is_held_out, seeds=seeds)


TASKS = {
    "roller": Task("roller", 0.9, 100, 30_000, 9, seeds=50),
    "roller_short": Task("roller", 0.9, 100, 30_000, 9, max_steps=30_000),
    "roller_huge": Task("roller:huge", 0.9, 100, 30_000, 9),
    "push": Task("push", 4.8, 100, 60_000, 16),
    "forage": Task("forage", 10, 20, 100_000, 16),
    "hallway": Task("hallway", 0.7, 100, 1_000_000, 16),
    "ball": Task("ball", 90, 12, 100_000, 12),
    "quiz": Task("quiz", 0.9, 100, 100_000, 10),
    "acrobot": gym("Acrobot-v1", -100, 60_000),
    "mountain_car": gym("MountainCar-v0", -120, 150_000),
    "hopper": gym("Hopper-v5", 2000, 200_000),
    "half_cheetah": gym("HalfCheetah-v5", 4000, 150_000),
    "forage_grid": Task("forage:grid", 10, 20, 100_000, 16),
    "forage_entities": Task("forage:entities", 10, 20, 100_000, 16),
    "breakout": Task("minatar:breakout", 9, 100, 200_000, 8, seeds=3),
    "push_128": Task("push:128", 4.8, 100, 100_000, 128),
    "dungeon": Task("dungeon", 0.9, 100, 150_000, 24),
    "humanoid": gym("Humanoid-v5", 4000, 150_000, seeds=3),
    "ant": gym("Ant-v5", 3500, 150_000, seeds=3),
    "duel": Task("duel", 0.9, 100, 200_000, 16),
    "lunar_lander": gym("LunarLander-v3", 200, 200_000, seeds=10),
    "forage_camera": Task("forage:camera", 10, 20, 100_000, 16, is_held_out=True, game_ms=5, seeds=3),
    "space_invaders": Task("minatar:space_invaders", 33, 100, 200_000, 8, is_held_out=True, seeds=3),
    "cart_pole": gym("CartPole-v1", 475, 100_000, is_held_out=True),
    "double_pendulum": gym("InvertedDoublePendulum-v5", 9000, 100_000, is_held_out=True),
    "entities": Task("entities", 0.9, 100, 100_000, 16, is_held_out=True),
    "squad": Task("squad", 0.95, 100, 50_000, 15, is_held_out=True),
    "camera": Task("camera", 0.9, 100, 50_000, 8, is_held_out=True),
    "pendulum": gym("Pendulum-v1", -200, 60_000, is_held_out=True),
    "inverted_pendulum": gym("InvertedPendulum-v5", 950, 60_000, is_held_out=True),
    "reacher": gym("Reacher-v5", -6, 60_000, is_held_out=True),
    "pusher": gym("Pusher-v5", -45, 60_000, is_held_out=True),
}

# By rule of `auto`, the key that switches it off, since a written key wins. Under `gamma` there is no bonus either,
# and SAC's keys make any behavior SAC, so choose a task on which that changes nothing.
WITHOUT = {
    "gamma": "reward_signals.extrinsic.gamma=0.99",
    "n_steps": "hyperparameters.n_steps=5",
    "recency": "hyperparameters.recency=1",
    "bonus": "reward_signals={extrinsic: {}}",
    "random_actions": "hyperparameters.random_actions=0",
    "state_prediction": "hyperparameters.state_prediction=0",
    "weight_decay": "hyperparameters.weight_decay=0",
    "actor_rate_scale": "hyperparameters.actor_rate_scale=1",
    "memory": "network_settings.traces=[]",
}


def trial(task: Task, options: argparse.Namespace, seed: int, folder: Path, flags: Sequence[Any] = ()) -> Figures:
    limit = options.steps or task.limit
    command: list[Any] = [*DRILLYARD, "--seed", seed, "--json", "--torch-threads", 1, *flags]
    command += [] if options.paced else ["--step-ms", options.step_ms or task.game_ms]
    settings = {"max_steps": task.max_steps} if task.max_steps else {}
    if options.player:
        idle = task.agents * task.game_ms * options.paced
        scene = f"{task.scene} --until {task.score} --window {task.window} --stop-after {limit} --step-ms {idle}"
        game = [*Scene("", scene).command(options.player, folder), "--report", folder / "report.json"]
    else:  # These keys only end the run. It looks at the score every 500 steps.
        settings = {"max_steps": limit, "score_window": task.window, "summary_freq": 2500}
        settings["early_stopping.target_score"] = task.score
        game = ["--env", task.scene]
    for key, value in settings.items():
        command += ["--set", f"default_settings.{key}={value}"]
    seconds = time_process([*command, *game], folder).seconds
    if options.player:
        played = json.loads((folder / "report.json").read_bytes())
        steps, has_reached = played["steps"], played["reached"]
    else:
        (steps,) = json.loads((folder / "stdout").read_bytes())["steps"].values()
        has_reached = steps < limit
    figures: Figures = {"Steps": steps, "Seconds": round(seconds, 1)}
    if options.paced:
        return figures | {"Times the game's time": round(seconds / (steps * task.game_ms / 1000), 2)}
    if options.player:
        figures["Last score"] = round(fmean([each[-1] for each in played["curve"][-task.window :]] or [math.nan]), 3)
        figures["The model's score"] = model_score(task, options.player, folder)
    return figures | {"Failed seeds": "" if has_reached else str(seed)}


def model_score(task: Task, player: Path, folder: Path) -> float:
    """Of the delivered model in the player alone, once it has passed the player's check of what Unity can load."""
    (model,) = folder.glob("results/ppo/*.onnx")
    subprocess.run([sys.executable, "-B", player.with_name("check_onnx.py"), model], check=True, capture_output=True)
    command = [player.absolute(), "--scene", task.scene, "--onnx", model, "--episodes", str(task.window)]
    return float(subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--player", type=Path, help="the stand-in for Unity. Without it, only Gymnasium's tasks run")
    parser.add_argument("--paced", action="store_true", help=f"time it, with the player idling {GAME_MS} ms an agent")
    parser.add_argument("--step-ms", type=float, help="the speed that auto takes the game to have; by default its own")
    parser.add_argument("--without", choices=WITHOUT, help="a rule of auto to switch off")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time. Above 1 the seconds say little")
    add_arguments(parser, TASKS, seeds=None)
    options = parser.parse_args()
    if options.paced and (options.jobs > 1 or not options.player):
        parser.error("--paced needs --player, and one run at a time")
    table = "suite_paced" if options.paced else "suite" if options.player else "suite_gymnasium"
    for name in options.cases:
        task = TASKS[name]
        if task.needs_player and not options.player:
            print(f"{name}: left out, since it needs --player")
            continue
        flags = {"scene": task.scene, "score": task.score, "window": task.window, "held_out": task.is_held_out}
        flags |= {} if options.paced else {"step_ms": options.step_ms or task.game_ms}
        own = argparse.Namespace(**vars(options) | {"seeds": options.seeds or task.seeds})
        if options.without:
            run = partial(trial, task, own, flags=["--set", f"default_settings.{WITHOUT[options.without]}"])
            record(f"{table}_without", f"{name} without {options.without}", flags, run, own, options.jobs)
        else:
            record(table, name, flags, partial(trial, task, own), own, options.jobs)


if __name__ == "__main__":
    main()
