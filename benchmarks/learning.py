"""Trains each case on several seeds, and scores the exported model. It needs no idle machine."""

import argparse
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from common import PLAYER, Figures, add_arguments, load_config, record, train

import drillyard

RETURN, SUCCESS, NOT_LOST, CELLS = "Return", "Success rate", "Share not lost", "Maze/Cells Visited"


@dataclass(frozen=True)
class Case:
    config: str
    overrides: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)  # Other arguments of `train`.
    playing: dict[str, Any] = field(default_factory=dict)  # Arguments of `evaluate`.
    measure: str = RETURN
    steps: int | None = None  # In place of the config's.
    is_resumed: bool = False  # Whether the run stops half way, and is resumed.


class LastStatistics(drillyard.StatsWriter):
    def __init__(self) -> None:
        self.values: dict[str, float] = {}

    def write_stats(self, category: str, values: Mapping[str, Any], step: int) -> None:
        self.values |= {tag: value.aggregated_value for tag, value in values.items()}


def corridor(signal: str | None) -> Case:
    """The shipped config with another bonus, or with none."""
    signals: dict[str, Any] = {"extrinsic": {"gamma": 0.95}}
    if signal:
        signals[signal] = load_config("corridor_ngu")["behaviors"]["Corridor"]["reward_signals"]["ngu"]
    return Case("corridor_ngu", {"behaviors.Corridor.reward_signals": signals})


def many_agents(count: int) -> Case:
    return Case("ball_ppo", training={"env": "builtin:balance", "env_kwargs": {"agents": count}}, playing=BALANCE)


def workers(count: int) -> Case:
    slow_player = {"env": PLAYER, "env_args": ["--scene", "balance", "--step-ms", "20"]}
    return Case("balance_workers", {"ray.workers": count}, slow_player, BALANCE)


def hogwild(mode: str) -> Case:
    return Case("cartpole", {"hogwild": {"learners": 2, "mode": mode}, "env_settings.num_envs": 4})


def resumed(saves_buffer: bool) -> Case:
    overrides = {"behaviors.Balance.hyperparameters.save_replay_buffer": saves_buffer}
    return Case("ball_sac", overrides, BALANCE, steps=100_000, is_resumed=True)


BALANCE, SACRIFICE = {"env": "builtin:balance"}, {"env": "builtin:sacrifice"}
CRASHING = {
    "env": PLAYER,
    "env_args": ["--scene", "balance", "--crash-after", "4000"],
    "num_envs": 2,
    "max_lifetime_restarts": -1,
    "restarts_rate_limit_n": -1,
}
GOALS, MAZE_SIGNALS = "behaviors.Maze.hyperparameters.hindsight.self_chosen_goals", "behaviors.Maze.reward_signals"
UNPAID_RND = {"strength": 0, "learning_rate": 1e-3, "network_settings": {"hidden_units": 64}}
CASES = {
    "cartpole": Case("cartpole"),
    "agents_12": many_agents(12),
    "agents_200": many_agents(200),
    "agents_600": many_agents(600),
    "pendulum_sac": Case("pendulum_sac"),
    "pendulum_td3": Case("pendulum_td3"),
    "hopper_sac": Case("hopper_sac", playing={"episodes": 20}),
    "cartpole_dqn": Case("cartpole_dqn"),
    "acrobot_dqn": Case("acrobot_zoo"),
    "sacrifice_poca": Case("sacrifice_poca", training=SACRIFICE),
    "sacrifice_ppo": Case("sacrifice_poca", {"behaviors.Sacrifice.trainer_type": "ppo"}, SACRIFICE),
    "spread_poca": Case("simple_spread_poca", playing={"episodes": 300}),
    "spread_ppo": Case("simple_spread_poca", {"behaviors.Spread.trainer_type": "ppo"}, playing={"episodes": 300}),
    "tictactoe": Case("tictactoe_self_play", playing={"episodes": 1000, "opponent": "random"}, measure=NOT_LOST),
    "gail": Case("pendulum_gail"),
    "vail": Case("pendulum_gail", {"behaviors.Pendulum.reward_signals.gail.use_vail": True}, steps=160_000),
    "gail_sac": Case("pendulum_gail_sac"),
    "corridor_plain": corridor(None),
    "corridor_rnd": corridor("rnd"),
    "corridor_curiosity": corridor("curiosity"),
    "corridor_ngu": corridor("ngu"),
    "mountaincar_rnd": Case("mountaincar_rnd"),
    "mountaincar_plain": Case("mountaincar_rnd", {"behaviors.MountainCar.reward_signals.rnd": False}),
    "doorkey": Case("minigrid_doorkey"),
    "fetch_reach": Case("fetch_reach_her", measure=SUCCESS),
    "bits_hindsight": Case("bits_hindsight", measure=SUCCESS),
    "bits_plain": Case("bits_hindsight", {"behaviors.Bits.hyperparameters.hindsight": False}, measure=SUCCESS),
    "goals_density": Case("maze_goals", measure=CELLS),
    "goals_novelty": Case("maze_goals", {GOALS: {"by": "novelty"}, f"{MAZE_SIGNALS}.rnd": UNPAID_RND}, measure=CELLS),
    "goals_plain": Case("maze_goals", {GOALS: False}, measure=CELLS),
    "explorer": Case("maze_explorer", measure=CELLS),
    "explorer_plain": Case("maze_explorer", {MAZE_SIGNALS: {"extrinsic": {"gamma": 0.95}}}, measure=CELLS),
    "two_tasks_cartpole": Case("two_tasks", playing={"behavior": "CartPole"}),
    "two_tasks_acrobot": Case("two_tasks", playing={"behavior": "Acrobot"}),
    "workers_1": workers(1),
    "workers_4": workers(4),
    "hogwild_shared": hogwild("shared"),
    "hogwild_synced": hogwild("synced"),
    "crashing_players": Case("ball_ppo", training=CRASHING, playing=BALANCE),
    "resumed_with_buffer": resumed(saves_buffer=True),
    "resumed_without_buffer": resumed(saves_buffer=False),
}


def score(case: Case, run_folder: Path) -> float:
    played = drillyard.evaluate(run_folder, deterministic=True, **case.playing)
    if case.measure == NOT_LOST:
        return 1 - played.to_dict()["outcomes"]["losses"]
    return played.to_dict()["success_rate"] if case.measure == SUCCESS else played.mean


def train_and_score(case: Case, steps: int | None, seed: int, folder: Path) -> Figures:
    statistics = LastStatistics()
    flags = {"overrides": case.overrides, "stats_writers": [statistics], "resume_or_start": True, **case.training}
    if case.is_resumed:
        train(load_config(case.config, steps // 2), seed, folder, **flags)
    result = train(load_config(case.config, steps), seed, folder, **flags)
    value = statistics.values[CELLS] if case.measure == CELLS else score(case, result.run_folder)
    return {"Steps": max(result.steps.values()), "Measure": case.measure, "Value": value}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser, CASES, seeds=3)
    options = parser.parse_args()
    for name in options.cases:
        case = CASES[name]
        record("learning", name, vars(case), partial(train_and_score, case, options.steps or case.steps), options)


if __name__ == "__main__":
    main()
