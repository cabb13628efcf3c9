"""How sound the bot is that `auto` trains by self-play, by yardsticks that owe nothing to the trainer.

The yardsticks are scripts beside the stand-in player. Steps count both sides' decisions. A run with several marks is
stopped at each, scored and resumed.
"""

import argparse
import re
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from common import Figures, add_arguments, record
from timing import DRILLYARD, Scene


@dataclass(frozen=True)
class Game:
    scene: str
    marks: tuple[int, ...]
    yardstick: str  # A command, in which {} stands for the model.
    is_held_out: bool = False  # No choice of `auto` was tried on it before it was measured.


GAMES = {
    "fighter": Game("fighter", (600_000,), "fighter.py {}"),
    "kuhn_poker": Game("spiel:kuhn_poker", (200_000,), "spiel.py kuhn_poker {}"),
    "leduc_poker": Game("spiel:leduc_poker", (1_000_000, 2_000_000), "spiel.py leduc_poker {}"),
    "tic_tac_toe": Game("spiel:tic_tac_toe", (300_000,), "spiel.py tic_tac_toe {} --mcts 100", is_held_out=True),
    "connect_four": Game("spiel:connect_four", (500_000, 1_000_000, 2_000_000), "spiel.py connect_four {} --mcts 100"),
    "soccer": Game(
        "soccer", (1_000_000, 2_000_000, 3_000_000), "player.py --scene soccer:bot --onnx {} --episodes 200"
    ),
}


def measure(game: Game, model: Path, player: Path) -> list[float]:
    """The fighter's script prints its worst case, its scores against two players, and then those against six tricks."""
    command = [sys.executable, "-B", *(word.format(model) for word in game.yardstick.split())]
    printed = subprocess.check_output(command, cwd=player.parent, text=True).replace(str(model), "")
    figures = list(map(float, re.findall(r"[-+]?\d+\.\d+", printed)))
    return [min(figures[3:]), figures[0]] if game.scene == "fighter" else figures[:1]


def trial(game: Game, options: argparse.Namespace, seed: int, folder: Path) -> Figures:
    marks, scores = (options.steps,) if options.steps else game.marks, []
    for before, mark in zip((0, *marks), marks, strict=False):
        played = Scene("", f"{game.scene} --stop-after {mark - before}").command(options.player, folder)
        command = [*DRILLYARD, "--seed", seed, "--torch-threads", 1, "--resume-or-start", *options.flags, *played]
        subprocess.run(list(map(str, command)), cwd=folder, check=True, capture_output=True)
        (model,) = folder.glob("results/*/*.onnx")
        scores += measure(game, model, options.player)
        print(f"{game.scene}, seed {seed}: {scores} after {mark:,} steps", flush=True)
    return {"Steps": list(marks), "Score": scores, "Each seed's last": f"{scores[len(marks) - 1]:.3f} ({seed})"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--player", type=Path, required=True, help="the stand-in for Unity")
    parser.add_argument("--jobs", type=int, default=1, help="seeds at a time")
    parser.add_argument("--flags", type=str.split, default=[], help="more for the trainer, to try a change")
    add_arguments(parser, GAMES, seeds=3)
    options = parser.parse_args()
    for name in options.cases:
        flags = {"scene": GAMES[name].scene, "held_out": GAMES[name].is_held_out, "more": options.flags}
        record("rivals", name, flags, partial(trial, GAMES[name], options), options, options.jobs)


if __name__ == "__main__":
    main()
