"""Whole training runs on the CPU and on CUDA, eagerly and as a graph, over a range of network sizes.

    python benchmarks/devices.py

The scenes run in the trainer's process. Rates include acting and leave out start-up.
"""

import logging
import tempfile
import time
from collections.abc import Mapping
from typing import Any

import drillyard
from drillyard.config.behavior import BehaviorSettings
from drillyard.envs.scenes import make_scene
from drillyard.networks.actor import Actor
from drillyard.trainers.optimizer import multiplications

CASES = [  # The trainer, the scene, the width, the batch and the steps.
    ("ppo", "balance", 128, 64, 40_960),
    ("ppo", "balance", 256, 256, 40_960),
    ("ppo", "balance", 512, 256, 40_960),
    ("ppo", "mimic", 512, 2048, 40_960),
    ("ppo", "spot", 128, 128, 20_480),
    ("sac", "balance", 64, 64, 10_240),
    ("sac", "balance", 256, 128, 10_240),
    ("sac", "mimic", 512, 1024, 10_240),
]
WAYS = {"cpu": ("cpu", "never"), "cuda": ("cuda", "never"), "graph": ("cuda", "always")}


class Clock(drillyard.StatsWriter):
    def __init__(self) -> None:
        self.marks: list[tuple[int, float]] = []

    def write_stats(self, category: str, values: Mapping[str, Any], step: int) -> None:
        self.marks.append((step, time.perf_counter()))


def rate(scene: str, behavior: dict[str, Any], device: str, mode: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        options = {"torch_device": device, "torch_compile": mode, "stats_writers": [clock := Clock()], "seed": 1}
        drillyard.train({"default_settings": behavior}, env=f"builtin:{scene}", results_dir=folder, **options)
    first, *_, last = clock.marks
    return (last[0] - first[0]) / (last[1] - first[1])


def main() -> None:
    logging.basicConfig(level=logging.ERROR)
    logging.getLogger("drillyard").setLevel(logging.ERROR)
    print("trainer, scene, width, batch, millions of multiplications, and steps/s:", ", ".join(WAYS))
    for trainer, scene, width, batch, steps in CASES:
        own = {"buffer_size": 4096} if trainer == "ppo" else {"steps_per_update": 10}
        behavior = {"trainer_type": trainer, "hyperparameters": {"batch_size": batch, **own}, "max_steps": steps}
        behavior |= {"network_settings": {"hidden_units": width}, "summary_freq": steps // 5}
        (spec,) = make_scene(scene, 0, {}).specs.values()
        work = multiplications(Actor(spec, BehaviorSettings(**behavior).network_settings), spec, batch) / 1e6
        rates = "".join(f"{rate(scene, behavior, *way):9,.0f}" for way in WAYS.values())
        print(f"{trainer:<5}{scene:<9}{width:>5}{batch:>6}{work:>7.0f}{rates}", flush=True)


if __name__ == "__main__":
    main()
