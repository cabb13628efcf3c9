"""The commands `train`, `doctor`, `check` and `sweep`."""

import argparse
import json
import logging
import sys
from contextlib import redirect_stdout
from textwrap import fill
from typing import Any

from drillyard.cli.arguments import add_flags, format_table, keywords, shown
from drillyard.cli.playing import ENV_FLAGS
from drillyard.config.loader import load_settings, missing_files, parse_override
from drillyard.config.run import FLAGS
from drillyard.config.signals import DEMO_PATH
from drillyard.errors import RunError
from drillyard.system.console import say

log = logging.getLogger(__name__)

_REMOVED = ("torch", "tensorflow")


def add_settings_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", nargs="?", help="A YAML file, or the name of a shipped config such as cartpole.")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="Set any key: behaviors.Ball.max_steps=1e5."
    )
    parser.add_argument("--deterministic", action="store_true", default=None, help="Always take the likeliest action.")
    parser.add_argument("--demos", metavar="PATH", help=f"Demonstrations to learn from. {DEMO_PATH.replace('`', '')}")
    parser.add_argument("--imitate", metavar="SHARE", help="With --demos: from 0, to win, to 1, to play as recorded.")
    add_flags(parser, FLAGS)
    for name in _REMOVED:
        parser.add_argument(f"--{name}", action="store_true", help=argparse.SUPPRESS)


def _settings_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    for name in _REMOVED:
        if getattr(arguments, name):
            log.warning(f"--{name} has no effect: Drillyard always uses PyTorch.")
    return keywords(arguments, "set", *_REMOVED) | {"overrides": dict(map(parse_override, arguments.set))}


def run_train(arguments: argparse.Namespace) -> None:
    """Train the behaviors of an environment. Takes every flag of mlagents-learn."""
    from drillyard.run.api import train

    with redirect_stdout(sys.stderr if arguments.json else sys.stdout):  # Ray and environments print there.
        result = train(**_settings_keywords(arguments))
    if arguments.json:
        say(json.dumps(result.to_dict()), sys.stdout)
        return
    for name, steps in result.steps.items():
        reward = result.mean_rewards[name]
        score = "no episode scored yet" if reward is None else f"mean reward {reward:.3f} in its latest episodes"
        model = f"\nModel: {result.models[name]}" if result.models else ""
        verdict = f"\n{result.summaries[name]}" if name in result.summaries else ""
        say(f"{name}: {steps:,} steps, {score}.{verdict}{model}", sys.stdout)
    if result.models and not result.finished:
        say("Stopped before the end. The same command with --resume continues the run.", sys.stdout)


def add_doctor_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", nargs="?", help="A YAML file, for its environment and its parameters.")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="Set any key of it.")
    add_flags(parser, ENV_FLAGS)


def run_doctor(arguments: argparse.Namespace) -> None:
    """Try a scene's actions, train on it briefly, and say what is wrong with it."""
    from drillyard.run.doctor import doctor

    with redirect_stdout(sys.stderr):
        findings = doctor(**keywords(arguments, "set"), overrides=dict(map(parse_override, arguments.set)))
    parts = [f"{it['behavior']}, {it['severity']} ({it['code']}):\n{fill(it['message'], 100)}" for it in findings]
    faults = sum(each["severity"] == "fault" for each in findings)
    total = f"{faults} fault{'s' * (faults > 1)} found. Run this again after mending." if faults else "No fault found."
    say(shown(arguments, {"findings": findings}, "\n\n".join([*parts, total])), sys.stdout)


def run_check(arguments: argparse.Namespace) -> None:
    """Validate a config, and print the settings that it resolves to."""
    settings = load_settings(**_settings_keywords(arguments))
    for sentence in (*missing_files(settings, "demo_path"), *missing_files(settings, "init_path")):
        log.warning(sentence)  # Not an error, because the training may run on another machine.
    print(json.dumps(settings.to_dict(), indent=2) if arguments.json else settings.to_yaml().rstrip())


def add_sweep_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="SWEEP", help="A YAML file that names a config and the settings to search.")
    parser.add_argument("--out", metavar="FOLDER", help="For the results. Default: results/NAME, for NAME.yaml.")
    parser.add_argument("--retry-failed", action="store_true", help="Run the trials that failed earlier again.")
    parser.add_argument("--mix-versions", action="store_true", help="Continue a sweep of another Drillyard version.")


def run_sweep(arguments: argparse.Namespace) -> None:
    """Search for good settings by training many runs, and rank them. The same command continues a stopped sweep."""
    from drillyard.sweep import api
    from drillyard.sweep.ranking import table

    with redirect_stdout(sys.stderr):  # Ray prints there.
        result = api.run_sweep(arguments.file, arguments.out, arguments.retry_failed, arguments.mix_versions)
    lines = [format_table(table(result.rows))]
    lines += [f"Best config: {result.best_config}"] if result.best_config else []
    lines += [f"Report: {result.report}"]
    lines += [] if result.finished else ["Stopped before the last trial. The same command continues the sweep."]
    say(shown(arguments, result.to_dict(), "\n".join(lines)), sys.stdout)
    if result.finished and not result.best_config:
        reason = next((f" {row.trial} failed. {row.error}" for row in result.rows if row.error), "")
        raise RunError(f"No trial finished.{reason}\nOnce the cause is mended, --retry-failed runs them again.")
