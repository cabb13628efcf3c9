"""Whether a bot plays as a studio would ship it, by the stand-in's own measures of its `delivery` game.

The cases that name a task of the suite count its steps with 20 recorded episodes of a trained model, and without.
"""

import argparse
import json
import re
import subprocess
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import suite
from common import Figures, add_arguments, record
from timing import DRILLYARD, Scene

STEPS, IMITATING_STEPS = 50_000, 40_000
LIMITS = "{max_change: 0.15, min_hold: 4, delay: 2}"
LATER: dict[tuple[str, str], dict[int, Figures]] = defaultdict(dict)  # By table and case, and then by seed.
PARAMETERS = {"grip": (0.2, 1.0, 1.8), "engine": (0.4, 1.0, 1.6)}


def run(*words: Any, cwd: Path) -> str:
    return subprocess.run(list(map(str, words)), cwd=cwd, check=True, capture_output=True, text=True).stdout


def drillyard(folder: Path, command: str, *words: Any) -> Any:
    return json.loads(run(sys.executable, "-m", "drillyard", command, "--json", *words, cwd=folder))


def train(options: argparse.Namespace, seed: int, folder: Path, scene: str, steps: int, *flags: Any) -> Path:
    limit = f"default_settings.max_steps={options.steps or steps}"
    own = ["--seed", seed, "--torch-threads", 1, "--step-ms", suite.GAME_MS, "--set", limit, "--force", *flags]
    run(*DRILLYARD, *own, *Scene("", scene).command(options.player, folder), cwd=folder)
    (model,) = folder.glob("results/ppo/*.onnx")
    return model


def style(options: argparse.Namespace, *words: Any) -> dict[str, float]:
    printed = run(sys.executable, "-B", "delivery.py", *words, cwd=options.player.parent)
    return {name: float(value) for name, value in re.findall(r"(\w+) (-?[\d.]+)", printed)}


def figures(options: argparse.Namespace, model: Path) -> Figures:
    run(sys.executable, "-B", "check_onnx.py", model, cwd=options.player.parent)
    found = style(options, model)
    return {name.capitalize(): found[name] for name in ("success", "jitter", "toggles", "left")}


def limited(options: argparse.Namespace, seed: int, folder: Path) -> Figures:
    """It also measures the model's easy level and the checks, for `LATER`."""
    model = train(options, seed, folder, "delivery", STEPS, "--set", f"default_settings.action_limits={LIMITS}")
    found = drillyard(folder, "export", model.parent, "--levels", "easy=0.4", "--out", folder)
    level, low = Path(found["levels"][0]["path"]), found["random_score"]
    share = (style(options, level)["return"] - low) / (style(options, model)["return"] - low)
    LATER["shipping", "easy"][seed] = figures(options, level) | {"Share of the return": round(share, 2)}
    LATER["shipping_checks", "limits"][seed] = checks(options, model, folder)
    return figures(options, model)


def checks(options: argparse.Namespace, model: Path, folder: Path) -> Figures:
    ranges = [word for name, own in PARAMETERS.items() for word in ("--vary", f"{name}={own[0]}:{own[-1]}:{len(own)}")]
    found = drillyard(folder, "eval", model.parent, "--explain", "--score-by", "success", *ranges)
    played = [style(options, model, *(f"{k}={v}" for k, v in each["parameters"].items())) for each in found["vary"]]
    weakest = min(range(len(played)), key=lambda index: found["vary"][index]["mean"])
    losses = found["observations"]
    return {
        "Largest gap to the script's grid": max(
            abs(a["mean"] - b["success"]) for a, b in zip(found["vary"], played, strict=True)
        ),
        "Its weakest above the script's": played[weakest]["success"] - min(each["success"] for each in played),
        "Entry of the largest loss": str(losses[0]["index"]),
        "Useless entries called useful": sum(each["is_clear"] for each in losses if each["index"] >= 9),
    }


def imitating(options: argparse.Namespace, seed: int, folder: Path) -> Figures:
    style(options, "designer", "--record", folder / "designer.demo")
    flags = "--demos", folder / "designer.demo", "--imitate", 0.5
    return figures(options, train(options, seed, folder, "delivery", IMITATING_STEPS, *flags))


def with_demos(name: str, options: argparse.Namespace, seed: int, folder: Path) -> Figures:
    """The run without them also gives the model that is recorded."""
    task = suite.TASKS[name]
    without = suite.trial(task, options, seed, folder)
    game = Scene("", task.scene).command(options.player, folder)
    drillyard(folder, "demo", "record", "results/ppo", "--episodes", 20, "--out", "a.demo", *game)
    helped = suite.trial(task, options, seed, folder / "helped", ["--demos", folder / "a.demo"])
    steps: list[Any] = [helped["Steps"], without["Steps"]]
    return {"Steps": steps, "Share": round(steps[0] / steps[1], 2), "Failed seeds": helped["Failed seeds"]}


CASES = {
    "limits": ("shipping", limited),
    "imitate": ("shipping", imitating),
    **{name: ("shipping_demos", partial(with_demos, name)) for name in ("push", "dungeon")},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--player", type=lambda text: Path(text).absolute(), required=True, help="the stand-in for Unity"
    )
    parser.add_argument("--jobs", type=int, default=1, help="seeds at a time")
    parser.set_defaults(paced=False, step_ms=None)
    add_arguments(parser, CASES, seeds=5)
    options = parser.parse_args()
    for name in options.cases:
        table, trial = CASES[name]
        record(table, name, {}, partial(trial, options), options, options.jobs)
    for (table, name), by_seed in LATER.items():
        record(table, name, {}, lambda seed, _, found=by_seed: found[seed], options)


if __name__ == "__main__":
    main()
