"""What learning beside the game gains in time, which needs an idle machine, and what it costs in steps."""

import argparse
import sys
from functools import partial
from pathlib import Path
from typing import Any

from common import Figures, add_arguments, record
from timing import DRILLYARD, NULL_SERVER, Run, Scene, train_on_player, write_config

BALL = Scene("balance --until 45 --window 12", "ball --until 90 --window 12")
# Always the project's own player, whose steps take the same time however well they are played.
SLOW_BALL = Scene("balance --step-ms 20", "")
# By table and case: the config, its max_steps and the scene.
TABLES = {
    "slow_game": {"sac_ball": ("ball_sac", 12_000, SLOW_BALL), "auto_ball": ("auto", 12_000, SLOW_BALL)},
    "steps_to_score": {
        "ppo_ball": ("ball_ppo", 500_000, BALL),
        "sac_ball": ("ball_sac", 500_000, BALL),
        "poca_squad": ("sacrifice_poca", 100_000, Scene("sacrifice --until 0.6", "squad --until 0.95")),
        "ppo_camera": ("camera_ppo", 100_000, Scene("spot --until 0.9", "camera --until 0.9")),
    },
}


def both_ways(config: str, steps: int, scene: Scene, player: Path | None, seed: int, folder: Path) -> list[Run]:
    """By default, and with `threaded: false`."""

    def train(name: str, **more: Any) -> Run:
        command = [*DRILLYARD, write_config(config, steps, folder / name, **more), "--seed", seed]
        return train_on_player(command, scene.command(player, folder), folder / name)

    return [train("default"), train("in turn", threaded=False)]


def slow_game(config: str, steps: int, scene: Scene, player: Path | None, seed: int, folder: Path) -> Figures:
    limit = train_on_player([*NULL_SERVER, steps // 4], scene.command(player, folder), folder / "limit")
    runs = both_ways(config, steps, scene, player, seed, folder)
    shares = [100 * (run.steps / run.playing_seconds) / (limit.steps / limit.playing_seconds) for run in runs]
    return {"% of the limit": shares[0], "With `threaded: false`": shares[1]}


def steps_to_score(config: str, steps: int, scene: Scene, player: Path | None, seed: int, folder: Path) -> Figures:
    default, in_turn = both_ways(config, steps, scene, player, seed, folder)
    if max(default.steps, in_turn.steps) >= steps:
        sys.exit(f"Seed {seed} did not reach the score in {steps:,} steps.")
    return {"Steps": default.steps, "With `threaded: false`": in_turn.steps}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    tables = parser.add_subparsers(dest="table", required=True)
    slow, scored = (tables.add_parser(table) for table in TABLES)
    slow.set_defaults(trial=slow_game, player=None)
    add_arguments(slow, TABLES["slow_game"], seeds=3)
    scored.set_defaults(trial=steps_to_score)
    scored.add_argument("--player", type=Path, help="another stand-in for Unity, in place of the project's own")
    add_arguments(scored, TABLES["steps_to_score"], seeds=5)
    options = parser.parse_args()
    for name in options.cases:
        config, steps, scene = TABLES[options.table][name]
        trial = partial(options.trial, config, options.steps or steps, scene, options.player)
        record(options.table, name, {"config": config} | scene.flags(options.player), trial, options)


if __name__ == "__main__":
    main()
