"""What the benchmarks share: their arguments, their configs, and the result files that they write."""

import argparse
import json
import logging
import platform
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil
import yaml

import drillyard

HERE = Path(__file__).absolute().parent
PACKAGE = Path(drillyard.__file__).parent
PLAYER = "player"  # As `env`: the project's own player, which is launched as a Unity build is.

Figures = dict[str, float | str | list[float]]  # One seed's row of a table, by column. A list is by trainer.


def add_arguments(parser: argparse.ArgumentParser, cases: Collection[str], seeds: int | None) -> None:
    def case(name: str) -> str:
        if name not in cases:
            raise argparse.ArgumentTypeError(f"{name} is not among {', '.join(cases)}")
        return name

    parser.add_argument("cases", nargs="*", type=case, default=list(cases), help=f"{', '.join(cases)}; by default all")
    parser.add_argument("--seeds", type=int, default=seeds, help="how many")
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--steps", type=int, help="in place of each case's max_steps")
    parser.add_argument("--out", type=Path, default=HERE / "results", help="the folder of the result files")


def load_config(name: str, steps: int | None = None) -> dict[str, Any]:
    """A config of benchmarks/configs, or else a shipped one, with `steps` as every behavior's `max_steps`."""
    own = HERE / "configs" / f"{name}.yaml"
    config = yaml.safe_load((own if own.exists() else PACKAGE / "configs" / own.name).read_bytes())
    if steps:
        for behavior in behaviors(config):
            behavior["max_steps"] = steps
            behavior["summary_freq"] = min(steps, behavior.get("summary_freq", 50_000))
    return config


def behaviors(config: dict[str, Any]) -> list[dict[str, Any]]:
    return [config["default_settings"]] if "default_settings" in config else list(config["behaviors"].values())


def write_player(folder: Path) -> str:
    command = [sys.executable, "-m", "drillyard.envs.scenes.player", "--write-launcher", folder / "build"]
    return subprocess.check_output(command, text=True).strip()


def train(config: dict[str, Any], seed: int, folder: Path, **flags: Any) -> drillyard.TrainResult:
    logging.getLogger("drillyard").setLevel(logging.ERROR)
    if flags.get("env") == PLAYER:
        flags["env"] = write_player(folder)
    result = drillyard.train(config, seed=seed, results_dir=folder, **flags)
    if result.interrupted:
        sys.exit("Interrupted.")
    return result


def commit() -> str:
    """Of the code that is measured. It is marked if the package or the benchmarks differ from it."""
    git = ["git", "-C", PACKAGE.parent]
    head = subprocess.check_output([*git, "rev-parse", "--short", "HEAD"], text=True).strip()
    changes = subprocess.check_output([*git, "status", "--porcelain", "drillyard", "benchmarks", ":!*/results/*"])
    return f"{head}-dirty" if changes else head


def machine() -> str:
    processor = platform.processor()
    if sys.platform == "linux":
        lines = Path("/proc/cpuinfo").read_text(encoding="utf-8").splitlines()
        processor = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), processor)
    software = f"{platform.system()}, Python {platform.python_version()}, torch {version('torch')}"
    return f"{psutil.cpu_count()} cores of {processor}, {software}"


def record(
    table: str,
    case: str,
    flags: dict[str, Any],
    trial: Callable[[int, Path], Figures],
    options: argparse.Namespace,
    jobs: int = 1,
) -> None:
    """Calls `trial` with each seed and an empty folder, and replaces the case's entry in the table's result file."""
    seeds = list(range(options.first_seed, options.first_seed + options.seeds))
    entry = {"commit": commit(), "machine": machine(), "seeds": seeds, "flags": flags, "steps": options.steps}

    def run(seed: int) -> Figures:
        with tempfile.TemporaryDirectory() as folder:
            figures = trial(seed, Path(folder))
        print(f"{case}, seed {seed}: {figures}", flush=True)
        return figures

    with ThreadPoolExecutor(jobs) as threads:
        runs = list((threads.map if jobs > 1 else map)(run, seeds))
    path = options.out / f"{table}.json"
    entries = json.loads(path.read_bytes()) if path.exists() else {}
    entries[case] = entry | {"runs": runs}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(entries, indent=2) + "\n", encoding="utf-8", newline="\n")
