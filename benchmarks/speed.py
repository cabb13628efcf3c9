"""Times Drillyard against another trainer, with default flags. Needs an idle machine."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from common import HERE, Figures, add_arguments, record
from timing import (
    DRILLYARD,
    NULL_SERVER,
    Run,
    Scene,
    seconds_to_first_action,
    train_on_gymnasium,
    train_on_player,
    write_config,
)

LIMIT_SHARE = 0.25  # Of a case's steps, which is enough for a rate.


@dataclass(frozen=True)
class Case:
    config: str
    steps: int
    scene: Scene | None = None  # None where the config names a Gymnasium environment.


UNITY = {
    "ppo_ball": Case("ball_ppo", 200_000, Scene("balance", "ball")),
    "ppo_walker": Case("walker_ppo", 130_000, Scene("mimic", "walker")),
    "sac_ball": Case("ball_sac", 80_000, Scene("balance", "ball")),
    "poca_squad": Case("sacrifice_poca", 30_000, Scene("sacrifice", "squad")),
    "ppo_lstm": Case("hallway_ppo", 60_000, Scene("remember --options 'longest: 60'", "hallway")),
    "ppo_camera": Case("camera_ppo", 10_000, Scene("spot --options 'height: 40'", "camera")),
}
GYMNASIUM = {
    "ppo_cartpole": Case("cartpole_zoo", 100_000),
    "sac_pendulum": Case("pendulum_zoo", 6000),
    "dqn_acrobot": Case("acrobot_zoo", 20_000),
}


def in_turn(trainers: dict[str, Callable[[Path], Run]], seed: int, folder: Path) -> dict[str, Run]:
    """The order changes with the seed, in case the machine's speed drifts."""
    runs = {name: trainers[name](folder / name) for name in sorted(trainers, reverse=seed % 2 == 0)}
    return {name: runs[name] for name in trainers}


def speedup(run: Run, other: Run) -> float:
    """Of rates, since trainers overshoot max_steps by different amounts."""
    return (run.steps / run.seconds) / (other.steps / other.seconds)


def against_mlagents(case: Case, options: argparse.Namespace, seed: int, folder: Path) -> Figures:
    steps = options.steps or case.steps
    flags = [write_config(case.config, steps, folder), "--seed", seed]
    game = partial(case.scene.command, options.player, folder)
    commands = {"Drillyard": [*DRILLYARD, *flags], "mlagents-learn": [options.other.absolute(), *flags]}
    runs = in_turn({name: partial(train_on_player, each, game()) for name, each in commands.items()}, seed, folder)
    ours, theirs = runs.values()
    limit = train_on_player([*NULL_SERVER, int(LIMIT_SHARE * steps)], game(), folder / "limit")
    return {
        "Times as fast": speedup(ours, theirs),
        "Limit": (limit.steps / limit.playing_seconds) / (theirs.steps / theirs.seconds),
        "Steps": steps,
        "Seconds": [ours.seconds, theirs.seconds],
        "MB": [ours.megabytes, theirs.megabytes],
        "First score": [ours.first_score, theirs.first_score],
        "Last score": [ours.score, theirs.score],
        "Seconds to the first action": seconds_to_first_action(commands["Drillyard"], game(), folder / "first"),
    }


def against_sb3(case: Case, options: argparse.Namespace, seed: int, folder: Path) -> Figures:
    steps = options.steps or case.steps
    commands = {"Drillyard": [*DRILLYARD, write_config(case.config, steps, folder)]} | {
        library: [options.other.absolute(), HERE / "train_sb3.py", library, case.config, steps]
        for library in ("stable_baselines3", "sbx", "random")
    }
    trainers = {name: partial(train_on_gymnasium, [*each, "--seed", seed]) for name, each in commands.items()}
    ours, sb3, sbx, limit = runs = list(in_turn(trainers, seed, folder).values())
    return {
        "Times SB3": speedup(ours, sb3),
        "Times SBX": speedup(ours, sbx),
        "Limit": speedup(limit, sb3),
        "Steps": steps,
        "Seconds": [run.seconds for run in runs[:3]],
        "MB": [run.megabytes for run in runs[:3]],
        "Score": [run.score for run in runs[:3]],
        "Random score": limit.score,
    }


def against_checkout(case: Case, options: argparse.Namespace, seed: int, folder: Path) -> Figures:
    flags = [write_config(case.config, options.steps or case.steps, folder), "--seed", seed]

    def train(python: Path | str, own: Path) -> Run:
        command = [python, *DRILLYARD[1:], *flags]
        if case.scene:
            return train_on_player(command, case.scene.command(options.player, folder), own)
        return train_on_gymnasium(command, own)

    trainers = {"this": partial(train, DRILLYARD[0]), "other": partial(train, options.other.absolute())}
    ours, theirs = in_turn(trainers, seed, folder).values()
    return {"Times as fast": speedup(ours, theirs), "Score": [ours.score, theirs.score]}


# By table: its cases, its trial, and the executable that --other names.
TABLES = {
    "mlagents": (UNITY, against_mlagents, "mlagents-learn, in an environment of its own"),
    "sb3": (GYMNASIUM, against_sb3, "a Python that has stable-baselines3 and sbx-rl"),
    "checkout": (UNITY | GYMNASIUM, against_checkout, "the Python of another checkout of Drillyard"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    tables = parser.add_subparsers(dest="table", required=True)
    for table, (cases, _, executable) in TABLES.items():
        own = tables.add_parser(table, help=f"against {executable}")
        own.add_argument("--other", required=True, type=Path, help=executable)
        own.add_argument("--player", type=Path, help="another stand-in for Unity, in place of the project's own")
        add_arguments(own, cases, seeds=3)
    options = parser.parse_args()
    cases, trial, _ = TABLES[options.table]
    for name in options.cases:
        case = cases[name]
        flags = {"config": case.config} | (case.scene.flags(options.player) if case.scene else {})
        record(options.table, name, flags, partial(trial, case, options), options)


if __name__ == "__main__":
    main()
