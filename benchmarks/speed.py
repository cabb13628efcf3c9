"""Times Drillyard against another trainer, with default flags. Needs an idle machine."""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from common import HERE, Figures, add_arguments, record
from suite import GAME_MS
from timing import (
    DRILLYARD,
    NULL_SERVER,
    Run,
    Scene,
    train_on_gymnasium,
    train_on_player,
    train_until_it_quits,
    write_config,
)

LIMIT_SHARE = 0.25  # Of a case's steps, which is enough for a rate.


@dataclass(frozen=True)
class Case:
    config: str
    steps: int
    scene: Scene | None = None  # None where the config names a Gymnasium environment.
    agents: int = 0


UNITY = {
    "ppo_ball": Case("ball_ppo", 200_000, Scene("balance", "ball")),
    "ppo_walker": Case("walker_ppo", 130_000, Scene("mimic", "walker")),
    "sac_ball": Case("ball_sac", 80_000, Scene("balance", "ball")),
    "poca_squad": Case("sacrifice_poca", 30_000, Scene("sacrifice", "squad")),
    "ppo_lstm": Case("hallway_ppo", 60_000, Scene("remember --options 'longest: 60'", "hallway")),
    "ppo_camera": Case("camera_ppo", 10_000, Scene("spot --options 'height: 40'", "camera")),
    "ppo_grid": Case("forage_ppo", 42_000, Scene("spot --options 'height: 20'", "forage:grid")),
    "ppo_entities": Case("forage_ppo", 22_000, Scene("crowd", "forage:entities")),
}
# These need the stand-in that has the peer's tuned configs beside it. `steps` is where a seed has failed.
TO_A_SCORE = {
    "ball": Case("ball_ppo", 500_000, Scene("", "ball --until 90 --window 12"), agents=12),
    "push": Case("push_ppo", 500_000, Scene("", "push --until 4.8"), agents=16),
    "forage": Case("forage_ppo", 1_000_000, Scene("", "forage --until 10 --window 20"), agents=16),
}
PACED_PEER: dict[Case, Run] = {}  # Its run takes minutes, so the first seed's stands for all.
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
    first = train_until_it_quits(commands["Drillyard"], [*game(), "--stop-after", 1], folder / "first")
    return {
        "Times as fast": speedup(ours, theirs),
        "Limit": (limit.steps / limit.playing_seconds) / (theirs.steps / theirs.seconds),
        "Steps": steps,
        "Seconds": [ours.seconds, theirs.seconds],
        "MB": [ours.megabytes, theirs.megabytes],
        "First score": [ours.first_score, theirs.first_score],
        "Last score": [ours.score, theirs.score],
        "Seconds to the first action": first.seconds,
    }


def to_a_score(game_ms: float, case: Case, options: argparse.Namespace, seed: int, folder: Path) -> Figures:
    """With no config, against the peer's tuned one. The player idles `game_ms` for each agent's step."""
    if not options.player:
        sys.exit("This table needs --player.")
    config = options.player.absolute().parent / "configs" / f"{case.config}.yaml"
    commands = {"auto": DRILLYARD, "mlagents-learn": [options.other.absolute(), config, "--max-lifetime-restarts", 0]}
    if not game_ms:
        commands |= {"usual": [*DRILLYARD, "--step-ms", GAME_MS], "ppo": [*DRILLYARD, config]}

    def train(command: list[Any], own: Path) -> Run:
        if game_ms and own.name == "mlagents-learn" and case in PACED_PEER:
            return PACED_PEER[case]
        ends = ["--stop-after", options.steps or case.steps, "--step-ms", game_ms * case.agents]
        run = train_until_it_quits([*command, "--seed", seed], [*case.scene.command(options.player, own), *ends], own)
        return run if run.has_reached else sys.exit(f"Seed {seed} of {own.name} did not reach the score.")

    ours, theirs, *others = in_turn({name: partial(train, c) for name, c in commands.items()}, seed, folder).values()
    PACED_PEER[case] = theirs
    figures: Figures = {
        "Times as soon": theirs.seconds / ours.seconds,
        "Seconds": [ours.seconds, theirs.seconds],
        "Steps": [ours.steps, theirs.steps],
        "MB": [ours.megabytes, theirs.megabytes],
    }
    return figures | ({"Seconds of the alternatives": [each.seconds for each in others]} if others else {})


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
    "score": (TO_A_SCORE, partial(to_a_score, 0), "mlagents-learn, for the seconds to a score"),
    "score_paced": (TO_A_SCORE, partial(to_a_score, GAME_MS), f"mlagents-learn, with {GAME_MS} ms of game a step"),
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
