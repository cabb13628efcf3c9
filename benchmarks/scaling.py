"""The steady rate of training, without start-up, by players, agents, workers and device. Needs an idle machine."""

import argparse
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from common import PLAYER, Figures, add_arguments, behaviors, load_config, record, train

import drillyard

SUMMARIES = (
    5  # The rate is taken from the first to the last, so a case's steps are five times a whole number of buffers.
)


@dataclass(frozen=True)
class Case:
    config: str
    steps: int
    training: dict[str, Any] = field(default_factory=dict)  # Arguments of `train`.


class Sample(NamedTuple):
    step: int
    seconds: float
    processor_seconds: float
    megabytes: float


class Sampler(drillyard.StatsWriter):
    def __init__(self) -> None:
        self.samples: list[Sample] = []

    def write_stats(self, category: str, values: Mapping[str, Any], step: int) -> None:
        megabytes = psutil.Process().memory_info().rss / 1e6
        self.samples.append(Sample(step, time.perf_counter(), time.process_time(), megabytes))


def ball(*player_args: str, **flags: Any) -> Case:
    return Case("ball_ppo", 60_000, {"env": PLAYER, "env_args": ["--scene", "balance", *player_args], **flags})


def hogwild(mode: str) -> Case:
    return Case("cartpole", 163_840, {"num_envs": 4, "overrides": {"hogwild": {"learners": 2, "mode": mode}}})


def learner(config: str, steps: int, scene: str) -> Case:
    """A worker plays, so the trainer's own processor time is that of updates and bookkeeping."""
    return Case(config, steps, {"env": f"builtin:{scene}", "torch_threads": 1, "overrides": {"ray.workers": 1}})


def replay(rows: int) -> Case:
    """Many agents fill the buffer before the first summary."""
    own = {"batch_size": 64, "buffer_size": rows, "steps_per_update": 200, "prioritized_replay": True}
    overrides = {"behaviors.Balance.hyperparameters": own}
    return Case(
        "ball_sac", 5_000_000, {"env": "builtin:balance", "env_kwargs": {"agents": 1000}, "overrides": overrides}
    )


def on_devices(config: str, steps: int, scene: str) -> dict[str, Case]:
    ways = {
        "cpu": ("cpu", "never"),
        "compiled": ("cpu", "always"),
        "cuda": ("cuda", "never"),
        "graph": ("cuda", "always"),
    }
    cases = {}
    for way, (device, mode) in ways.items():
        flags = {"env": f"builtin:{scene}", "torch_device": device, "torch_compile": mode}
        cases[f"{config}_{way}"] = Case(config, steps, flags)
    return cases


SLOW = ("--step-ms", "20")
TABLES = {
    "processes": {
        # First, because memory that other cases have freed could hide a leak.
        "long_run": Case("churn", 1_024_000, {"env": "builtin:churn"}),
        "players_1": ball(*SLOW),
        "players_4": ball(*SLOW, num_envs=4),
        "workers_1": ball(*SLOW, overrides={"ray.workers": 1}),
        "workers_4": ball(*SLOW, overrides={"ray.workers": 4}),
        "agents_12": ball(),
        "agents_120": ball("--options", "agents: 120"),
        "agents_1200": ball("--options", "agents: 1200"),
        "one_learner": Case("cartpole", 163_840),
        "hogwild_shared": hogwild("shared"),
        "hogwild_synced": hogwild("synced"),
        "learner_ppo_ball": learner("ball_ppo", 120_000, "balance"),
        "learner_ppo_walker": learner("walker_ppo", 102_400, "mimic"),
        "learner_sac_ball": learner("ball_sac", 40_000, "balance"),
        "learner_poca_squad": learner("sacrifice_poca", 40_960, "sacrifice"),
        "replay_100k": replay(100_000),
        "replay_1m": replay(1_000_000),
    },
    "devices": {
        **on_devices("ball_ppo", 60_000, "balance"),
        **on_devices("walker_ppo", 102_400, "mimic"),
        **on_devices("ball_sac", 20_000, "balance"),
    },
}


def measure(case: Case, steps: int, seed: int, folder: Path) -> Figures:
    config = load_config(case.config, steps)
    for behavior in behaviors(config):
        behavior["summary_freq"] = steps // SUMMARIES
    sampler = Sampler()
    train(config, seed, folder, stats_writers=[sampler], **case.training)
    first, *_, last = sampler.samples
    measured = last.step - first.step
    figures: Figures = {
        "Agent steps/s": measured / (last.seconds - first.seconds),
        "Trainer's CPU microseconds a step": 1e6 * (last.processor_seconds - first.processor_seconds) / measured,
        "MB, first": first.megabytes,
        "MB, last": last.megabytes,
    }
    if case.training.get("torch_device") == "cuda":
        import torch

        figures["GPU"] = torch.cuda.get_device_name()
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    tables = parser.add_subparsers(dest="table", required=True)
    for table, cases in TABLES.items():
        add_arguments(tables.add_parser(table), cases, seeds=1)
    options = parser.parse_args()
    for name in options.cases:
        case = TABLES[options.table][name]
        record(options.table, name, vars(case), partial(measure, case, options.steps or case.steps), options)


if __name__ == "__main__":
    main()
